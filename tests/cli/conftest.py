import shlex

import pandas as pd
import pytest

from tests.support import SHOP
from tfrec_launcher import main


@pytest.fixture
def tfrec_(tmp_path, monkeypatch, capsys):
    """Runs a command among the shop's files, and gives (exit status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    SHOP.ratings.iloc[:2000].to_csv("ratings.csv", index=False)
    SHOP.ratings.iloc[2000:2400].to_csv("later.csv", index=False, sep=";")
    SHOP.log(8).to_parquet("log.parquet")
    SHOP.items.assign(
        tags=SHOP.items["tags"].str.join("|"), picture=[[n % 3, 1.5] for n in range(160)]
    ).to_csv("items.csv", index=False)
    SHOP.graph_data().graph.to_csv("graph.tsv", index=False, sep="\t")

    def run(line):
        status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def shop(tfrec_):
    """Trains Popularity on a raw log in which item n has n buyers, and gives the log."""
    rows = [(user, item) for item in range(1, 9) for user in range(item)]
    log = pd.DataFrame(rows, columns=["user", "item"])
    log["user"] = "u" + log["user"].astype(str)
    log["name"] = "=Item " + log["item"].astype(str)
    log["brand"] = log["item"].map(lambda n: "Ash, Sons" if n > 5 else "Birch" if n > 2 else "Elm")
    log["price"] = log["item"] * 2.5
    log.to_csv("shop.csv", index=False)
    described = "--item-name name --item-attribute brand,price"
    assert tfrec_(f"train shop.csv {described} --model popularity --out m.keras")[0] == 0
    return log
