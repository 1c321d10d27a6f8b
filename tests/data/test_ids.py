from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrec
from tfrec.data.encoded import EncodedData
from tfrec.data.ids import Vocabulary, as_column
from tfrec.data.storage import load_data, save_data

ID_LISTS = st.one_of(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1),
    st.lists(st.integers(0, 2**64 - 1), min_size=1),
    st.lists(st.text(min_size=1), min_size=1),
)


def vocabulary(*batches):
    grown = Vocabulary("id", pd.Index([]))
    for batch in batches:
        grown = grown.grow(as_column(batch, "id"))
    return grown


@given(ID_LISTS, st.data())
def test_ids_come_back_as_given_and_keep_their_index_as_more_arrive(ids, data):
    cut = data.draw(st.integers(0, len(ids)))
    first, both = vocabulary(ids[:cut]), vocabulary(ids[:cut], ids[cut:])
    assert both.decode(both.encode(ids)).tolist() == ids
    assert len(both) == len(set(ids)) + 1
    assert both.encode(ids[:cut]).tolist() == first.encode(ids[:cut]).tolist()
    assert [index == 0 for index in first.encode(ids)] == [x not in ids[:cut] for x in ids]


@given(ID_LISTS)
def test_indices_do_not_depend_on_row_order(ids):
    assert vocabulary(ids).ids.tolist() == vocabulary(ids[::-1]).ids.tolist()


@given(ids=ID_LISTS)
def test_ids_survive_storage(ids, tmp_path_factory):
    folder, column = tmp_path_factory.mktemp("data"), as_column(ids, "user")
    save_data(EncodedData.of(tfrec.Dataset(pd.DataFrame({"user": column, "item": column}))), folder)
    loaded = load_data(folder)
    assert loaded.users.vocabulary.decode(loaded.events.user).tolist() == ids


def test_whole_floats_are_integers():
    assert vocabulary([1, 2]).encode(np.array([2.0, 3.0])).tolist() == [
        vocabulary([1, 2]).encode(2)[0],
        0,
    ]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, None], "missing id"),
        (["a", ""], "missing id"),
        (pd.array([1, None], "Int64"), "missing id"),
        ([1.5], "not exact integers"),
        (np.float32([2**24 + 2]), "not exact integers"),
        ([1, "1"], "only integers or only strings"),
        ([2**64], "beyond 64 bits"),
    ],
)
def test_bad_ids_name_the_column(ids, message):
    with pytest.raises((ValueError, TypeError), match=f"'who'.*{message}"):
        tfrec.Dataset(pd.DataFrame({"who": ids, "user": 1}), item="who")


def test_ids_match_across_files_that_were_read_as_different_types():
    events = pd.DataFrame({"user": 1, "item": [7, 8]})
    items = pd.DataFrame({"item": ["7", "007", "8"]})
    assert tfrec.Dataset(events, items=items).interactions["item"].tolist() == ["7", "8"]
    with pytest.raises(TypeError, match="'item' are strings"):
        tfrec.Dataset(events, items=pd.DataFrame({"item": ["7", "8"]}))


@pytest.mark.parametrize(
    ("known", "given"),
    [
        (["22", "A"], ["22.0"]),
        (["22.0", "A"], ["22"]),
        (["22", "A"], [22.0]),
        (["22.0", "5.0"], [22]),
        ([22, 5], ["22.0"]),
        ([22, "A"], [Decimal("22.00")]),
    ],
)
def test_an_id_written_as_a_float_is_the_same_id(known, given):
    first = vocabulary(known)
    assert first.encode(given).tolist() == first.encode(known)[:1].tolist() != [0]
    assert vocabulary(known, given).ids.equals(first.ids)


def test_only_a_whole_number_has_two_spellings():
    ids = ["22", "22.0", "1.10", "1.1", "007", "007.0", "7", "3.0"]
    data = tfrec.Dataset(pd.DataFrame({"user": 1, "item": ids}))
    assert data.interactions["item"].tolist() == ["22", "22", *ids[2:]]
    assert sorted(vocabulary(ids).ids) == sorted({*ids} - {"22.0"})


def test_a_number_is_refused_where_it_may_have_lost_its_zeros():
    with pytest.raises(TypeError, match="are strings, but 7 is a number"):
        vocabulary(["007", "12", "A"], [7])


def test_ids_written_as_floats_match_a_table_of_integers():
    events = pd.DataFrame({"user": 1, "item": ["7.0", "8.0"]})
    data = EncodedData.of(tfrec.Dataset(events, items=pd.DataFrame({"item": [7, 9]})))
    assert sorted(data.items.vocabulary.ids) == [7, 8, 9]
