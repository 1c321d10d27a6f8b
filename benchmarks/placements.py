"""What rules and reasons cost, and how good "bought together" and campaigns are."""

import tempfile
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import sparse

import tfrec
from benchmarks import tasks
from benchmarks.harness import main, report
from benchmarks.timing import timed
from tfrec.models import AFM, CDL

N_USERS, N_ITEMS, DIM, PER_USER = 1_024, 100_000, 64, 50
RULES = {
    "where": {"where": {"in_stock": True, "price": {"max": 50}}},
    "at_most": {"at_most": {"brand": 2}},
    "boost": {"boost": {"brand": {1: 2.0}}},
}
RULES["all three"] = {name: rule for rules in RULES.values() for name, rule in rules.items()}


@cache
def large_shop():
    """A model whose scores are not logits, which are the slower to boost."""
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"user": np.repeat(np.arange(N_USERS), PER_USER)})
    events["item"] = rng.integers(0, N_ITEMS, len(events))
    sizes = {"kind": 5_000, "brand": 200, "department": 4, "price": 100}
    items = pd.DataFrame({name: rng.integers(0, size, N_ITEMS) for name, size in sizes.items()})
    items = items.assign(item=range(N_ITEMS), in_stock=rng.random(N_ITEMS) < 0.8)
    data = tfrec.Dataset(
        events,
        items=items,
        item_features={"kind": tfrec.Category()},
        item_attributes=["brand", "department", "price", "in_stock"],
    )
    model = CDL(data, dim=DIM)
    model.fit(epochs=1, verbose=0)
    return model


def compare_times(label: str, call, cases: dict, repeats: int) -> None:
    """Reports each case's time as a multiple of the plain call's, with which it takes turns."""
    cases = {"plain": {}} | cases
    rounds = [{name: timed(call, **x) for name, x in cases.items()} for _ in range(repeats + 1)]
    medians = pd.DataFrame(rounds[1:]).median()
    ratios = (medians.drop("plain") / medians["plain"]).map("{:.2f}x".format)
    report(label, {"plain ms": 1000 * medians["plain"]} | ratios.to_dict())


def one_request():
    model = large_shop()
    cases = RULES | {"unfillable at_most": {"at_most": {"department": 1}}}
    compare_times(
        "One user, Python", partial(model.recommend, 1), cases | {"reasons": {"reasons": True}}, 100
    )
    with tempfile.TemporaryDirectory() as folder:
        served = tfrec.export.load(tfrec.export.saved_model(model, folder))
        compare_times("One user, SavedModel", partial(served.recommend, 1), cases, 100)


def everyone():
    own = pd.DataFrame({"user": range(N_USERS), "department": np.arange(N_USERS) % 4})
    cases = RULES | {"where by user": {"where": own}, "reasons": {"reasons": True}}
    compare_times(f"{N_USERS:,} users", large_shop().recommend, cases, 3)


@cache
def retail_model(task_back: int):
    model = AFM(tasks.period("Online Retail", task_back).train)
    model.fit(verbose=0)
    return model


def retail_reasons():
    compare_times(
        "Online Retail, AFM", retail_model(1).recommend, {"reasons": {"reasons": True}}, 3
    )


def order_lines(data: tfrec.Dataset) -> pd.DataFrame:
    names, rows = data.columns, data.interactions
    orders = rows.groupby([names.user, names.time]).ngroup()
    return pd.DataFrame({"user": rows[names.user], "order": orders, "item": rows[names.item]})


def co_occurrence(lines: pd.DataFrame, within: str) -> pd.DataFrame:
    """Each item's ten commonest companions in an order, or among a user's purchases."""
    groups, items = (pd.Categorical(lines[name]) for name in (within, "item"))
    held = sparse.csr_array((np.ones(len(lines)), (groups.codes, items.codes))).sign()
    counts = (held.T @ held).toarray()
    np.fill_diagonal(counts, 0)
    best = np.argsort(-counts, 1, kind="stable")[:, :10]
    ids = items.categories
    return pd.DataFrame({"item": ids.repeat(10), "similar": ids.take(best.ravel())})


def basket_recall(lists: pd.DataFrame, lines: pd.DataFrame) -> float:
    """Given one item of an order, the share of the rest (or of ten) that its list has.

    It is the mean over an order's items, and then over the orders of two items or more.
    """
    lines = lines.assign(others=lines.groupby("order")["item"].transform("size") - 1)
    lines = lines[lines["others"] > 0]
    in_order = lines[["order", "item"]].rename(columns={"item": "similar"})
    others = lines.merge(lists, on="item").merge(in_order, on=["order", "similar"])["others"]
    return (1 / (others.clip(upper=10) * (others + 1))).sum() / lines["order"].nunique()


def bought_together():
    results: dict[str, list] = {}
    for back in range(1, tasks.TEST_PERIODS + 1):
        task, model = tasks.period("Online Retail", back), retail_model(back)
        train, items = order_lines(task.train), model.data.items.vocabulary.ids
        for label, lists in {
            "bought_together": model.bought_together(items),
            "Co-occurrence in orders": co_occurrence(train, "order"),
            "Co-occurrence in customers": co_occurrence(train, "user"),
            "AFM, similar_items": model.similar_items(items),
        }.items():
            pairs = lists.iloc[:, :2].set_axis(["item", "similar"], axis=1)
            results.setdefault(label, []).append(
                {"recall@10": basket_recall(pairs, order_lines(task.test))}
            )
    for label, rows in results.items():
        report(label, rows)


def campaigns():
    """The share of each item's 50 users who buy it for the first time in the next period."""
    results: dict[str, list] = {}
    for back in range(1, tasks.TEST_PERIODS + 1):
        task, model = tasks.period("Online Retail", back), retail_model(back)
        train, test = (
            order_lines(x)[["user", "item"]].drop_duplicates() for x in (task.train, task.test)
        )
        items = model.data.items.vocabulary.ids
        active = pd.MultiIndex.from_product([items, train["user"].value_counts().index[:500]])
        active = active[~active.isin(pd.MultiIndex.from_frame(train[["item", "user"]]))]
        for label, lists in {
            "AFM, recommend_users": model.recommend_users(items, 50).iloc[:, :2],
            "The most active customers": active.to_frame(index=False).groupby(0).head(50),
        }.items():
            hits = lists.set_axis(["item", "user"], axis=1).merge(test)
            results.setdefault(label, []).append({"precision@50": len(hits) / len(lists)})
    for label, rows in results.items():
        report(label, rows)


if __name__ == "__main__":
    main(one_request, everyone, retail_reasons, bought_together, campaigns)
