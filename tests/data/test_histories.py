import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrec
from tfrec.data.encoded import EncodedData
from tfrec.data.histories import earlier_totals, streams

DELAY = st.one_of(st.none(), st.integers(0, 3))
LOGS = st.lists(
    st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(100, 106), DELAY, DELAY),
    min_size=1,
    max_size=25,
)


def encoded(rows):
    log = pd.DataFrame(rows, columns=["user", "item", "time", "click", "like"]).astype(
        {"click": float, "like": float}
    )
    log[["click", "like"]] = log[["click", "like"]].add(log["time"], axis=0)
    return log, EncodedData.of(tfrec.Dataset(log, time="time", click="click", like="like"))


@given(LOGS)
def test_histories_equal_a_loop_over_strictly_earlier_events(rows):
    log, data = encoded(rows)
    found = streams(data.events, len(data.users))
    for position, row in enumerate(log.itertuples()):
        own = log[log["user"] == row.user]
        earlier = own[own["time"] < row.time]
        passed = [
            x.Index
            for x in earlier.itertuples()
            if not x.click < own["time"][own["time"] > x.time].min()
        ]
        expected = {
            "click": own.index[own["click"] < row.time],
            "like": own.index[own["like"] < row.time],
            "unclick": passed,
            "dislike": [],
        }
        for kind, stream in found.items():
            user = data.events.user[[position]]
            visible = stream.event[stream.offsets[user[0]] :][
                : stream.count_before(user, np.array([row.time]))[0]
            ]
            assert sorted(visible) == sorted(expected[kind])


@given(LOGS)
def test_running_totals_equal_a_loop(rows):
    log, _ = encoded(rows)
    expected = [
        ((log["item"] == row.item) & (log["click"] < row.time)).sum() for row in log.itertuples()
    ]
    assert (
        earlier_totals(*(log[name].to_numpy() for name in ("item", "time", "click"))).tolist()
        == expected
    )


@pytest.mark.parametrize(
    "clicks",
    [
        [1, 0, 0],
        [True, False, None],
        ["1", "0", ""],
        ["true", "False", None],
        [500, None, None],
        [500, 0, 0],
    ],
)
def test_every_form_of_feedback(clicks):
    data = tfrec.Dataset(
        pd.DataFrame({"user": 1, "item": [1, 2, 3], "time": 500, "click": clicks}),
        time="time",
        click="click",
    )
    np.testing.assert_array_equal(data.parsed["click"], [500, np.nan, np.nan])


@pytest.mark.parametrize(
    ("clicks", "value"),
    [
        ([0, 1, 2], "2"),
        ([0, -1, 1], "-1"),
        ([0.5, 0, 1], "0.5"),
        ([None, 499, 600], "499"),
        (["yes", "0", "1"], "'yes'"),
    ],
)
def test_other_feedback_is_an_error_that_names_the_value(clicks, value):
    with pytest.raises(ValueError, match=f"'click'.*: {value}(.0)? in row"):
        tfrec.Dataset(
            pd.DataFrame({"user": 1, "item": [1, 2, 3], "time": 500, "click": clicks}),
            time="time",
            click="click",
        )


@pytest.mark.parametrize(
    "clock",
    [
        lambda x: x,
        lambda x: pd.to_datetime(x, unit="s"),
        lambda x: pd.to_datetime(x, unit="s").astype(str),
    ],
)
def test_a_long_log_keeps_the_time_of_late_feedback(clock):
    rows = [
        ("a", 1, "like", 1300, None),
        ("a", 1, "impression", 1000, "phone"),
        ("a", 2, "impression", 1100, "phone"),
        ("a", 1, "click", 1000, None),
        ("a", 1, "click", 1050, None),
        ("a", 1, "impression", 2000, "tv"),
        ("b", 1, "click", 900, "tv"),
    ]
    long = pd.DataFrame(rows, columns=["user", "item", "type", "time", "device"])
    log = tfrec.from_long_log(long.assign(time=clock(long["time"])))
    assert log["device"].tolist() == ["phone", "phone", "tv", "tv"]
    data = tfrec.Dataset(log, time="time", click="click", like="like", dislike="dislike")
    np.testing.assert_array_equal(data.parsed["click"], [1000, np.nan, np.nan, 900])
    np.testing.assert_array_equal(data.parsed["like"], [1300, np.nan, np.nan, np.nan])
    events = (held := EncodedData.of(data)).events
    assert streams(events, len(held.users))["like"].count_before(
        events.user, events.columns["time"]
    ).tolist() == [0, 0, 1, 0]
    with pytest.raises(ValueError, match="'share' in row 1"):
        tfrec.from_long_log(long.assign(type="share"))
