"""Pictures of models and their results. Each function returns a Matplotlib figure."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import stats

from tfrec.data.dataset import Dataset
from tfrec.evaluation import Evaluation
from tfrec.evaluation.metrics import calibration_bins
from tfrec.evaluation.significance import LEVEL
from tfrec.evaluation.table import WITH_REPEATS, sections
from tfrec.models import AFM, DUMN, Recommender

__all__ = [
    "attention",
    "calibration",
    "comparison",
    "contributions",
    "memory_use",
    "metric_at_k",
    "training_curves",
]

BLUE, ORANGE, GREY = "#2a6fb0", "#d9772b", "#8a8a8a"
LIGHT_BLUE, LIGHT_GREY = "#b5cfe8", "#d0d0d0"
# By the first word of a verdict of `compare`: its label and its colour.
VERDICTS = {
    "best": ("the best baseline", GREY),
    "beats": ("beats it", BLUE),
    "level": ("level with it", LIGHT_BLUE),
    "loses": ("loses to it", ORANGE),
}
SIDES = (("training", BLUE, ":"), ("validation", ORANGE, "-"))
# Validation measures these terms otherwise than training does, so they get axes of their own.
VALIDATION_TITLES = {
    "val_loss": "validation loss",
    "val_choice": "mean log rank",
    "val_rating": "error of ratings",
}


def _mosaic(layout: list, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    figure, panels = pyplot.subplot_mosaic(
        layout, figsize=(width, height), layout="constrained", empty_sentinel=None, **options
    )
    pyplot.close(figure)  # a notebook then shows the returned figure once
    for panel in panels.values():
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _panels(
    count: int = 1, width: float = 6.0, height: float = 3.6, **options: Any
) -> tuple[Figure, Any]:
    figure, panels = _mosaic([list(range(count))], width, height, **options)
    return figure, list(panels.values())


def _plain(text: Any) -> str:
    """Users' text, shortened, and never read as TeX."""
    text = " ".join(str(text).split())
    return (text if len(text) <= 40 else text[:39] + "…").replace("$", r"\$")


def _bars(
    panel: Any, labels: Sequence[Any], values: Any, colours: Any, layout: str, errors: Any = None
) -> None:
    bars = panel.barh(np.arange(len(labels)), values, color=colours, xerr=errors)
    panel.set_yticks(np.arange(len(labels)), map(_plain, labels))
    panel.bar_label(bars, fmt=layout, padding=3, fontsize=9)
    panel.margins(x=0.18)
    panel.yaxis.set_inverted(True)


def _item_label(model: Recommender, item: Any) -> str:
    """The item's name, or "item" and its id."""
    items = model.data.items
    name = None if items.names is None else items.names.iloc[items.vocabulary.encode(item)[0]]
    return f"item {item}" if pd.isna(name) else str(name)


def _user_label(model: Recommender, user: Any) -> str:
    if isinstance(user, pd.DataFrame):
        user = user[model.data.columns.user].iloc[0]
    return "a visitor" if user is None else f"user {_plain(user)}"


def _part_label(part: str, value: Any) -> str:
    if pd.isna(value):
        return part
    return f"{part}: {value:.10g}" if isinstance(value, float) else f"{part}: {value}"


def attention(model: AFM, user: Any, history: Any = None) -> Figure:
    """A user's attention over an item's id and its fields."""
    shares = model.attention([user], history).iloc[0].sort_values(ascending=False)
    figure, (panel,) = _panels(height=1.3 + 0.35 * len(shares))
    _bars(panel, list(shares.index), shares, BLUE, "{:.0%}")
    panel.axvline(1 / len(shares), color=GREY, linestyle=":")
    panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.set(
        title=f"What {_user_label(model, user)} pays attention to",
        xlabel="Share of attention (dotted: equal shares)",
    )
    return figure


