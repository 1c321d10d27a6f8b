import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrec
from tfrec.data.encoded import EncodedData
from tfrec.data.storage import save_data

ROWS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 8), st.integers(0, 6)), min_size=5, max_size=40
)


def dataset(rows):
    return tfrec.Dataset(pd.DataFrame(rows, columns=["user", "item", "time"]), time="time")


def assert_partition(data, train, test):
    pd.testing.assert_frame_equal(
        pd.concat([train.interactions, test.interactions]).sort_index(), data.interactions
    )
    pd.testing.assert_frame_equal(test.earlier[-1].interactions, train.interactions)


@given(ROWS, st.integers(0, 9))
def test_random_split(rows, seed):
    train, test = (data := dataset(rows)).split_random(0.4, seed)
    assert_partition(data, train, test)
    assert len(test) == round(0.4 * len(rows))
    assert test.interactions.equals(data.split_random(0.4, seed)[1].interactions)


@given(ROWS)
def test_split_by_time_keeps_ties_together(rows):
    rows = [*[(0, 0, -1)] * 2 * len(rows), *rows, (0, 0, 3)]  # so that neither side is empty
    train, test = (data := dataset(rows)).split_by_time(0.3)
    assert_partition(data, train, test)
    assert len(test) >= round(0.3 * len(rows))
    assert (train.interactions["time"] < test.interactions["time"].min()).all()
    assert len(data.split_by_time(at=3)[1]) == sum(time >= 3 for *_, time in rows)


@given(ROWS, st.integers(1, 4))
def test_split_per_user(rows, keep):
    train, test = (data := dataset(rows)).split_per_user(keep)
    assert_partition(data, train, test)
    assert (
        train.interactions.groupby("user")
        .size()
        .equals(data.interactions.groupby("user").size().clip(upper=keep))
    )


@given(ROWS)
def test_folds_cover_each_row_once(rows):
    assert sorted(
        row for _, test in dataset(rows).folds(4) for row in test.interactions.index
    ) == list(range(len(rows)))


@given(ROWS, ROWS)
def test_extending_counts_a_held_event_once(first, second):
    merged = EncodedData.of(dataset(first)).extend(dataset(second))
    found = zip(
        merged.users.vocabulary.decode(merged.events.user),
        merged.items.vocabulary.decode(merged.events.item),
        merged.events.columns["time"],
        strict=True,
    )
    expected = [
        row for row in {*first, *second} for _ in range(max(first.count(row), second.count(row)))
    ]
    assert sorted(found) == sorted(expected)


def test_late_feedback_replaces_the_held_impression():
    log = pd.DataFrame({"user": 1, "item": [1, 2], "time": [10, 20], "click": [0, 1]})
    data = EncodedData.of(tfrec.Dataset(log, time="time", click="click"))
    data.events.trained[:] = True
    events = data.extend(tfrec.Dataset(log.assign(click=1), time="time", click="click")).events
    assert events.signals()["click"].tolist() == [1, 1]
    assert events.trained.tolist() == [False, True]


def test_what_is_positive_and_what_is_seen():
    rows = pd.DataFrame(
        {
            "user": 1,
            "item": range(5),
            "rating": [5, 1, 5, 5, None],
            "click": [1, 1, 0, 1, 1],
            "dislike": [0, 0, 0, 1, 0],
        }
    )
    with pytest.warns(UserWarning, match="1 rows have no 'rating'"):
        data = EncodedData.of(
            tfrec.Dataset(rows, rating="rating", click="click", dislike="dislike")
        )
    assert data.scale.min_rating == 4
    assert data.positive(data.events).tolist() == [True, False, False, False, True]
    assert sorted(data.items.vocabulary.decode(data.pairs.item)) == [0, 1, 3, 4]


