"""A task as the harness wrote it, and metrics that owe nothing to tfrec."""

import numpy as np
import pandas as pd
from scipy import sparse


class Data:
    def __init__(self, folder):
        self.train, self.test = (
            pd.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test")
        )
        self.features = sparse.csr_matrix(sparse.load_npz(f"{folder}/features.npz"))
        self.more = np.load(f"{folder}/more.npz")
        self.shape = (int(self.more["n_users"]), self.features.shape[0])

    def matrix(self, rows):
        return (
            sparse.csr_matrix((np.ones(len(rows)), (rows["user"], rows["item"])), self.shape) > 0
        ).astype(np.float32)

    def content(self):
        """The items' features, and their neighbours in the graph."""
        links, triples = self.more["links"], self.more["triples"]
        if not len(triples):
            return self.features
        size = triples.max() + 1
        edges = sparse.csr_matrix(
            (np.ones(len(triples)), (triples[:, 0], triples[:, 2])), (size, size)
        )
        linked = sparse.csr_matrix((np.ones(len(links)), tuple(links.T)), (self.shape[1], size))
        return (
            sparse.hstack([self.features, 0.2 * (linked @ (edges + edges.T) > 0)])
            .tocsr()
            .astype(np.float32)
        )

    def list_metric(self, score, metric, train, test, most_users=None, repeats=False):
        """`score` gives the [users, items] scores of some users.

        Without `repeats`, a user's training items are neither listed nor relevant.
        """
        name, k = metric.split("@")
        k = int(k)
        seen = self.matrix(train)
        relevant = self.matrix(test[test["positive"]])
        if not repeats:
            relevant = (relevant > seen).astype(np.float32)
        # Popularity breaks ties, and so serves users with no history.
        tie_breaks = 1e-9 * seen.getnnz(0)
        users, values = np.flatnonzero(relevant.getnnz(1))[:most_users], []
        discounts = 1 / np.log2(np.arange(k) + 2)
        for part in np.array_split(users, len(users) // 500 + 1):
            scores = score(part) + tie_breaks
            if not repeats:
                scores[seen[part].nonzero()] = -np.inf
            scores[:, 0] = -np.inf
            top = np.argpartition(-scores, k, axis=1)[:, :k]
            top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1), 1), 1)
            hits = np.take_along_axis(relevant[part].toarray(), top, 1)
            counts = relevant[part].getnnz(1)
            values.append(
                hits.sum(1) / counts
                if name == "recall"
                else hits @ discounts / np.cumsum(discounts)[np.minimum(counts, k) - 1]
            )
        return np.concatenate(values).mean()
