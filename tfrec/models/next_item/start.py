"""Starting embeddings, in which items that follow each other are already close."""

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.sparsefuncs import inplace_row_scale

REACH = 5  # events of one user that are this near count as neighbours
ASSUMED_DEGREE = 5.0  # keeps pairs of rare items from taking a dimension for themselves
N_ITERATIONS = 8
LAZINESS = 0.2  # what an item keeps of itself in each, which favours positive eigenvalues
MOST_EVENTS = 5_000_000  # bounds the memory of the graph


def neighbour_graph(users: np.ndarray, items: np.ndarray, n_items: int) -> sparse.csr_array:
    """How strongly each two items follow each other. The events come by user and in order."""
    users, items = users[-MOST_EVENTS:], items[-MOST_EVENTS:]
    graph = sparse.csr_array((n_items, n_items), dtype=np.float32)
    for lag in range(1, REACH + 1):
        pairs = np.flatnonzero((users[lag:] == users[:-lag]) & (items[lag:] != items[:-lag]))
        weights = np.full(len(pairs), 1 / lag, np.float32)
        graph += sparse.csr_array((weights, (items[pairs], items[pairs + lag])), graph.shape)
    graph += graph.T
    np.sqrt(graph.data, out=graph.data)
    scales = ((graph.sum(1) + ASSUMED_DEGREE) ** -0.5).astype(np.float32)
    inplace_row_scale(graph, scales)
    graph.data *= scales[graph.indices]
    return graph


def leading_subspace(graph: sparse.csr_array, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Each item's coordinates in about the graph's leading eigenvectors, by subspace iteration."""
    vectors = rng.standard_normal((graph.shape[0], dim), np.float32)
    for _ in range(N_ITERATIONS):
        vectors = graph @ vectors + LAZINESS * vectors
        gram = (vectors.T @ vectors).astype(np.float64)
        # A small catalogue has fewer directions than `dim`.
        gram += 1e-4 * gram.diagonal().mean() * np.eye(dim)
        vectors = vectors @ linalg.inv(linalg.cholesky(gram)).astype(np.float32)
    return vectors
