"""Times in every form, and the same events in two files."""

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.data.held import held_rows
from tfrec.data.encoded import EncodedData

DAY = 1_706_659_200  # 31 January 2024


def timed(times, **more):
    rows = pd.DataFrame({"user": 1, "item": np.arange(len(times)), "time": times})
    return tfrec.Dataset(rows, time="time", **more)


@pytest.mark.parametrize(
    "times",
    [
        [20240131, 20240201],
        ["20240131", "20240201"],
        [20240131.0, 20240201.0],
        [202401310000, 20240201000000],
        ["20240131T000000", "20240201 0000"],
        [45322, 45323],
        ["45322.0", "45323"],
        [DAY, (DAY + 86_400) * 1000],
        [DAY * 10**9, DAY + 86_400],
    ],
)
def test_numeric_dates_and_mixed_units(times):
    data = timed(times)
    assert data.parsed["time"].tolist() == [DAY, DAY + 86_400]
    for at in (times[1], "2024-02-01", 20240201):
        assert len(data.split_by_time(at=at)[1]) == 1


def test_a_time_of_day_in_a_numeric_date():
    for time in (45322.4375, 202401311030, 20240131103000):
        assert timed([time]).parsed["time"].tolist() == [DAY + 10.5 * 3600]


@pytest.mark.parametrize("times", [[20240131, 20240231], [DAY, DAY, 99_999_999_999_999]])
def test_a_number_that_is_no_time_is_named(times):
    with pytest.raises(ValueError, match=f"'time'.*{times[-1]} in row {len(times)}"):
        timed(times)


def test_positions_stay_positions_when_they_come_to_look_like_dates():
    data = EncodedData.of(timed([0, 1, 2])).extend(timed([45322])).extend(timed([20240131]))
    assert data.events.columns["time"].tolist() == [0, 1, 2, 45322, 20240131]
    assert timed(np.arange(50_000)).parsed["time"].tolist() == list(range(50_000))


@pytest.mark.parametrize("end", [1e5, 2.6e9, 5e10, 4e12, 1e15])
def test_a_clock_that_starts_at_zero_keeps_its_unit(end):
    ticks = np.linspace(0, end, 100_000)
    seconds = timed(ticks).parsed["time"]
    np.testing.assert_allclose(seconds / seconds[-1], ticks / end, atol=1e-9)


def test_the_same_events_in_any_unit_count_once():
    ms = DAY * 1000 + np.arange(300) * 1237
    forms = [ms // 1000, ms, ms / 1000, ms * 10**6, ms * 1e6, pd.to_datetime(ms, unit="ms")]
    for first in forms[:2]:
        data = EncodedData.of(timed(first))
        data.events.trained[:] = True
        for form in forms:
            events = data.extend(timed(form)).events
            assert len(events) == 300 and events.trained.all()


def test_a_later_event_within_the_same_second_is_another_event():
    assert len(EncodedData.of(timed([DAY])).extend(timed([DAY + 0.5])).events) == 2


@pytest.mark.parametrize(
    ("times", "cut", "message"),
    [
        ([1, 2], {"at": 3}, "no test events. The times run from 1 to 2"),
        ([1, 2], {"at": 1}, "no training events"),
        ([5, 5], {"test_size": 0.2}, "share the earliest time"),
    ],
)
def test_a_split_with_an_empty_side_is_refused(times, cut, message):
    with pytest.raises(ValueError, match=message):
        timed(times).split_by_time(**cut)


def test_only_splits_that_interleave_a_users_rows_are_shuffled():
    rows = pd.DataFrame({"user": np.arange(60) // 10, "item": 1, "time": np.arange(60)})
    data = tfrec.Dataset(rows, time="time")
    mixed = [*data.split_random(), *data.split_per_user(5), *next(data.folds())]
    in_order = [data, *data.split_by_time(), *data.split(rows["time"] % 10 == 9)]
    assert all(EncodedData.of(x).shuffled for x in (*mixed, *mixed[0].split_by_time()))
    assert not any(EncodedData.of(x).shuffled for x in in_order)


LONG_LOG = pd.DataFrame(
    [
        (1, 7, "impression", 10),
        (2, 7, "impression", 11),
        (1, 7, "impression", 20),
        (1, 7, "click", 25),
        (2, 8, "click", 26),
        (1, 7, "like", 30),
        (2, 7, "impression", 40),
        (2, 7, "click", 40),
    ],
    columns=["user", "item", "type", "time"],
)


@pytest.mark.parametrize("end", range(1, 8))
@pytest.mark.parametrize("overlap", [0, 2])
def test_a_long_log_may_be_cut_anywhere(end, overlap):
    first, second = map(tfrec.from_long_log, (LONG_LOG[:end], LONG_LOG[max(0, end - overlap) :]))
    data = EncodedData.of(tfrec.Dataset(first, time="time", click="click", like="like"))
    rows = held_rows(data.extend(second).extend(first), "time", "click", "like")
    assert np.nan_to_num(rows).tolist() == [
        [1, 7, 10, 0, 0],
        [1, 7, 20, 25, 30],
        [2, 7, 11, 0, 0],
        [2, 7, 40, 40, 0],
        [2, 8, 26, 26, 0],
    ]
