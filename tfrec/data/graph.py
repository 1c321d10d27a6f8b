"""A knowledge graph of triples, and its link to items."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfrec.data.columns import get_column
from tfrec.data.ids import Vocabulary, clean_ids

PARTS = ("head", "relation", "tail")


def _as_text(frame: pd.DataFrame, name: str, table: str) -> pd.Series:
    return pd.Series(clean_ids(get_column(frame, name, table)).astype("str"), name=name)


@dataclass(frozen=True)
class Graph:
    """Triples by index. `links` holds (item, entity) pairs."""

    entities: Vocabulary
    relations: Vocabulary
    triples: np.ndarray
    links: np.ndarray

    @classmethod
    def empty(cls) -> "Graph":
        entities = Vocabulary("entity", pd.Index([]))
        relations = Vocabulary("relation", pd.Index([]))
        return cls(entities, relations, np.zeros((0, 3), np.int32), np.zeros((0, 2), np.int32))

    def grow(
        self, triples: pd.DataFrame | None, links: pd.DataFrame | None, items: Vocabulary
    ) -> "Graph":
        """Adds triples and links. With no links, an entity that is an item's id is that item."""
        entities, relations, encoded = self.entities, self.relations, self.triples
        if triples is not None:
            head, relation, tail = (_as_text(triples, part, "graph") for part in PARTS)
            entities = entities.grow(head).grow(tail)
            relations = relations.grow(relation)
            added = [entities.encode(head), relations.encode(relation), entities.encode(tail)]
            encoded = np.unique(np.vstack([encoded, np.column_stack(added)]), axis=0)
        if links is not None:
            linked = items.encode(links[items.name])
            names = _as_text(links, "entity", "links")
        elif triples is not None and not self._has_own_names(items):
            linked = np.arange(1, len(items))
            names = pd.Series(items.ids.astype("str"))
        else:
            return Graph(entities, relations, encoded, self.links)
        pairs = np.column_stack([linked, entities.encode(names)])
        pairs = np.vstack([self.links[~np.isin(self.links[:, 0], linked)], pairs[pairs[:, 1] > 0]])
        if len(encoded) and not len(pairs):
            raise ValueError(
                "No item is linked to the graph. Use item ids as heads or tails, or pass links=, "
                f"a DataFrame with the columns {items.name!r} and 'entity'."
            )
        return Graph(entities, relations, encoded, np.unique(pairs, axis=0).astype(np.int32))

    def _has_own_names(self, items: Vocabulary) -> bool:
        """Whether earlier links gave items entities of other names than their ids."""
        ids = items.decode(self.links[:, 0]).astype("str")
        return bool(len(ids)) and not ids.equals(self.entities.decode(self.links[:, 1]))
