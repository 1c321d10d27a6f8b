"""`rest_body`: a verb's call as the JSON that TF Serving's REST API takes."""

from typing import Any

import numpy as np

from tfrec.export.calls import Calls
from tfrec.export.description import describe
from tfrec.export.exported import ExportedModel
from tfrec.export.wire import MISSING
from tfrec.models.base import Recommender

VERBS = ("recommend", "similar_items", "predict", "explain")


def rest_body(
    model: Recommender | ExportedModel, verb: str, *arguments: Any, **options: Any
) -> dict[str, Any]:
    """The body to post to `/v1/models/<name>:predict`, as plain values for `json.dumps`.

    Args:
        model: A model, a `Client`, or what `tfrec.export.load` gave.
        verb: "recommend", "similar_items", "predict" or "explain".
        *arguments: The verb's arguments, as `Client` takes them.
        **options: Its keyword arguments.

    Examples:
        >>> rest_body(model, "recommend", [1, 2], k=3, where={"in_stock": True})
    """
    if verb not in VERBS:
        raise ValueError(f"verb must be one of {list(VERBS)}. Received: {verb!r}")
    calls = model.calls if isinstance(model, ExportedModel) else Calls(describe(model.pipeline()))
    call = getattr(calls, verb)(*arguments, **options)
    missing = MISSING if calls.description["version"] > 1 else np.nan
    request = call.request(np.arange(len(call.asked)))
    columns = [_plain(values, missing) for values in request.values()]
    rows = [dict(zip(request, row, strict=True)) for row in zip(*columns, strict=True)]
    return {"signature_name": call.signature, "instances": rows}


def _plain(values: np.ndarray, missing: float) -> list:
    if values.dtype == object:
        return np.frompyfunc(bytes.decode, 1, 1)(values).tolist()
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), missing, values.astype(np.float64)).tolist()
    return values.tolist()
