"""The sizes that a model needs to build its layers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TableSchema:
    """A table's rows (the unknown one included), feature values, and `{field: kind}` pairs."""

    rows: int
    width: int
    names: list[str]
    kinds: list[str]

    def named(self, kind: str) -> list[str]:
        """The names of the features of one kind."""
        return [name for name, own in zip(self.names, self.kinds, strict=True) if own == kind]


@dataclass(frozen=True)
class Schema:
    """What goes in a model's config. The ids and events themselves are saved as assets."""

    users: TableSchema
    items: TableSchema
    context: TableSchema
    roles: list[str]
    graph_entities: int

    @classmethod
    def from_dict(cls, config: dict) -> "Schema":
        tables: dict = {name: TableSchema(**config[name]) for name in ("users", "items", "context")}
        return cls(**(config | tables))
