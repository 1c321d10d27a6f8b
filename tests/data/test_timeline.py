"""The statistics of a log in time, against pandas."""

import numpy as np
import pandas as pd
import pytest

from tfrec import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.timeline import Timeline, has_own_positions

pytestmark = pytest.mark.filterwarnings("ignore::tfrec.data.log.RowsSetAside")


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    columns = {"user": 12, "item": 6, "time": 50}
    return pd.DataFrame({name: rng.integers(1, n, 400) for name, n in columns.items()})


def encoded(frame, **options):
    return EncodedData.of(Dataset(frame, time="time", **options))


def test_item_counts_are_those_of_the_occasions_up_to_each_cut(log):
    data, cuts = encoded(log), np.array([10.0, 30.0, 41.0])
    found = Timeline.of(data).item_counts(len(data.items), cuts, period=8.0)
    occasions = log.drop_duplicates().sort_values("time")
    occasions["gap"] = occasions.groupby(["user", "item"])["time"].diff() / 8
    for k, cut in enumerate(cuts):
        for item, rows in occasions[occasions["time"] <= cut].groupby("item"):
            index = data.items.vocabulary.encode([item])[0]
            ages, gaps = (cut - rows["time"]) / 8, rows["gap"].dropna()
            faded = [(0.5 ** (ages / h)).sum() for h in (1 / 32, 1 / 8, 1 / 2, 2)]
            faded += [(0.5 ** (ages[rows["gap"].isna()] / h)).sum() for h in (1 / 8, 1 / 2)]
            interval = np.exp(np.log(gaps + 1 / 64).sum() / (len(gaps) + 3))
            expected = {"faded": faded, "count": len(rows), "repeats": len(gaps)}
            for name, value in (expected | {"age": ages.max(), "interval": interval}).items():
                np.testing.assert_allclose(found[name][k, index], value, rtol=1e-4, atol=1e-6)


def test_guests_and_later_events_count_for_their_own_item_alone(log):
    more = pd.DataFrame({"user": [None, None, 3], "item": 1, "time": [49, 49, 500]})
    before, after = encoded(log), encoded(pd.concat([log, more.astype({"user": "Int64"})]))
    old, new = (
        Timeline.of(x).item_counts(len(x.items), np.array([49.0]), 8.0, with_later=True)["faded"][0]
        for x in (before, after)
    )
    touched = after.items.vocabulary.encode([1])[0]
    np.testing.assert_allclose(new[touched, :4] - old[touched, :4], 1 + 1 + 2, rtol=1e-5)
    np.testing.assert_array_equal(np.delete(new, touched, 0), np.delete(old, touched, 0))


def test_pairs_sum_up_their_occasions(log):
    data = encoded(log)
    found = Timeline.of(data).pairs(8.0, np.array([2.0]))
    users = data.users.vocabulary.decode(found["user"])
    items = data.items.vocabulary.decode(found["item"])
    groups = log.groupby(["user", "item"])["time"]
    assert len(users) == groups.ngroups
    for row, pair in enumerate(zip(users, items, strict=True)):
        times = np.unique(groups.get_group(pair))
        expected = {
            "time": times[-1],
            "duration": np.ptp(times) / 8,
            "count": len(times),
            "weight": len(groups.get_group(pair)),
            "faded": (0.5 ** ((times[-1] - times) / 16)).sum(),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(found[name][row], value, rtol=1e-5)


def test_the_period_follows_the_logs_own_scale_and_not_a_stray_old_time(log):
    clock = Timeline.of(encoded(log)).clock(False)
    stray = pd.concat([log, log[:1].assign(time=-(10**6))])
    assert (clock.now, clock.span) == (49, 48)
    assert 0.12 <= (log.drop_duplicates()["time"] > clock.now - clock.period).mean() < 0.15
    assert Timeline.of(encoded(stray)).clock(False).period == clock.period
    slower = log.assign(time=log["time"] * 1_000)
    assert Timeline.of(encoded(slower)).clock(False).period == 1_000 * clock.period
    assert Timeline.of(encoded(log.assign(time=7))).clock(False) is None


def test_own_positions_count_back_from_each_users_newest_event(log):
    numbered = encoded(log.assign(time=log.groupby("user").cumcount()))
    assert has_own_positions(numbered)
    assert not has_own_positions(encoded(log.assign(time=np.arange(len(log)))))
    timeline = Timeline.of(numbered, per_user=True)
    assert set(pd.Series(timeline.time).groupby(timeline.user).max()) == {0}
