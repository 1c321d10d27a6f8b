import pandas as pd
import pytest

import tfrec
from tests.data.held import stored
from tfrec.data.encoded import EncodedData

ITEMS = pd.DataFrame(
    {
        "item": [1, 2],
        "title": ["Mug", None],
        "in_stock": ["Yes", "no"],
        "price": [3, 4.5],
        "added": ["2024-01-31", None],
        "brand": ["007", "Acme"],
        "tags": ["red|tall", None],
    }
)


@pytest.fixture
def data(tmp_path):
    dataset = tfrec.Dataset(
        pd.DataFrame({"user": 1, "item": [1, 3]}),
        items=ITEMS,
        item_name="title",
        item_attributes=ITEMS.columns[2:],
        item_features={"tags": tfrec.Category(sep="|"), "brand": tfrec.Category()},
    )
    return stored(EncodedData.of(dataset), tmp_path)


def row(data, item):
    """An item's name, attributes and feature values, with None for what it lacks."""
    items, index = data.items, data.items.vocabulary.encode(item)[0]
    cells = [items.names[index], *items.attributes.loc[index]]
    labels = sorted(items.fields.labels()[items.features[[index]].indices])
    return [None if pd.isna(cell) else cell for cell in cells] + labels


def test_attributes_are_typed_and_stored(data):
    types = ["boolean", "float64", "datetime64[us]", "category", "object"]
    assert data.items.attributes.dtypes.map(str).tolist() == types
    day = pd.Timestamp("2024-01-31")
    assert row(data, 1) == ["Mug", True, 3, day, "007", ("red", "tall"), "007", "red", "tall"]
    assert row(data, 2) == [None, False, 4.5, None, "Acme", (), "Acme"]
    assert row(data, 3) == row(data, 99) == [None] * 5 + [()]


def test_a_row_replaces_only_what_it_has_columns_for(data):
    changes = pd.DataFrame({"item": [1.0, 4.0], "in_stock": [0, 1], "brand": [22.0, None]})
    new, day = data.extend(items=changes), pd.Timestamp("2024-01-31")
    assert row(new, 1) == ["Mug", False, 3, day, "22", ("red", "tall"), "22", "red", "tall"]
    assert row(new, 2) == row(data, 2)
    assert row(new, 4) == [None, True, None, None, None, ()]
    assert row(data, 1)[1] is not False
    assert new.items.attributes.dtypes.map(str).equals(data.items.attributes.dtypes.map(str))


def test_single_labels_become_lists_when_lists_arrive(data):
    new = data.extend(items=pd.DataFrame({"item": [1], "brand": [["a", "b"]]}))
    assert [row(new, item)[4] for item in (1, 2, 3)] == [("a", "b"), ("Acme",), ()]


@pytest.mark.parametrize("name", ["in_stock", "price", "added"])
def test_a_value_of_another_type_is_refused(data, name):
    with pytest.raises(ValueError, match=f"'{name}'.*'soon' in row 1"):
        data.extend(items=pd.DataFrame({"item": [1], name: ["soon"]}))


def test_a_table_that_changes_nothing_gets_a_warning(data):
    with pytest.warns(UserWarning, match=r"'instock'.*'in_stock'"):
        data.extend(items=pd.DataFrame({"item": [1], "instock": [False]}))


def test_a_retired_item_stays_retired(data, tmp_path):
    data = stored(data.extend(retire=pd.DataFrame({"item": [1]})), tmp_path)
    data = data.extend(pd.DataFrame({"user": 2, "item": [1, 5]}), items=ITEMS, retire=5)
    assert sorted(data.items.vocabulary.ids[data.items.retired[1:]]) == [1, 5]
    with pytest.raises(ValueError, match="does not know: 99"):
        data.extend(retire=[2, 99])
