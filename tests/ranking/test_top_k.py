import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrec.data.arrays import batches_by_length
from tfrec.ranking.tables import TRANSPOSED_FROM, Catalogue, Table, UserLists
from tfrec.ranking.top_k import BLOCK, RULED_OUT, best_of_candidates, best_of_catalogue, rule_out


def plain(scores, eligible, k):
    return sorted(eligible, key=lambda item: (-scores[item], item))[:k]


@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 900), st.sampled_from([1, 3, 10**6]))
def test_top_k_equals_a_stable_sort_even_with_ties(seed, n_blocks, k, n_levels):
    rng, width = np.random.default_rng(seed), n_blocks * BLOCK
    scores = rng.integers(0, n_levels, (3, width)).astype(np.float32) - 2
    denied = np.pad(
        rng.integers(0, width, (3, rng.integers(0, 2 * width)), np.int32), [(0, 0), (0, 1)]
    )
    candidates = rng.integers(0, width, (3, 50), np.int32)
    everything = best_of_catalogue(
        rule_out(tf.constant(scores.copy()), denied, in_place=seed % 2), k, width
    )
    among = best_of_candidates(candidates, np.take_along_axis(scores, candidates, 1), k, denied)
    for (items, best), allowed in ((everything, [range(width)] * 3), (among, candidates)):
        for row, found in enumerate(items.numpy()):
            expected = plain(scores[row], set(allowed[row]) - set(denied[row]), k)
            assert found[found > 0].tolist() == expected
            assert best.numpy()[row].tolist() == pytest.approx(
                [*scores[row, expected], *[-1e30] * (len(found) - len(expected))]
            )


@given(st.lists(st.integers(0, 300), max_size=60))
def test_batches_cover_each_row_once_within_their_bounds(lengths):
    lengths = np.array(lengths, int)
    batches = list(batches_by_length(lengths, 7, 200))
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    assert all(len(x) <= 7 and (len(x) == 1 or len(x) * lengths[x].max() <= 200) for x in batches)


@pytest.mark.parametrize("n_items", [100, TRANSPOSED_FROM])
def test_a_catalogue_of_any_size_adds_its_mask_and_follows_its_table(n_items):
    rng = np.random.default_rng(0)
    users, old, new = (rng.standard_normal((n, 3), np.float32) for n in (2, n_items, n_items))
    mask = np.float32(np.where(rng.random(n_items) < 0.1, RULED_OUT, 0))
    catalogue = Catalogue(table := Table(old), mask, scarce=False)
    np.testing.assert_allclose(catalogue.scores(users), users @ old.T + mask, 1e-5, 1e-5)
    table.assign(new)
    catalogue.refresh()
    np.testing.assert_allclose(catalogue.scores(users), users @ new.T + mask, 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("last", [-1, 127, 128, 0.5, np.nan, -200, 2**31 + 256, 2**32, 1.7e9 + 0.5])
def test_stored_lists_give_back_their_values_however_they_are_held(dtype, last):
    values = np.array([3, 0, last], dtype)
    lists = UserLists(np.array([1, 2, 2]), 3, {"value": values})
    found = lists.gather(tf.constant([2, 1]))["value"].numpy()
    np.testing.assert_array_equal(found, np.array([[last, 0], [3, 0]], dtype), strict=True)
