import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrec
from tests.data.held import held_rows, stored
from tfrec.data.encoded import EncodedData
from tfrec.data.forgetting import Forgotten
from tfrec.data.storage import checksum

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

ROWS = pd.DataFrame(
    {"user": np.arange(60) % 20, "item": np.arange(60) % 7, "time": 1_700_000_000 + np.arange(60)}
)


@pytest.mark.parametrize(
    "ids", [[3, 4, 99], pd.Series([3.0, 4, 4, 99]), pd.DataFrame({"user": [99, 4, 3], "x": 0})]
)
def test_users_to_forget_in_any_form(ids):
    data = EncodedData.of(tfrec.Dataset(ROWS))
    found, asked = data.known_users(ids)
    assert (len(found), asked) == (2, 3)
    assert {*data.without_users(ids)[0].users.vocabulary.ids} == {*range(20)} - {3, 4}


def test_a_model_says_how_many_it_found():
    with pytest.warns(UserWarning, match="Found 1 of the 2 users"):
        tfrec.models.Popularity(tfrec.Dataset(ROWS)).forget([3, 99])


@pytest.mark.parametrize("time", ["time", None])
def test_old_events_stay_out_and_new_ones_come_in(time, tmp_path):
    data = EncodedData.of(tfrec.Dataset(ROWS, time=time)).without_users([3])[0]
    data, others = stored(data, tmp_path), held_rows(data)
    resent = ROWS.assign(time=ROWS["time"] * 1000 + 7, user=ROWS["user"] * 1.0)
    with pytest.warns(UserWarning, match="Left out 3 old events"):
        again = data.extend(data.as_dataset(resent, users=pd.DataFrame({"user": range(20)})))
    assert held_rows(again) == others and 3 not in again.users.vocabulary.ids
    assert held_rows(data.including(tfrec.Dataset(ROWS, time=time))[0]) == others

    # The same person with a new event, and a new person with the same events.
    new = pd.DataFrame({"user": [3], "item": 6, "time": 1_800_000_000})
    back = data.extend(pd.concat([new, ROWS[ROWS["user"] == 3].assign(user=50)]))
    expected = sorted([*others, (3, 6), (50, 1), (50, 2), (50, 3)])
    assert held_rows(back.extend(ROWS)) == expected
    back = back.without_users([0, 1])[0].extend(ROWS)
    assert held_rows(back) == [row for row in expected if row[0] > 1]


def test_what_is_kept_fits_many_other_ids():
    data = EncodedData.of(tfrec.Dataset(ROWS, time="time")).without_users([3])[0]
    ids = pd.RangeIndex(100_000)
    item = data.items.vocabulary.encode(3).repeat(len(ids))
    known_event = {"time": np.full(len(ids), 1_700_000_003.0)}
    fitting = data.forgotten.matches(ids, 0 * item, item, known_event)
    assert fitting[3] and fitting.sum() > 300


def test_the_file_is_the_same_whatever_the_forgotten_id_was():
    def without(user):
        data = EncodedData.of(tfrec.Dataset(ROWS.replace({"user": {3: user}}), time="time"))
        data = data.without_users([user])[0]
        object.__setattr__(data, "forgotten", Forgotten())
        return checksum(data)

    assert without(3) == without(123_456)


FEATURES = {
    "street": tfrec.Category(),
    "note": tfrec.Text(),
    "income": tfrec.Number(),
    "face": tfrec.Vector(),
}


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("where", ["user_features", "context"])
def test_no_value_of_theirs_stays_in_the_file(where, replaced, tmp_path):
    faces = np.random.default_rng(0).normal(5, 1, (20, 4))
    ordinary = ROWS[:20].assign(street="High", note="hello", income=np.arange(20.0), face=[*faces])
    faces = faces.copy()
    faces[3] += 1000
    rows = ordinary.assign(face=[*faces])
    rows.loc[3, ["street", "note", "income"]] = ["Hidden", "secretword", 987654.25]
    data = EncodedData.of(tfrec.Dataset(rows, time="time", **{where: FEATURES}))
    data = data.extend(ordinary) if replaced else data
    after, kept = data.without_users([3])
    after = stored(after, tmp_path)

    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(secret in saved for secret in (b"Hidden", b"secretword", b"987654"))
    fields = after.context if where == "context" else after.users.fields
    *_, knots, centre = (field.fitted.statistics for field in fields)
    assert knots.max() < 20 and np.abs(centre - 5).max() < 10  # it was 55
    assert {"High", "hello"} <= {*fields.labels()}
    assert (after.users.features != data.users.features[np.flatnonzero(kept)]).nnz == 0


def test_values_that_others_share_are_encoded_as_before():
    rows = ROWS.assign(children=ROWS["user"] % 3)
    data = EncodedData.of(tfrec.Dataset(rows, user_features={"children": tfrec.Number()}))
    after = data.without_users([0, 1, 2])[0].without_users([3, 4, 5])[0]
    assert (after.users.fields.encode(rows) != data.users.fields.encode(rows)).nnz == 0


@given(st.lists(st.integers(0, 9), min_size=3, max_size=20), st.integers(1, 19))
def test_knots_stay_in_strict_order_and_lose_a_value_that_was_only_theirs(values, n_forgotten):
    rows = ROWS[: len(values)].assign(x=np.array(values) * 7.0 + 11)
    data = EncodedData.of(tfrec.Dataset(rows, user_features={"x": tfrec.Number()}))
    gone = rows[: min(n_forgotten, len(rows) - 1)]
    (field,) = data.without_users(gone)[0].users.fields
    assert (np.diff(field.fitted.statistics) > 0).all()
    only_theirs = {*gone["x"]} - {*rows["x"][len(gone) :]}
    assert only_theirs.isdisjoint(field.fitted.statistics[~field.fitted.values.str.startswith("~")])


def test_the_only_vector_of_the_first_data_does_not_stay_as_the_centre():
    rows = ROWS[:3].assign(face=[[3.0, 4.0], [1.0, 0.0], [0.0, 1.0]])
    data = EncodedData.of(tfrec.Dataset(rows[:1], user_features={"face": tfrec.Vector()}))
    (field,) = data.extend(rows).without_users([0])[0].users.fields
    assert field.fitted.statistics.tolist() == [0, 0]
