"""The loader for Online Retail."""

import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.features import Text
from tfrec.datasets.sources import folder


def online_retail() -> Dataset:
    """A year of a gift wholesaler's orders (Chen et al. 2012, CC BY 4.0).

    The events are the distinct (customer, product, time) lines that have a customer and a positive
    quantity. Postage and fees, whose stock codes start with a letter, are left out. A product's
    feature is its commonest description. The folder holds the publisher's workbook, or the same
    table as `online_retail.csv.gz`.
    """
    root = folder("online-retail")
    texts = {"StockCode": "str", "Description": "str"}
    if (table := root / "online_retail.csv.gz").exists():
        lines = pd.read_csv(table, dtype=texts, parse_dates=["InvoiceDate"], low_memory=False)
    else:
        lines = pd.read_excel(root / "Online Retail.xlsx", dtype=texts, engine="calamine")
    lines = lines[
        lines["CustomerID"].notna() & (lines["Quantity"] > 0) & lines["StockCode"].str.match(r"\d")
    ].astype({"CustomerID": "int64"})
    names = lines[["StockCode", "Description"]].fillna("").value_counts().reset_index()
    return Dataset(
        lines[["CustomerID", "StockCode", "InvoiceDate"]].drop_duplicates(ignore_index=True),
        user="CustomerID",
        item="StockCode",
        time="InvoiceDate",
        items=names.drop_duplicates("StockCode", ignore_index=True).drop(columns="count"),
        item_features={"Description": Text()},
        item_name="Description",
    )
