"""Phase 1: vectors from the graph and from tags."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from tfrec.data.encoded import EncodedData
from tfrec.data.entities import Entities
from tfrec.data.fields import scale_columns
from tfrec.data.schema import Schema
from tfrec.data.walks import MetaPath, TypedGraph, draw
from tfrec.tensors import overwrite
from tfrec.training.skip_gram import skip_gram

# Which halves of the starting vector each choice keeps: knowledge, tags.
STARTS = {"knowledge+tags": (1, 1), "knowledge": (1, 0), "tags": (0, 1), "random": (0, 0)}
ENTITY_SHARE = 0.5  # alpha: the item's own vector, against the mean of its attributes'
USUAL_RICHNESS, RICHNESS_SPREAD = 2, 3  # centre and scale the log counts of edges and tags
WALK_ROUNDS = 8
SENTENCE_TAGS = 10
SENTENCES = 80_000  # a small catalogue is gone over more often, until there are about this many


def _repeats(n_rows: int) -> int:
    return int(np.clip(SENTENCES // max(n_rows, 1), 2, 40))


def _centred(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors without their common part. Zeros stay zeros."""
    known = vectors.any(1, keepdims=True)
    return normalize((vectors - vectors.sum(0) / max(1, known.sum())) * known)


def _with_topics(vectors: np.ndarray, bags: sparse.csr_array, seed: int) -> np.ndarray:
    """Blends the tags' skip-gram vectors with their loadings in an SVD of the TF-IDF of the bags.

    The two make different mistakes, and with few events the blend ranks better than either.
    """
    bags = bags[np.flatnonzero(np.diff(bags.indptr))]
    holders, dim = np.bincount(bags.indices, minlength=bags.shape[1]), vectors.shape[1]
    if min(bags.shape[0], np.count_nonzero(holders)) <= dim:  # the vectors have room for them all
        return vectors
    idf = np.log(bags.shape[0] / holders.clip(1)) * (holders > 1)
    topics = randomized_svd(normalize(scale_columns(bags, idf)), dim, random_state=seed)[2]
    uses = normalize(bags, "l1").sum(0)
    views = [x - np.average(x, 0, uses) for x in (vectors, idf[:, None] * topics.T)]
    both = np.hstack([x / max(np.linalg.norm(bags @ x), 1e-9) for x in views])
    blend = both @ randomized_svd(normalize(bags @ both), dim, random_state=seed)[2].T
    return blend / np.average(np.linalg.norm(blend, axis=1), weights=uses)


def tag_bags(entities: Entities, column: str | None) -> tuple[sparse.csr_array, np.ndarray]:
    """Each row's tags, and the tag that each column stands for."""
    bags = scale_columns(entities.features, entities.fields.columns_of([column] if column else []))
    return bags, entities.fields.labels()


