"""What a client needs to turn DataFrames into an export's requests."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from tfrec.data.features import Category
from tfrec.data.fields import Field
from tfrec.data.ids import Vocabulary
from tfrec.export import context
from tfrec.export.wire import unused_id
from tfrec.ranking.pipeline import Pipeline

Description = dict[str, Any]

# The first exports described less, and had none of the features that these entries are for.
FIRST_EXPORTS: Description = {
    "version": 1,
    "more_columns": {},
    "takes_numbers": {},
    "unknown_user": None,
    "item_name": None,
    "attributes": [],
    "approximation": None,
    "predicts_from": None,
}


def describe(pipeline: Pipeline) -> Description:
    data, fields = pipeline.data, pipeline.context_fields
    vocabularies = {"user": data.users.vocabulary, "item": data.items.vocabulary}
    # A client of the first exports refuses any other key in "columns".
    columns = asdict(data.columns)
    more_columns = {role: columns.pop(role) for role in ("order", "dated")}
    return {
        "version": 2,
        "columns": columns,
        "more_columns": more_columns,
        "id_types": {role: str(x.ids.dtype) for role, x in vocabularies.items()},
        "takes_numbers": {role: _takes_numbers(x) for role, x in vocabularies.items()},
        "unknown_user": unused_id(data.users.vocabulary.ids),
        "item_name": None if data.items.names is None else data.items.names.name,
        "attributes": list(pipeline.attribute_kinds.items()),
        "predicts_from": _predicts_from(pipeline),
        "context": [
            {
                "input": name,
                "column": field.name,
                "kind": type(field.feature).__name__,
                "sep": separator(field),
                "size": len(field.columns),
            }
            for name, field in zip(context.input_names(fields), fields, strict=True)
        ],
    }


def _predicts_from(pipeline: Pipeline) -> float | None:
    """The newest stored time, if the export can't leave out the events after a row's own."""
    scorer = pipeline.scorer
    times = scorer.data.events.columns.get("time")
    return float(times.max()) if scorer.model.predicts_in_the_past and times is not None else None


def separator(field: Field) -> str | None:
    return field.feature.sep if isinstance(field.feature, Category) else None


def _takes_numbers(vocabulary: Vocabulary) -> bool:
    try:
        vocabulary.comparable(pd.Index([1]))
    except TypeError:
        return False
    return True
