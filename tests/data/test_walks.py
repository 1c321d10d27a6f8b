from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tfrec
from tfrec.data.encoded import EncodedData
from tfrec.data.walks import TypedGraph, draw
from tfrec.training.skip_gram import skip_gram

TRIPLES = [
    ("a", "by", "ann"),
    ("b", "by", "ann"),
    ("c", "by", "bob"),
    ("ann", "made", "a"),
    ("ann", "made", "b"),
    ("bob", "made", "c"),
]
TRIPLES += [("ann", "from", "oslo"), ("bob", "from", "oslo")]


def graph_of(**options):
    items = pd.DataFrame({"item": list("abcd"), "genre": ["x", "y", "y", None]})
    graph = pd.DataFrame(TRIPLES, columns=["head", "relation", "tail"])
    data = tfrec.Dataset(
        pd.DataFrame({"user": [1], "item": ["a"]}),
        items=items,
        item_features={"genre": tfrec.Category()},
        **({"graph": graph} | options),
    )
    encoded = EncodedData.of(data)
    names = [
        "",
        *encoded.items.vocabulary.ids,
        *encoded.items.fields.labels(),
        "",
        *encoded.graph.entities.ids,
    ]
    return TypedGraph.of(encoded), np.array(names)


def test_default_paths_use_each_relation_once():
    paths = graph_of()[0].default_paths()
    people = {"by", "made"} & {name for path in paths for name in path}
    assert len(people) == 1
    assert set(paths) == {("genre",), (*people,), (*people, "from")}


def test_walks_follow_their_meta_path():
    graph, names = graph_of()
    walks = names[graph.walks([("by", "from")], 30, 3, np.random.default_rng(0))]
    edges = {frozenset((head, tail)) for head, _, tail in TRIPLES}
    assert all(frozenset(pair) in edges for walk in walks for pair in pairwise(walk))
    assert set(walks[:, ::4].ravel()) == set("abc") and set(walks[:, 2::4].ravel()) == {"oslo"}


def test_links_name_the_entities_of_items():
    graph, names = graph_of(links=pd.DataFrame({"item": ["d", "c"], "entity": ["a", "b"]}))
    assert set(names[graph.walks([("by",)], 5, 2, np.random.default_rng(0))[:, 0]]) == {"c", "d"}


def test_a_graph_that_no_item_is_in_is_an_error():
    with pytest.raises(ValueError, match="No item is linked"):
        graph_of(graph=pd.DataFrame({"head": ["p"], "relation": "r", "tail": "q"}))


@pytest.mark.parametrize(
    ("path", "message"),
    [("actor", "relation 'actor'"), (["from"], "from no item"), ([], "from no item")],
)
def test_a_path_that_the_graph_lacks_is_an_error(path, message):
    with pytest.raises(ValueError, match=message):
        graph_of()[0].checked_paths([path])


def test_draw_follows_the_weights():
    drawn = draw(
        sparse.csr_array([[0.0, 0, 0], [1, 0, 3]]), np.tile([0, 1], 4000), np.random.default_rng(0)
    )
    assert set(drawn[::2]) == {-1}
    np.testing.assert_allclose(np.bincount(drawn[1::2]) / 4000, [0.25, 0, 0.75], atol=0.03)


def test_skip_gram_puts_tokens_that_meet_together():
    rng = np.random.default_rng(0)
    sentences = rng.integers(1, 21, (3000, 8)) + 20 * rng.integers(0, 3, (3000, 1))
    vectors = skip_gram(sentences, 62, 8, seed=0)
    assert not vectors[[0, 61]].any()
    distances = np.linalg.norm(vectors[1:61, None] - vectors[None, 1:61], axis=2) + 99 * np.eye(60)
    assert (distances.argmin(1) // 20 == np.arange(60) // 20).all()