def test_a_repeated_pair_has_its_latest_rating_and_its_total_weight():
    rows = pd.DataFrame(
        {"user": 1, "item": 1, "rating": [2, 5, 1], "time": [1, 3, 2], "plays": [1, 2, 4]}
    )
    pairs = EncodedData.of(tfrec.Dataset(rows, rating="rating", time="time", weight="plays")).pairs
    assert (pairs.columns["rating"].tolist(), pairs.columns["weight"].tolist()) == ([5], [7])


@pytest.mark.parametrize(
    "times",
    [
        [1_700_000_000, 1_700_000_060],
        [1_700_000_000_000, 1_700_000_060_000],
        [1_700_000_000 * 10**9, 1_700_000_060 * 10**9],
        ["1700000000", "1700000060"],
        ["2023-11-14T22:13:20Z", "2023-11-14 23:14:20+01:00"],
        pd.to_datetime(["2023-11-14 22:13:20", "2023-11-14 22:14:20"]),
        pd.to_datetime(["2023-11-15 07:13:20", "2023-11-15 07:14:20"]).tz_localize("Asia/Tokyo"),
    ],
)
def test_every_form_of_time_is_the_same_time(times):
    data = tfrec.Dataset(pd.DataFrame({"user": 1, "item": [1, 2], "time": times}), time="time")
    assert data.parsed["time"].tolist() == [1_700_000_000, 1_700_000_060]
    assert len(data.split_by_time(at="2023-11-14 22:14")[1]) == 1


@pytest.mark.parametrize(
    ("role", "values", "message"),
    [
        ("rating", [1, np.inf], "inf in row 2"),
        ("rating", [1, "good"], "'good' in row 2"),
        ("weight", [1, None], "missing weight"),
        ("time", [1, None], "missing time"),
        ("time", ["2024-01-01", "01/02/2024"], "'01/02/2024' in row 2"),
        ("click", [0, 2], "2 in row 2"),
        ("click", ["1", "yes"], "'yes' in row 2"),
    ],
)
def test_bad_values_are_named(role, values, message):
    with pytest.raises(ValueError, match=f"'x'.*{message}"):
        tfrec.Dataset(pd.DataFrame({"user": 1, "item": [1, 2], "x": values}), **{role: "x"})


def test_a_missing_column_lists_the_others():
    with pytest.raises(ValueError, match=r"no column 'user' in the events.*'userId', 'item'"):
        tfrec.Dataset(pd.DataFrame({"userId": [1], "item": [1]}))


def test_repeated_rows_of_a_table_must_agree():
    events, features = pd.DataFrame({"user": [1], "item": [1]}), {"tags": tfrec.Category()}
    items = pd.DataFrame({"item": [1, 2, 1], "tags": [["a"], ["b"], ["a"]]})
    assert len(tfrec.Dataset(events, items=items, item_features=features).items) == 2
    with pytest.raises(ValueError, match="repeats an id with other features: 1 in row 3"):
        tfrec.Dataset(
            events, items=items.assign(tags=[["a"], ["b"], ["c"]]), item_features=features
        )


def test_later_edits_do_not_reach_the_dataset():
    events = pd.DataFrame({"user": [1], "item": [1], "rating": [2.0]})
    data = tfrec.Dataset(events, rating="rating")
    events.loc[0] = 5
    assert data.interactions.iloc[0].tolist() == [1, 1, 2]
    assert "1 events between 1 users and 1 items" in repr(data)


def test_forgetting_erases_the_values_that_only_that_user_had(tmp_path):
    users = pd.DataFrame({"user": ["ann", "bob"], "places": [["Elm Street", "Oslo"], ["Oslo"]]})
    data = tfrec.Dataset(
        users.assign(item=1), users=users, user_features={"places": tfrec.Category()}
    )
    save_data(EncodedData.of(data).without_users(["ann"])[0], tmp_path)
    saved = (tmp_path / "data.json").read_text()
    assert "bob" in saved and "Oslo" in saved and "ann" not in saved and "Elm" not in saved
