"""Guests, returns, values in the log itself, and other libraries' tables."""

import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrec
from tests.data.held import held_rows, stored
from tfrec.data.encoded import EncodedData
from tfrec.data.log import RowsSetAside

pytestmark = pytest.mark.filterwarnings("ignore::tfrec.data.log.RowsSetAside")

NAMES = ["user", "item", "time", "n"]
LINES = st.lists(
    st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 6), st.integers(-4, 4)),
    min_size=1,
    max_size=25,
).map(lambda rows: [(9, 9, 0, 1), *sorted(rows, key=lambda row: row[2]), (9, 9, 7, 1)])


def sales(rows, **more):
    return tfrec.Dataset(pd.DataFrame(rows, columns=NAMES), time="time", weight="n", **more)


def netted(rows):
    """Each return takes units off the top of its pair's stack of purchases."""
    stacks = {}
    for user, item, time, n in sorted(rows, key=lambda row: (row[2], row[3] < 0)):
        stack = stacks.setdefault((user, item), [])
        if n > 0:
            stack.append([user, item, time, n])
        for _ in range(-n):
            if stack:
                stack[-1][3] -= 1
                if not stack[-1][3]:
                    stack.pop()
    return sorted(tuple(row) for stack in stacks.values() for row in stack)


def events_of(data):
    return sorted(data.interactions[NAMES].itertuples(index=False, name=None))


@given(LINES)
def test_returns_cancel_the_latest_earlier_purchases(rows):
    data = sales(rows)
    assert events_of(data) == held_rows(EncodedData.of(data), "time", "weight") == netted(rows)
    assert data.report.rows == len(rows)


@given(LINES, st.integers(1, 7), st.integers(0, 7))
def test_a_return_counts_once_however_files_overlap(rows, end, overlap):
    data = EncodedData.of(sales([row for row in rows if row[2] < end]))
    for _ in range(2):
        data = data.extend(sales([row for row in rows if row[2] >= end - overlap]))
        assert held_rows(data, "time", "weight") == netted(rows)


@given(LINES, st.integers(1, 7))
def test_a_later_return_does_not_reach_back_into_training(rows, cut):
    train, test = sales(rows).split_by_time(at=cut)
    assert events_of(train) == netted([row for row in rows if row[2] < cut])
    assert events_of(test) == [row for row in netted(rows) if row[2] >= cut]


@given(LINES, st.integers(0, 9))
def test_a_random_split_shares_out_the_net_events(rows, seed):
    train, test = sales(rows).split_random(0.5, seed)
    if train.shuffled:
        assert sorted(events_of(train) + events_of(test)) == netted(rows)
    assert len(train.log) + len(test.log) == len(rows)


def test_a_return_in_a_later_file_leaves_its_purchase_to_be_trained_again(tmp_path):
    first = [(1, 1, 1, 6), (1, 1, 1, 12), (1, 2, 1, 0.1), (1, 2, 2, 0.2), (2, 1, 1, 1)]
    data = EncodedData.of(sales(first))
    data.events.trained[:] = True
    returns = sales([(1, 1, 5, -6), (1, 2, 5, -0.3)])
    data = stored(data.extend(returns), tmp_path).extend(returns)
    assert held_rows(data, "weight") == [(1, 1, 6), (1, 1, 6), (2, 1, 1)]
    assert data.events.trained.tolist() == [True, False, True]
    again, chosen = data.including(sales(first))
    assert held_rows(again, "weight") == held_rows(data, "weight") and chosen.all()


def test_the_report_accounts_for_every_row(tmp_path):
    rows = [(1, 1, 1, 2), (1, 2, 1, 1), (1, 2, 2, -1), (None, 3, 3, 4), (2, 4, 3, 0)]
    with pytest.warns(RowsSetAside, match="5 rows: 1 event, 1 by guests .*1 return, 1 .*, 1 of"):
        data = sales(rows)
    assert str(data.report) in repr(data)
    held = stored(EncodedData.of(data), tmp_path).extend(data)
    assert held.users.vocabulary.ids.tolist() == [1]
    assert sorted(held.items.vocabulary.ids) == [1, 2, 3]
    assert held.items.vocabulary.decode(held.guests.item).tolist() == [3]
    assert (held.guests.user.tolist(), held.guests.columns["weight"].tolist()) == ([0], [4])


