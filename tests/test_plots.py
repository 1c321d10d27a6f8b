import io

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.support import SHOP, fit, fitted, splits


def panels(figure):
    figure.savefig(io.BytesIO())  # drawing is what fails on a bad label
    return figure.axes


def widths(panel):
    return [bar.get_width() for bar in panel.patches]


def test_attention_and_contributions_show_the_models_numbers():
    model = fitted("AFM")
    np.testing.assert_allclose(
        widths(panels(tfrec.plots.attention(model, 1))[0]),
        sorted(model.attention(1).iloc[0], reverse=True),
    )
    bars = widths(panels(tfrec.plots.contributions(fitted("CDL"), 1, 5, top=4))[0])
    assert len(bars) == 5 and sum(bars) == pytest.approx(
        fitted("CDL").explain(1, 5)["contribution"].sum()
    )


def test_curves_show_the_history_and_the_metrics():
    history, test = fitted("AFM").history, splits("AFM")[1]
    assert (
        list(panels(tfrec.plots.training_curves(history))[0].lines[0].get_ydata())
        == history.history["loss"]
    )
    line = panels(tfrec.plots.metric_at_k(fitted("AFM"), test, ks=(3, 9)))[0].lines[0]
    assert list(line.get_ydata()) == list(
        tfrec.evaluate(fitted("AFM"), test, ["recall@3", "recall@9"]).values()
    )


def test_items_are_shown_under_their_names():
    model, names = fit("CDL", SHOP.purchase_data(), epochs=1), SHOP.products["name"]
    (panel,) = panels(tfrec.plots.contributions(model, 1, 5, top=100))
    bought = names[SHOP.purchases.query("user == 1")["item"] - 1]
    assert names[4] in panel.get_title()
    assert {f"history: {name}" for name in bought} <= {
        x.get_text() for x in panel.get_yticklabels()
    }


def test_an_items_own_part_and_a_visitor_are_named():
    model, name = fit("AFM", SHOP.purchase_data(), epochs=1), SHOP.products["name"][4]
    (panel,) = panels(tfrec.plots.contributions(model, None, 5, history=[7]))
    assert panel.get_title() == f"Why {name} for a visitor"
    assert f"item: {name}" in {x.get_text() for x in panel.get_yticklabels()}
    (panel,) = panels(tfrec.plots.contributions(model, pd.DataFrame({"user": [3]}), 5))
    assert panel.get_title() == f"Why {name} for user 3"


def test_curves_share_an_axis_only_if_they_measure_the_same_quantity():
    first = {"loss": [3, 2], "val_loss": [4, 3], "val_ndcg@10": [0, 1], "mae": [9], "val_mae": [8]}
    drawn = {
        panel.get_title(): [list(line.get_ydata()) for line in panel.lines]
        for panel in panels(tfrec.plots.training_curves({"a": first, "b": {"loss": [1]}}))
    }
    assert drawn == {
        "loss": [[3, 2], [1]],
        "validation loss": [[4, 3]],
        "ndcg@10": [[0, 1]],
        "mae": [[9], [8]],
    }


def test_a_comparison_shows_intervals_and_both_kinds_of_target():
    table = tfrec.compare(*SHOP.purchase_data().split_by_time(0.2), "ndcg@10", {})
    new, repeats, _ = panels(tfrec.plots.comparison(table))
    assert "new to the user" in new.get_title() and "with repeats" in repeats.get_title()
    ends = np.array(repeats.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table[[f"ndcg@10 with repeats {x}" for x in ("low", "high")]])


def test_a_comparison_keeps_text_as_text():
    table = pd.DataFrame(
        {"ndcg@10": [0.3, 0.1], "rmse": [np.nan, 1.0]}, ["$5 \\off$", "Popularity"]
    )
    assert widths(panels(tfrec.plots.comparison(table))[0]) == [0.3, 0.1]


def test_calibration_and_memory_use():
    model, test = fitted("DUMN"), splits("DUMN")[1]
    (panel,) = panels(tfrec.plots.calibration(model, test))
    observed = panel.lines[1].get_ydata()
    low, high = np.array(panel.collections[0].get_segments())[:, :, 1].T
    deviations = np.sqrt(observed * (1 - observed) / (len(test) / 10))
    np.testing.assert_allclose(high - low, 2 * 1.96 * deviations, rtol=0.05)
    assert np.mean(observed) == pytest.approx(test.interactions["click"].mean(), abs=1e-3)
    assert [
        sum(bar.get_height() for bar in panel.patches)
        for panel in panels(tfrec.plots.memory_use(model))
    ] == pytest.approx([1] * 4, abs=1e-4)
