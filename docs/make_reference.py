"""Writes docs/reference.md from the docstrings: `make reference`."""

import inspect
from pathlib import Path

import tfrec
from tfrec.export.exported import ExportedModel

VERBS = (
    "fit",
    "predict",
    "recommend",
    "recommend_users",
    "similar_items",
    "bought_together",
    "explain",
    "reason",
    "user_vectors",
    "item_vectors",
    "extend",
    "forget",
)
METHODS = {
    "Dataset": ("split", "split_random", "split_by_time", "split_per_user", "folds"),
    "Recommender": (
        *VERBS,
        "compile",
        "evaluate",
        "to_tf_dataset",
        "item_inputs",
        "user_inputs",
        "save",
        "export",
        "weights_changed",
    ),
    "AFM": ("attention",),
    "DUMN": ("predict", "memory_use"),
    "KTGAN": ("knowledge_vectors",),
    "Client": [
        name for name, x in vars(ExportedModel).items() if inspect.isfunction(x) and name[0] != "_"
    ],
    "Shop": ("log", "rating_data", "text_data", "click_data", "graph_data"),
}


def entry(level: int, name: str, thing) -> str:
    given = inspect.signature(
        thing.__init__ if inspect.isclass(thing) else thing
    ).parameters.values()
    plain = inspect.Signature([x.replace(annotation=x.empty) for x in given if x.name != "self"])
    return f"{'#' * level} {name}\n\n```text\n{name}{plain}\n\n{inspect.getdoc(thing)}\n```\n"


def reference() -> str:
    parts = ["# API reference\n\nWritten from the docstrings by `make reference`.\n"]
    for module in (tfrec, tfrec.models, tfrec.layers, tfrec.export, tfrec.plots, tfrec.datasets):
        parts.append(f"## {module.__name__}\n")
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                parts.append(entry(3, name, thing))
                parts += [entry(4, f"{name}.{x}", getattr(thing, x)) for x in METHODS.get(name, ())]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