@pytest.mark.parametrize(
    "users",
    [["a", "", None], [1.0, np.nan, np.nan], pd.array([2**53 + 1, None, None], "Int64")],
)
def test_a_row_with_no_user_is_a_guest(users):
    data = EncodedData.of(tfrec.Dataset(pd.DataFrame({"user": users, "item": 1})))
    assert (data.users.vocabulary.ids.tolist(), len(data.guests)) == ([users[0]], 2)
    with pytest.raises(ValueError, match=r"'user'.*missing id"):
        data.users.vocabulary.encode(users)
    with pytest.raises(ValueError, match="'user' has a missing id in every row"):
        tfrec.Dataset(pd.DataFrame({"user": users, "item": 1})[1:])


def test_guests_of_the_test_period_stay_out_of_training():
    data = sales([(1, 1, 1, 1), (None, 1, 2, 1), (1, 2, 3, 1), (1, 3, 4, 1), (None, 1, 5, 1)])
    splits = data.split_by_time(at=4), data.split(data.interactions["time"] > 3)
    for train, _ in (*splits, data.split(np.arange(5) > 2)):
        assert EncodedData.of(train).guests.columns["time"].tolist() == [2]


LOG = pd.DataFrame(
    [
        (1, "a", 3, 1, "Red mug", 4.0),
        (2, "a", 1, 1, "Mug", 3.0),
        (2, "a", 4, 1, " ", 5.0),
        (1, "a", 5, -1, "damaged", 0.0),
        (1, "b", 2, 1, "Jug", 9.0),
        (2, "b", 8, 1, "Tall jug", None),
        (2, "c", 9, 1, "Bowl", 1.0),
    ],
    columns=[*NAMES, "title", "price"],
)
IN_LOG = {
    "time": "time",
    "weight": "n",
    "item_name": "title",
    "item_attributes": ["price"],
    "item_features": {"title": tfrec.Text()},
}


def catalogue(data):
    items, words = data.items, data.items.fields.labels()
    return {
        item: (items.names[n], items.attributes["price"][n], {*words[items.features[[n]].indices]})
        for n, item in enumerate(items.vocabulary.ids, 1)
    }


def test_the_latest_value_in_the_log_wins(tmp_path):
    train, test = (data := tfrec.Dataset(LOG, **IN_LOG)).split_by_time(at=6)
    early = {"a": ("Red mug", 5, {"red", "mug"}), "b": ("Jug", 9, {"jug"})}
    latest = early | {"b": ("Tall jug", 9, {"tall", "jug"}), "c": ("Bowl", 1, {"bowl"})}
    assert catalogue(EncodedData.of(data)) == latest
    assert catalogue(held := stored(EncodedData.of(train), tmp_path)) == early
    assert catalogue(held := held.extend(test.interactions)) == latest
    assert catalogue(held.extend(LOG[LOG["time"] < 3])) == latest


@pytest.mark.parametrize("buyer", [2, None])
def test_an_overlapping_file_does_not_undo_a_change_of_price(buyer):
    log = pd.concat([LOG, pd.DataFrame([(buyer, "c", 9, 1, "Bowl", 2.0)], columns=LOG.columns)])
    prices = pd.DataFrame({"item": ["a", "c"], "price": [50, 60]})
    data = EncodedData.of(tfrec.Dataset(log, **IN_LOG)).extend(items=prices).extend(log)
    assert [catalogue(data)[item][1] for item in "ac"] == [50, 60]
    sold_again = pd.concat([log, log[-1:].assign(user=3, price=7.0)])
    assert [catalogue(data.extend(sold_again))[item][1] for item in "ac"] == [50, 7]


def test_held_rows_can_bring_a_new_attribute():
    data = EncodedData.of(tfrec.Dataset(LOG, **IN_LOG | {"item_attributes": []}))
    assert catalogue(data.extend(tfrec.Dataset(LOG, **IN_LOG)))["a"][1] == 5


@pytest.mark.parametrize("users", [LOG["user"], "u" + LOG["user"].astype(str)])
def test_a_later_file_may_have_only_guests(users):
    data = EncodedData.of(tfrec.Dataset(LOG.assign(user=users), **IN_LOG))
    later = data.extend(LOG[-1:].assign(user=None, item="d", time=10, title="Vase"))
    assert (len(later.events), len(later.guests)) == (len(data.events), 1)
    assert catalogue(later)["d"][0] == "Vase"