class Knowledge(keras.layers.Layer):
    """The skip-gram vectors of nodes and of items' tags. Gradients don't change them."""

    def __init__(self, schema: Schema, dim: int, tags: str | None, start: str) -> None:
        super().__init__(name="knowledge")
        self.dim, self.tags, self.start = dim, tags, start
        rows = {
            "item_nodes": schema.items.rows,
            "value_nodes": schema.items.width,
            "entity_nodes": schema.graph_entities + 1,
            "item_tags": schema.items.width,
        }
        self.item_nodes, self.value_nodes, self.entity_nodes, self.item_tags = (
            self.add_weight(name=name, shape=(n, dim), initializer="zeros", trainable=False)
            for name, n in rows.items()
        )
        self.built = True

    def learn(
        self, data: EncodedData, graph: TypedGraph, paths: list[MetaPath], seed: int
    ) -> np.ndarray:
        """Learns the vectors, and returns those of the users' tags."""
        with ThreadPoolExecutor(2) as pool:
            nodes = pool.submit(self._node_vectors, graph, paths, seed)
            tags = pool.submit(self._tag_vectors, data, seed)
        item_tags, user_tags = tags.result()
        parts = np.split(nodes.result(), [graph.n_items, graph.n_items + graph.n_values])
        for weight, values in zip(self.weights, [*parts, item_tags], strict=True):
            overwrite(weight, values)
        return user_tags

    def _node_vectors(self, graph: TypedGraph, paths: list[MetaPath], seed: int) -> np.ndarray:
        walks = graph.walks(
            paths, _repeats(graph.n_items), WALK_ROUNDS, np.random.default_rng(seed)
        )
        vectors = skip_gram(
            np.random.default_rng(seed).permutation(walks), graph.n_nodes, self.dim, seed
        )
        return np.vstack([_centred(part) for part in np.split(vectors, [graph.n_items])])

    def _tag_vectors(self, data: EncodedData, seed: int) -> list[np.ndarray]:
        """A sentence is tags drawn from one item's or one user's. Both sides share a vocabulary."""
        rng = np.random.default_rng(seed)
        sides = [tag_bags(side, self.tags) for side in (data.items, data.users)]
        names, tokens = np.unique(
            np.concatenate([labels for _, labels in sides]).astype(str), return_inverse=True
        )
        token_of = np.split(tokens, [len(sides[0][1])])
        tagged = [np.flatnonzero(np.diff(bags.indptr) > 1) for bags, _ in sides]
        draws = _repeats(sum(map(len, tagged))) * SENTENCE_TAGS
        sentences = np.concatenate(
            [
                token[draw(bags, np.repeat(rows, draws), rng)]
                for (bags, _), token, rows in zip(sides, token_of, tagged, strict=True)
            ]
        ).reshape(-1, SENTENCE_TAGS)
        vectors = skip_gram(rng.permutation(sentences), len(names), self.dim, seed)
        # A tag that never meets another still tells which items share it.
        vectors = np.where(
            vectors.any(1, keepdims=True),
            _centred(vectors),
            rng.normal(0, self.dim**-0.5, vectors.shape),
        )
        columns = [
            sparse.csr_array((bags.data, token[bags.indices], bags.indptr), (n, len(names)))
            for (bags, _), token in zip(sides, token_of, strict=True)
            for n in bags.shape[:1]
        ]
        vectors = _with_topics(vectors, sparse.vstack(columns, "csr"), seed)
        return [vectors[token].astype(np.float32) for token in token_of]

    def context(self, graph: TypedGraph) -> np.ndarray:
        """For each item, the sum over relations of the mean vector of its attributes."""
        nodes = np.vstack([self.item_nodes, self.value_nodes, self.entity_nodes])
        total = np.zeros((graph.n_items, self.dim), np.float32)
        for name in graph.distinct_relations():
            total += normalize(graph.item_edges(name), "l1") @ nodes
        return normalize(total)

    def item_vectors(self, data: EncodedData, graph: TypedGraph) -> tuple[np.ndarray, np.ndarray]:
        """(know, tag) for each item."""
        know = ENTITY_SHARE * self.item_nodes.numpy() + (1 - ENTITY_SHARE) * self.context(graph)
        return normalize(know), tag_vectors(data.items, self.tags, self.item_tags)

    def item_starts(self, data: EncodedData, graph: TypedGraph) -> np.ndarray:
        """Each item's starting vector, and then its `richness`."""
        kept = STARTS[self.start]
        halves = [x * keep for x, keep in zip(self.item_vectors(data, graph), kept, strict=True)]
        documented = (richness(data, graph, self.tags) - USUAL_RICHNESS) / RICHNESS_SPREAD
        return np.hstack([*halves, documented * kept], dtype="f")


def tag_vectors(entities: Entities, column: str | None, table: keras.Variable) -> np.ndarray:
    return normalize(tag_bags(entities, column)[0] @ table.numpy())


def richness(data: EncodedData, graph: TypedGraph, tags: str | None) -> np.ndarray:
    """The log counts of each item's edges and tags. Well-documented items tend to be well liked."""
    edges = sum(
        (np.diff(graph.item_edges(name).indptr) for name in graph.distinct_relations()),
        np.zeros(graph.n_items),
    )
    bags = tag_bags(data.items, tags)[0]
    # A bag holds damped counts at unit length. Its rarest tag is taken to have been given once.
    rarest = (
        sparse.csr_array((1 / bags.data, bags.indices, bags.indptr), bags.shape).max(1).toarray()
    )
    return np.log1p(np.column_stack([edges, bags.sum(1) * rarest]))
