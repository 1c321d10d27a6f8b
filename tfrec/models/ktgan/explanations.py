"""The attributes that an item shares with the items of a history."""

import numpy as np

from tfrec.data.encoded import EncodedData
from tfrec.data.features import Category

MOST_NAMED = 3


def shared_attributes(data: EncodedData, item: int, others: np.ndarray) -> list[str]:
    """For each other item, the rarest attributes and tags that both have, as "relation: value"."""
    # For each of the item's attributes: how many items have it, its name, and those items.
    found: list[tuple[int, str, np.ndarray]] = []
    features, fields = data.items.features, data.items.fields
    own = features[[item]].indices
    holders = features[:, own].tocsc()
    labels = fields.labels()
    field_of = fields.field_of_column
    for place, column in enumerate(own):
        field = fields.fields[field_of[column]]
        if isinstance(field.feature, Category):
            items = holders.indices[holders.indptr[place] : holders.indptr[place + 1]]
            found.append((len(items), f"{field.name}: {labels[column]}", items))

    graph = data.graph
    edges = np.vstack([graph.triples, graph.triples[:, ::-1]])
    attributes = edges[np.isin(edges[:, 0], graph.links[graph.links[:, 0] == item, 1])]
    edges = edges[np.isin(edges[:, 2], attributes[:, 2])]
    for _, relation, entity in attributes[np.unique(attributes[:, 2], return_index=True)[1]]:
        entities = edges[(edges[:, 1] == relation) & (edges[:, 2] == entity), 0]
        items = graph.links[np.isin(graph.links[:, 1], entities), 0]
        name = f"{graph.relations.ids[relation - 1]}: {graph.entities.ids[entity - 1]}"
        found.append((len(items), name, items))

    names: list[list[str]] = [[] for _ in others]
    for _, name, items in sorted(found, key=lambda attribute: attribute[0]):
        for place in np.flatnonzero(np.isin(others, items)).tolist():
            names[place].append(name)
    return [", ".join(list(dict.fromkeys(shared))[:MOST_NAMED]) for shared in names]