def test_a_column_of_the_items_table_is_not_read_from_the_events():
    items = pd.DataFrame({"item": ["a"], "price": [70]})
    data = EncodedData.of(tfrec.Dataset(LOG, items=items, **IN_LOG)).extend(LOG)
    assert catalogue(data)["a"][:2] == ("Red mug", 70)


def test_user_features_in_the_log():
    rows = pd.DataFrame({"user": [1, 1, None], "item": 1, "city": ["Oslo", "Rome", "Bern"]})
    users = EncodedData.of(tfrec.Dataset(rows, user_features={"city": tfrec.Category()})).users
    assert users.fields.labels()[users.features.indices].tolist() == ["Rome"]


def test_events_of_one_time_in_two_orders_are_two_events():
    rows = pd.DataFrame({"user": 1, "item": [1, 2, 1], "time": 5, "invoice": [70, 70, 71]})
    data = EncodedData.of(tfrec.Dataset(rows[:2], time="time", order="invoice"))
    orders = data.extend(rows[2:]).extend(rows.astype({"invoice": str})).events.columns["order"]
    assert pd.factorize(orders)[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: pd.DataFrame(table.to_pydict(), dtype=object),
        pl.from_arrow,
    ],
)
def test_a_databases_types_in_any_kind_of_table(convert):
    day = datetime.date(2024, 1, 31)
    table = pa.table(
        {
            "user": [2**53 + 1, None],
            "item": pa.array([UUID(int=7).bytes] * 2, pa.uuid()),
            "time": [day, day],
            "n": [Decimal("1.50"), Decimal("2.00")],
            "title": pa.array(["Mug", None]).dictionary_encode(),
            "tags": [["a", "b"], ["a", "b"]],
        }
    )
    features = {"time": tfrec.Number(), "n": tfrec.Category(), "tags": tfrec.Category()}
    described = {"item_name": "title", "item_attributes": [*features], "item_features": features}
    data = EncodedData.of(tfrec.Dataset(convert(table), time="time", weight="n", **described))
    data = data.extend(convert(table))
    assert held_rows(data, "time", "weight") == [(2**53 + 1, str(UUID(int=7)), 1706659200, 1.5)]
    assert data.items.vocabulary.encode(UUID(int=7)).tolist() == [1]
    assert data.items.attributes.loc[1].tolist() == [pd.Timestamp(day), 2, ("a", "b")]
    assert data.items.names[1] == "Mug" and "2" in data.items.fields.labels()


def test_columns_may_be_numbered(tmp_path):
    rows = pd.DataFrame([(10, "a", 1, "red"), (20, "b", 2, "blue"), (30, "b", 2, "blue")])
    time, user, item, colour = np.arange(4)
    described = {"item_features": {colour: tfrec.Category()}, "item_attributes": [colour]}
    model = tfrec.models.Popularity(tfrec.Dataset(rows, user, item, time=time, **described))
    model.fit(verbose=0)
    model.save(tmp_path / "model.keras")
    lists = tfrec.load(tmp_path / "model.keras").extend(rows).recommend("a")
    assert lists[[1, 2]].to_numpy().tolist() == [["a", 2]]


@pytest.mark.parametrize("name", ["user", "value", "part"])
def test_a_name_may_not_overwrite_a_column_of_lists_or_explanations(name):
    with pytest.raises(ValueError, match=f"item name column can't be called '{name}'"):
        tfrec.Dataset(pd.DataFrame({"user": [1], "item": 1, name: [1]}), item_name=name)


def test_items_that_are_named_by_their_ids_keep_them():
    data = tfrec.Dataset(pd.DataFrame({"user": 1, "item": [7, 8]}), item_name="item")
    lists = tfrec.models.Popularity(data).bought_together(7)
    assert lists[["item", "similar"]].to_numpy().tolist() == [[7, 8]]


@pytest.mark.parametrize("role", ["user", "item", "item_name"])
@pytest.mark.parametrize("name", ["score", "rank", "similar", "reason"])
def test_a_column_that_lists_would_overwrite_is_refused(role, name):
    with pytest.raises(ValueError, match=f"can't be called '{name}'"):
        tfrec.Dataset(pd.DataFrame({"user": [1], "item": 1, name: 1}), **{role: name})
