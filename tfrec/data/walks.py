"""A typed graph of items and attributes, and random walks along its meta-paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from tfrec.data.encoded import EncodedData
from tfrec.data.features import Category

MetaPath = tuple[str, ...]


@dataclass(frozen=True)
class TypedGraph:
    """Undirected edges by relation, between items, then feature values, then graph entities.

    A `Category` column is a relation. An entity that is linked to an item is that item's node.
    """

    n_items: int
    n_values: int
    n_nodes: int
    edges: dict[str, sparse.csr_array]

    @classmethod
    def of(cls, data: EncodedData, leave_out: str | None = None) -> "TypedGraph":
        n_items = len(data.items)
        n_values = data.items.fields.width
        graph = data.graph
        n_nodes = n_items + n_values + len(graph.entities)

        def matrix(
            rows: np.ndarray, columns: np.ndarray, height: int = n_nodes
        ) -> sparse.csr_array:
            return sparse.csr_array(
                (np.ones(len(rows), np.float32), (rows, columns)), shape=(height, n_nodes)
            )

        edges = {}
        for field in data.items.fields:
            if isinstance(field.feature, Category) and field.name != leave_out:
                entries = data.items.features[:, field.columns].tocoo()
                edges[field.name] = matrix(entries.row, n_items + field.columns[entries.col])
        unlinked = np.setdiff1d(np.arange(len(graph.entities)), graph.links[:, 1])
        entities = np.append(unlinked, graph.links[:, 1])
        nodes = np.append(n_items + n_values + unlinked, graph.links[:, 0])
        to_nodes = matrix(entities, nodes, len(graph.entities))
        for index, name in enumerate(graph.relations.ids, start=1):
            heads, _, tails = graph.triples[graph.triples[:, 1] == index].T
            edges[name] = (to_nodes[heads].T @ to_nodes[tails]).tocsr() + edges.get(name, 0)
        undirected = {
            name: sparse.csr_array((x + x.T) > 0, dtype=np.float32) for name, x in edges.items()
        }
        distinct: dict[bytes, str] = {}
        for name, x in undirected.items():  # many graphs list each relation in both directions
            x.sort_indices()
            distinct.setdefault(x.indptr.tobytes() + x.indices.tobytes(), name)
        same = {
            name: undirected[distinct[x.indptr.tobytes() + x.indices.tobytes()]]
            for name, x in undirected.items()
        }
        return cls(n_items, n_values, n_nodes, same)

    def distinct_relations(self) -> list[str]:
        return list({id(x): name for name, x in reversed(self.edges.items())}.values())[::-1]

    def item_edges(self, relation: str) -> sparse.csr_array:
        return self.edges[relation][: self.n_items]

    def reach(self, path: MetaPath) -> np.ndarray:
        """For each item, about how many other items the path can lead it to."""
        there_and_back = [self.edges[name] for name in (*path, *path[::-1])]
        at_items = (np.arange(self.n_nodes) < self.n_items).astype(np.float32)
        routes = reduce(lambda counts, edges: edges @ counts, there_and_back, at_items)
        outward = reduce(
            lambda counts, edges: edges @ counts, there_and_back[len(path) :], np.ones(self.n_nodes)
        )
        direct = self.edges[path[0]] @ at_items if len(path) == 1 else 0
        return np.maximum(routes - outward + direct, 0)[: self.n_items]

    def default_paths(self) -> list[MetaPath]:
        """Item-attribute-item for items' relations, and one step more for attributes' own."""
        names = self.distinct_relations()
        near = [name for name in names if self.item_edges(name).nnz]
        linked = {name: np.diff(self.edges[name].indptr) > 0 for name in names}
        further = [
            (max(near, key=lambda first: np.count_nonzero(linked[first] & linked[name])), name)
            for name in names
            if near and name not in near
        ]
        return [path for path in [*((name,) for name in near), *further] if self.reach(path).any()]

    def checked_paths(self, paths: Sequence[str | Sequence[str]]) -> list[MetaPath]:
        checked = [(path,) if isinstance(path, str) else tuple(path) for path in paths]
        for path in checked:
            if unknown := [name for name in path if name not in self.edges]:
                raise ValueError(
                    f"The meta-path {list(path)} has the relation {unknown[0]!r}, which the graph "
                    f"lacks. Its relations are: {list(self.edges)[:30]}"
                )
            if not path or not self.reach(path).any():
                raise ValueError(f"The meta-path {list(path)} leads from no item to another.")
        return checked

    def walks(
        self, paths: list[MetaPath], per_item: int, rounds: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Walks from each connected item, as rows of nodes in which 0 is a gap.

        In each round a walker picks a path, follows it out and back, and so is at an item again.
        """
        if not paths:
            return np.zeros((0, 1), np.int32)
        # A path that leads to a few items says more about them than one that leads to all.
        reaches = np.column_stack([self.reach(path) for path in paths])
        odds = sparse.csr_array(
            (np.log1p(reaches) / np.sqrt(1 + 10 * reaches / self.n_items)).astype(np.float32)
        )
        here = np.repeat(np.flatnonzero(np.diff(odds.indptr)), per_item)
        span = 2 * max(map(len, paths))
        walks = np.zeros((len(here), 1 + rounds * span), np.int32)
        walks[:, 0] = here
        for start in range(1, walks.shape[1], span):
            choice = draw(odds, here, rng)
            for number, path in enumerate(paths):
                walkers = np.flatnonzero(choice == number)
                nodes = here[walkers]
                for step, name in enumerate((*path, *path[::-1])):
                    nodes = walks[walkers, start + step] = draw(self.edges[name], nodes, rng).clip(
                        0
                    )
                arrived = (nodes > 0) & (nodes < self.n_items)
                here[walkers[arrived]] = nodes[arrived]
        return walks


def draw(weights: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random column of each of these rows, by weight, or -1 for an empty row."""
    if not weights.nnz:
        return np.full(len(rows), -1)
    totals = np.append(0, np.cumsum(weights.data, dtype=np.float64))
    first, last = weights.indptr[rows], weights.indptr[rows + 1]
    place = np.searchsorted(totals, rng.uniform(totals[first], totals[last]), side="right") - 1
    return np.where(last > first, weights.indices[np.minimum(place, last - 1)], -1)
