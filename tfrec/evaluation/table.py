"""The table that `compare` gives, and how it is printed."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from tfrec.evaluation.evaluate import Evaluation

WITH_REPEATS = " with repeats"
DETAILS = ("low", "high", "p", "verdict")


class Comparison(pd.DataFrame):
    """A DataFrame with a row for each model, which prints as a short report.

    The columns are the metrics and `seconds`, and then for each metric such as `ndcg@10`:

    - `ndcg@10 low` and `ndcg@10 high`: its 95% bootstrap interval.
    - `ndcg@10 p`: the paired test against the best baseline.
    - `ndcg@10 verdict`: whether the model beats that baseline, loses to it or is level with it.

    Attributes:
        evaluations: Each model's `Evaluation`, by name.
        with_repeats: Likewise with repeats allowed, if the table has those columns.
    """

    _metadata = ["evaluations", "with_repeats"]  # noqa: RUF012 (pandas wants a list)
    evaluations: dict[str, Evaluation]
    with_repeats: dict[str, Evaluation]

    @property
    def _constructor(self) -> type["Comparison"]:
        return Comparison

    def by_segment(self) -> pd.DataFrame:
        """Each model's metrics for new, light and heavy users, and for new items."""
        views = [
            pd.concat({name: x.by_segment() for name, x in found.items()}, names=["model"])
            .swaplevel()
            .add_suffix(suffix)
            for suffix, found in (("", self.evaluations), (WITH_REPEATS, self.with_repeats))
            if found
        ]
        table = pd.concat(views, axis=1)
        order = pd.MultiIndex.from_product([table.index.unique("segment"), self.index])
        return table.reindex(order).dropna(how="all")

    def _is_whole(self) -> bool:
        """False once the columns have been changed, after which it prints as any DataFrame does."""
        names = metric_columns(self)
        numbers = self.select_dtypes("number")
        return bool(names) and all(
            name in numbers and all(f"{name} {detail}" in self for detail in DETAILS)
            for name in names
        )

    def __repr__(self) -> str:
        if not self._is_whole():
            return super().__repr__()
        blocks = [_block(self, title, names) for title, names in sections(self).items()]
        note = "In brackets: 95% intervals. Verdicts: a paired test against the best baseline."
        return "\n\n".join([*blocks, note])

    def _repr_html_(self) -> str | None:
        return None if self._is_whole() else pd.DataFrame(self)._repr_html_()


def metric_columns(table: pd.DataFrame) -> list[Any]:
    details = {f"{name} {detail}" for name in table for detail in DETAILS}
    return [name for name in table if name not in details and name != "seconds"]


def sections(table: pd.DataFrame) -> dict[str, list[Any]]:
    """The metric columns under the title of what they measure."""
    names = metric_columns(table)
    lists = "New to the user" if any(map(_has_repeats, names)) else "Lists"
    found: dict[str, list[Any]] = {}
    for name in names:
        title = lists if "@" in str(name) else "Predictions"
        found.setdefault("With repeats" if _has_repeats(name) else title, []).append(name)
    return found


def _has_repeats(name: Hashable) -> bool:
    return str(name).endswith(WITH_REPEATS)


def _block(table: pd.DataFrame, title: str, names: list[Any]) -> str:
    """The first metric has its interval and verdict, and orders the rows."""
    rows, first = table.dropna(subset=names, how="all"), names[0]
    if rows.empty:
        return f"{title}: nothing to measure"
    if _has_repeats(first):
        rows = rows.sort_values(first, ascending=False, kind="stable")
    shown = rows[names].map("{:.4f}".format, na_action="ignore")
    ends = zip(rows[f"{first} low"], rows[f"{first} high"], strict=True)
    intervals = [f" [{low:.4f}, {high:.4f}]" if low <= high else "" for low, high in ends]
    shown[first] = shown[first].fillna("").astype(str) + intervals
    shown.insert(1, "verdict", rows[f"{first} verdict"])
    if "seconds" in rows:
        shown["seconds"] = rows["seconds"].map("{:.1f}".format)
    shown = shown.rename(columns=lambda name: str(name).removesuffix(WITH_REPEATS))
    return f"{title}\n{shown.rename_axis(None).to_string(na_rep='')}"
