"""Large data is mapped and read in chunks. Here the limits are so low that small data is too."""

import errno
import tempfile
from contextlib import contextmanager
from dataclasses import asdict

import keras
import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.data.held import stored
from tests.support import fit, splits
from tfrec import tensors
from tfrec.data import mapped
from tfrec.data.encoded import EncodedData
from tfrec.data.storage import checksum
from tfrec.data.timeline import Timeline
from tfrec.models.dumn.records import running_records

pytestmark = pytest.mark.filterwarnings("ignore::tfrec.data.log.RowsSetAside")


@contextmanager
def low_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapped, "MAPPED_BYTES", 512)
        patch.setattr(mapped, "CHUNK_ROWS", 61)
        yield


def raw_log(n=900):
    """It has guests, returns, ties, repeats, and a user with more events than a chunk."""
    rng = np.random.default_rng(0)
    users = pd.array(2**53 + (40 * rng.random(n) ** 3).astype(int), "Int64")
    users[rng.random(n) < 0.1 * (np.arange(n) > n / 2)] = None
    return pd.DataFrame(
        {
            "user": users,
            "item": rng.choice(["7", "007", "é\n", *map("i{}".format, range(20))], n),
            "time": pd.to_datetime(1_700_000_000 + rng.integers(0, 200, n), unit="s", utc=True),
            "weight": rng.choice([1, 2, 5, 0, -1], n, p=[0.5, 0.2, 0.15, 0.05, 0.1]),
            "rating": rng.integers(1, 6, n).astype(float),
            "device": rng.choice(["phone", "desk", None], n),
        }
    )


def dataset(frame):
    roles = {name: name for name in ("time", "weight", "rating")}
    return tfrec.Dataset(frame, context={"device": tfrec.Category()}, **roles)


@pytest.fixture
def folder(tmp_path):
    log = raw_log()
    (tmp_path / "events").mkdir()
    for start in range(0, len(log), 200):
        log[start : start + 200].to_parquet(tmp_path / "events" / f"{start}.parquet")
    return tmp_path / "events"


def test_a_mapped_table_equals_the_plain_one(folder):
    with low_limits():
        frame = tfrec.read_table(folder, mapped=True)
    assert mapped.is_mapped(frame["weight"].to_numpy()) and mapped.is_mapped(
        frame["time"].array.asi8
    )
    pd.testing.assert_frame_equal(frame, tfrec.read_table(folder))
    assert frame["user"].tolist() == raw_log()["user"].tolist()


def test_mapped_data_equals_data_in_memory(folder, tmp_path):
    def results(frame):
        train, test = dataset(frame).split_by_time(0.3)
        data = EncodedData.of(train).extend(test).extend(test).without_users([2**53 + 3])[0]
        data = stored(data, tmp_path)
        timeline = Timeline.of(data)
        arrays = {
            "order": data.events.order,
            "likes": data.likes.toarray(),
            "timeline": asdict(timeline),
            "items": timeline.item_counts(len(data.items), timeline.cuts(np.array([3, 1])), 9.0),
            "pairs": timeline.pairs(9.0, np.array([0.5, 4])),
        }
        return data, train.interactions, arrays

    plain, rows, expected = results(raw_log())
    with low_limits():
        data, mapped_rows, found = results(tfrec.read_table(folder, mapped=True))
    assert mapped.is_mapped(data.events.item) and not mapped.is_mapped(plain.events.item)
    assert checksum(data) == checksum(plain)
    pd.testing.assert_frame_equal(mapped_rows, rows)
    np.testing.assert_equal(found, expected)


def test_pairs_in_chunks_are_each_pairs_latest_event_and_total_weight():
    with low_limits():
        data = dataset(raw_log())
        pairs = (encoded := EncodedData.of(data)).pairs
    expected = data.interactions.assign(time=data.parsed["time"]).groupby(["user", "item"])
    expected = expected.agg({"time": "max", "weight": "sum"})
    ids = encoded.users.vocabulary.decode(pairs.user), encoded.items.vocabulary.decode(pairs.item)
    found = zip(*ids, pairs.columns["time"], pairs.columns["weight"], strict=True)
    assert sorted(found) == sorted(expected.reset_index().itertuples(index=False, name=None))
    assert pd.MultiIndex.from_arrays([pairs.user, pairs.columns["time"]]).is_monotonic_increasing


def test_the_files_have_no_name_so_a_kill_leaves_none(folder, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with low_limits():
        data = EncodedData.of(dataset(tfrec.read_table(folder, mapped=True)))
    assert mapped.is_mapped(data.events.user) and not list(scratch.iterdir())


def test_a_full_disk_is_an_error_that_says_what_to_do(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with low_limits(), pytest.raises(OSError, match=r"No space left.*Set TMPDIR"):
        dataset(raw_log())


def test_a_path_in_place_of_a_table_says_how_to_read_it(folder):
    with pytest.raises(TypeError, match=r"read_table\(path, mapped=True\)"):
        tfrec.Dataset(folder)


def test_a_weight_is_overwritten_in_blocks(monkeypatch):
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 100)
    weight, values = keras.Variable(np.zeros((23, 3), np.float32)), np.arange(69.0).reshape(-1, 3)
    before = tensors.array_view(weight)
    tensors.overwrite(weight, values)
    np.testing.assert_array_equal(weight, values)
    assert not before.any()
    assert np.shares_memory(tensors.array_view(weight), tensors.array_view(weight))


def test_dumn_reads_the_same_histories_in_chunks():
    train, test = splits("DUMN")
    model = fit("DUMN", train, 1, history=3)
    rows = test.interactions[:50]
    users = rows[model.data.columns.user]
    expected = model.predict(rows), model.recommend(users)["score"]
    records = running_records(model.data.events)
    model.drop_tables()
    with low_limits():
        found = model.predict(rows), model.recommend(users)["score"]
        np.testing.assert_array_equal(running_records(model.data.events), records)
    np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-6)


def test_large_tables_of_text_ids_and_names_are_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "SHARED_BYTES", 64)
    items = pd.DataFrame([(f"é{n}", f"Item {n}") for n in range(100)], columns=["item", "name"])
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"user": rng.integers(0, 90, 900).astype(str)})
    events["item"] = items["item"].to_numpy()[rng.integers(0, 100, 900)]
    model = tfrec.models.ALS(tfrec.Dataset(events, items=items, item_name="name"), dim=4)
    model.fit(verbose=0)
    expected = model.recommend("7")
    model.drop_tables()
    with low_limits():
        folder = tfrec.export.saved_model(model, tmp_path)
        tfrec.export.tflite(model, tmp_path / "model.tflite")
    with tfrec.export.load(folder) as served:
        pd.testing.assert_frame_equal(served.recommend("7"), expected, atol=1e-5)
