"""An inverted-file index for inner products: items in blocks of near neighbours."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from tfrec.data.arrays import cut_runs, group_offsets, pad_rows
from tfrec.data.mapped import chunks
from tfrec.ranking.tables import Table
from tfrec.ranking.top_k import RULED_OUT, take

CLUSTERS_PER_ROOT = 4  # times the square root of the number of items
BLOCKS_PER_CLUSTER = 2  # on average
SAMPLE_PER_CLUSTER, ITERATIONS = 32, 6  # of k-means
OPTIMISM = 2.5  # a block's best score is about this many standard deviations above its mean

Vectors = Callable[[np.ndarray], np.ndarray]


class ClusterIndex:
    """Items in blocks of one size, each cut from a k-means cluster. It holds no item's vector.

    Args:
        items: The indices of the items to hold.
        vectors: Gives the vectors of some of them.
        queries: Typical queries. Items are near if these give them near scores.
        popular: The best items for a user with no history, best first. Such a query is unlike
            the typical ones, so these are searched beside the blocks.

    Attributes:
        members: [blocks, size] items, padded with 0. Block 0 is empty.
        block_of: Each item's block.
        depths: For each level of a search, how many of the best items it is meant to find.
        probes: For each level, how many blocks it scores. `set_levels` sets both.
    """

    def __init__(
        self, items: np.ndarray, vectors: Vectors, queries: np.ndarray, popular: np.ndarray
    ) -> None:
        n_clusters = min(len(items), math.ceil(CLUSTERS_PER_ROOT * len(items) ** 0.5))
        clusters, distances = _clusters(items, vectors, _metric(queries), n_clusters)
        order = np.lexsort((-distances, clusters))  # a cluster's outliers share its first block
        size = math.ceil(len(items) / n_clusters / BLOCKS_PER_CLUSTER)
        _, starts, lengths = cut_runs(group_offsets(clusters[order], n_clusters), size)
        members = pad_rows(items[order].astype(np.int32), starts, lengths)[lengths > 0]
        moments = [
            _moments(members[x], vectors) for x in chunks(len(members), size * queries.shape[1])
        ]
        self.members = Table(np.pad(members, [(1, 0), (0, 0)]))
        self._means, self._variances = (
            Table(np.pad(np.concatenate(x), [(1, 0), (0, 0)]).T.copy())
            for x in zip(*moments, strict=True)
        )
        self._mask = np.pad(np.zeros(len(members), np.float32), (1, 0), constant_values=RULED_OUT)
        self.block_of = np.zeros(items.max() + 1, np.int32)
        self.block_of[members] = np.arange(1, len(members) + 1)[:, None]
        self._popular, self._blocks_of_popular = Table(popular), Table(self.block_of[popular])
        self.set_levels([len(items)], [len(members)])

    def set_levels(self, depths: list[int], probes: list[int]) -> None:
        self.depths, self.probes = np.array(depths, np.int32), np.array(probes, np.int32)

    def block_scores(self, queries: tf.Tensor) -> tf.Tensor:
        """An estimate of each block's best score. The mean alone would miss long vectors."""
        spreads = tf.sqrt(tf.matmul(queries * queries, self._variances.values()))
        return tf.matmul(queries, self._means.values()) + OPTIMISM * spreads + self._mask

    def probed(
        self, block_scores: tf.Tensor, n_blocks: tf.Tensor, n_popular: tf.Tensor
    ) -> tf.Tensor:
        """The [rows, n] items of each row's best blocks and its popular ones, padded with 0."""
        most, n_blocks = tf.reduce_max(n_blocks), tf.expand_dims(n_blocks, 1)
        best, blocks = tf.math.top_k(block_scores, most)
        members = self.members.rows(tf.where(tf.range(most) < n_blocks, blocks, 0))

        places = tf.range(tf.minimum(tf.reduce_max(n_popular), self._popular.shape[0]))
        of_popular = tf.gather(block_scores, self._blocks_of_popular.rows(places), axis=1)
        wanted = (places < tf.expand_dims(n_popular, 1)) & (of_popular <= take(best, n_blocks - 1))
        popular = tf.where(wanted, self._popular.rows(places), 0)
        return tf.concat([tf.reshape(members, [tf.shape(blocks)[0], -1]), popular], 1)


def _metric(queries: np.ndarray) -> np.ndarray:
    """M such that |(x - y) M| is the root mean square difference of a unit query's two scores."""
    units = queries / np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True).clip(1e-30)
    values, basis = np.linalg.eigh(units.T @ units / len(units))
    return (basis * np.sqrt(values.clip(0))).astype(np.float32)


def _clusters(
    items: np.ndarray, vectors: Vectors, metric: np.ndarray, n_clusters: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's cluster, and its squared distance from the average item."""
    rng, parts = np.random.default_rng(0), [items[x] for x in chunks(len(items), len(metric))]
    centre = sum(vectors(part).sum(0) for part in parts) / len(items)

    def points(part: np.ndarray) -> np.ndarray:
        return (vectors(part) - centre) @ metric

    distances = np.concatenate([np.square(points(part)).sum(1) for part in parts])
    # The few items that are far from the average fill most lists, so they are half of the sample.
    weights = distances.astype(np.float64) + (distances.mean() or 1.0)
    n_sampled = min(len(items), SAMPLE_PER_CLUSTER * n_clusters)
    sample = rng.choice(items, n_sampled, replace=False, p=weights / weights.sum())
    k_means = KMeans(n_clusters, init="random", n_init=1, max_iter=ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal vectors
        k_means.fit(points(sample))
    return np.concatenate([k_means.predict(points(part)) for part in parts]), distances


def _moments(blocks: np.ndarray, vectors: Vectors) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each block's vectors."""
    values, real = vectors(blocks), blocks[:, :, None] > 0
    return values.mean(1, where=real), values.var(1, where=real)