def contributions(
    model: Recommender, user: Any, item: Any, history: Any = None, top: int = 10, at: Any = None
) -> Figure:
    """The parts of one score. Those beyond the `top` largest are added up in one bar."""
    parts = model.explain(user, item, history, at)
    if (names := model.data.items.names) is not None:
        parts["value"] = parts[names.name].astype(object).combine_first(parts["value"])
    shown = parts.loc[parts["contribution"].abs().nlargest(top).index].sort_index()
    labels = list(map(_part_label, shown["part"], shown["value"]))
    values = list(shown["contribution"])
    if len(parts) > top:
        labels.append(f"{len(parts) - top} others")
        values.append(parts["contribution"].sum() - sum(values))
    figure, (panel,) = _panels(width=7.5, height=1.3 + 0.32 * len(labels))
    _bars(panel, labels, values, [BLUE if value >= 0 else ORANGE for value in values], "{:+.2g}")
    panel.axvline(0, color="black", linewidth=0.8)
    panel.xaxis.set_major_locator(MaxNLocator(5))
    panel.set(
        title=f"Why {_plain(_item_label(model, item))} for {_user_label(model, user)}",
        xlabel=f"Contribution (total {sum(values):.3g})",
    )
    return figure


def training_curves(history: Any) -> Figure:
    """Each quantity that `fit` logged, by epoch, with training above and validation below.

    A quantity that both measure alike, such as a metric of `compile`, has both curves on one axis.

    Args:
        history: What `fit` returned, or several of those by name.
    """
    logs = getattr(history, "history", history)
    several = all(hasattr(x, "history") or isinstance(x, Mapping) for x in logs.values())
    runs = {n: getattr(x, "history", x) for n, x in logs.items()} if several else {"": logs}
    keys = sorted({key for run in runs.values() for key in run}, key=_curve_order)
    if not keys:
        raise ValueError("The history has no epochs to draw.")
    titles = {key: VALIDATION_TITLES.get(key, key.removeprefix("val_")) for key in keys}
    above, below = (
        [titles[key] for key in keys if key.startswith("val_") == side] for side in (False, True)
    )
    shared = [title for title in above if title in below]
    apart = zip_longest(*([x for x in side if x not in shared] for side in (above, below)))
    columns = [*apart, *zip(shared, shared, strict=True)]
    layout = [list(row) for row in zip(*columns, strict=True) if any(row)]
    figure, panels = _mosaic(layout, max(4.5, 2.7 * len(columns)), 1.0 + 2.0 * len(layout))
    lines = {}
    for number, (name, run) in enumerate(runs.items()):
        for key, values in run.items():
            side, colour, style = SIDES[key.startswith("val_")]
            look = {"color": f"C{number}", "linestyle": style} if several else {"color": colour}
            label = f"{_plain(name)}, {side}" if several else side
            epochs, marker = np.arange(len(values)) + 1, "." if len(values) < 15 else ""
            (lines[label],) = panels[titles[key]].plot(epochs, values, marker=marker, **look)
    for title, panel in panels.items():
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.set(title=title.replace("_", " "), xlabel="Epoch")
    if len(lines) > 1:
        ncols = max(2, len(columns))
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=ncols, frameon=False)
    return figure


def _curve_order(key: str) -> tuple[bool, bool, str]:
    """The loss comes first, and each term lies above its counterpart in validation."""
    term = key.removeprefix("val_")
    return term != "loss", f"val_{term}" not in VALIDATION_TITLES, term


def metric_at_k(
    models: Recommender | Mapping[str, Recommender],
    test: Dataset,
    metric: str = "recall",
    ks: Sequence[int] = (1, 2, 5, 10, 20, 50, 100),
    **options: Any,
) -> Figure:
    """A list metric and its 95% interval against k, for one model or several by name.

    The options are those of `tfrec.evaluate`.
    """
    figure, (panel,) = _panels()
    named = models if isinstance(models, Mapping) else {type(models).__name__: models}
    for name, model in named.items():
        found = Evaluation(model, test, [f"{metric}@{k}" for k in ks], **options).intervals()
        (line,) = panel.plot(ks, found["value"].to_numpy(), marker="o", label=_plain(name))
        panel.fill_between(ks, found["low"], found["high"], facecolor=line.get_color(), alpha=0.2)
    panel.set(xscale="log", xlabel="k", ylabel=f"{metric}@k, with its 95% interval", ylim=0)
    panel.set_xticks(ks, map(str, ks))
    panel.minorticks_off()
    panel.legend(frameon=False)
    return figure


def comparison(table: pd.DataFrame) -> Figure:
    """The table of `tfrec.compare`: a panel for each metric, with intervals and verdicts."""
    groups = sections(table)
    titles = {
        name: f"{str(name).removesuffix(WITH_REPEATS)}\n{title.lower()}"
        if "With repeats" in groups and title != "Predictions"
        else str(name)
        for title, names in groups.items()
        for name in names
    }
    titles |= {"seconds": "seconds to train"} if "seconds" in table else {}
    size = {"width": max(7.0, 1 + 2.4 * len(titles)), "height": 1.6 + 0.4 * len(table)}
    figure, panels = _panels(len(titles), **size, sharey=True)
    legend = {}
    for panel, (name, title) in zip(panels, titles.items(), strict=True):
        details = table.reindex(columns=[f"{name} {x}" for x in ("low", "high", "verdict")])
        low, high, verdicts = (details[column] for column in details)
        colours = []
        for verdict in verdicts:
            label, colour = VERDICTS.get(str(verdict).split()[0], ("", LIGHT_GREY))
            colours.append(colour)
            legend[label] = colour
        errors = None
        if low.notna().any():
            errors = np.nan_to_num([table[name] - low, high - table[name]]).clip(0)
        _bars(panel, list(table.index), table[name], colours, "{:.3g}", errors)
        panel.margins(x=0.35)
        panel.set(title=title, xticks=[])
        panel.spines["bottom"].set_visible(False)
    if keys := [Patch(color=c, label=label) for label, c in VERDICTS.values() if label in legend]:
        figure.legend(
            handles=keys,
            loc="outside lower center",
            ncols=len(keys),
            frameon=False,
            title="Lines are 95% intervals. Colours are a paired test.",
        )
    return figure


def calibration(model: Recommender, test: Dataset, bins: int = 10) -> Figure:
    """Observed against predicted click rates, in bins of equal size, with 95% intervals.

    The intervals are Wilson's, which take the impressions to be independent.
    """
    if model.predicts != "click":
        raise ValueError("Calibration needs a model that predicts clicks.")
    points = calibration_bins(model.data.encode(test).signals()["click"], model.predict(test), bins)
    figure, (panel,) = _panels(width=4.2, height=4.0)
    low, high = np.transpose(
        [
            stats.binomtest(round(x.observed * x.rows), x.rows).proportion_ci(LEVEL, "wilson")
            for x in points.itertuples()
        ]
    )
    limit = 1.05 * max(points["predicted"].max(), high.max())
    panel.plot([0, limit], [0, limit], color=GREY, linestyle=":", label="perfect")
    panel.plot(
        points["predicted"], points["observed"], color=BLUE, marker=".", label=type(model).__name__
    )
    panel.vlines(points["predicted"], low, high, color=BLUE)
    panel.set(
        xlabel="Predicted click rate",
        ylabel="Observed click rate, with its 95% interval",
        title="Calibration",
        aspect="equal",
    )
    panel.legend(frameon=False)
    return figure


def memory_use(model: DUMN, users: Any = None) -> Figure:
    """How evenly DUMN's memory uses its slots, for each kind of feedback."""
    use = model.memory_use(users)
    figure, panels = _panels(use.shape[1], width=0.6 + 2.6 * use.shape[1], height=2.8, sharey=True)
    for panel, kind in zip(panels, use, strict=True):
        shares = np.sort(use[kind])[::-1]
        panel.bar(np.arange(len(shares)) + 1, shares, width=1.0, color=BLUE)
        in_use = np.exp(-np.sum(shares * np.log(shares + 1e-12)))
        panel.set(title=f"{kind}: about {in_use:.0f} in use", xlabel="Slots, most used first")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel("Share of use")
    return figure
