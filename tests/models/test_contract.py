"""What every model keeps. A model that is added to `tfrec.models` must get a case here."""

import copy
import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.support import (
    CASES,
    SHOP,
    all_scores,
    assert_same_lists,
    build,
    fit,
    fitted,
    like,
    run_python,
    splits,
)
from tfrec import models

NAMES = [name for name in models.__all__ if name != "Recommender"]
PERSONAL = [name for name in NAMES if CASES[name].personal]
every_model = pytest.mark.parametrize("name", NAMES)
every_personal_model = pytest.mark.parametrize("name", PERSONAL)
STEPPED = [name for name in models.MODELS if not models.MODELS[name].is_baseline]
USERS = [1, 2, 3, 4, 5]
NEW_USER = 10**6


def events_of(name, user, as_user=NEW_USER):
    rows = splits(name)[0].interactions
    return rows[rows["user"] == user].assign(user=as_user)


def quality(model, test):
    """The lift over chance of lists, or of the order of clicks."""
    if model.predicts == "click":
        return tfrec.evaluate(model, test, ["auc"])["auc"] - 0.5
    return tfrec.evaluate(model, test, ["recall@10"])["recall@10"] - 10 / 140


@every_model
def test_is_a_functional_model(name):
    model = fitted(name)
    assert isinstance(model, keras.Model)
    assert model.inputs and model.outputs
    assert f"{len(splits(name)[0]):,} events, fitted" in repr(model)


@every_personal_model
def test_beats_popularity_on_planted_data(name):
    train, test = splits(name)
    assert quality(fitted(name), test) > quality(models.Popularity(train), test) + 0.08


@every_model
def test_scores_about_chance_on_shuffled_labels(name):
    data, rng = getattr(SHOP, CASES[name].data)(), np.random.default_rng(0)
    rows = data.interactions.assign(item=rng.choice(SHOP.items["item"], len(data)))
    if "click" in rows:
        labels = ["click", "like", "dislike"]
        rows[labels] = rows[labels].to_numpy()[rng.permutation(len(rows))]
    else:
        rows = rows.drop_duplicates(["user", "item"])
    train, test = like(data, rows).split_by_time(0.2)
    assert abs(quality(fit(name, train, epochs=min(10, CASES[name].epochs)), test)) < 0.04


RELOAD = """
import json, sys, keras, tfrec
from pathlib import Path
found = {}
for path in Path(sys.argv[1]).glob("*.keras"):
    model = keras.saving.load_model(path)
    lists = model.recommend([1, 2, 3, 4, 5]).to_dict("list")
    model.fit(epochs=1, verbose=0)
    model.save(path)
    found[path.stem] = lists, model.recommend([1, 2, 3, 4, 5])["score"].tolist()
print(json.dumps(found))
"""


def test_reloads_in_a_new_process_and_trains_on(tmp_path):
    for name in NAMES:
        fitted(name).save(tmp_path / f"{name}.keras")
    found = json.loads(run_python(RELOAD, tmp_path))
    for name in NAMES:
        lists, later_scores = found[name]
        assert_same_lists(pd.DataFrame(lists), fitted(name).recommend(USERS), atol=1e-6)
        assert (later_scores != lists["score"]) == CASES[name].personal
        np.testing.assert_allclose(
            tfrec.load(tmp_path / f"{name}.keras").recommend(USERS)["score"],
            later_scores,
            atol=1e-6,
        )


@every_model
def test_arguments_survive_saving_and_nothing_is_pickled(name, tmp_path):
    train, _ = splits(name)[0].split_random(0.9)
    model = fit(name, train, epochs=1, **CASES[name].other_options)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.arguments == model.arguments
    assert CASES[name].other_options.items() <= loaded.arguments.items()
    assert_same_lists(loaded.recommend(USERS), model.recommend(USERS), atol=1e-6)
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        for member in archive.namelist():
            assert member.endswith((".json", ".h5", ".npz"))
            if member.endswith(".npz"):
                assert all(
                    x.dtype != object
                    for x in np.load(archive.open(member), allow_pickle=False).values()
                )


@every_model
def test_ids_keep_their_value_and_type(name, tmp_path):
    train, _ = splits(name)[0].split_random(0.8)
    odd_users = dict(zip(USERS, ["007", "7", "用户", "two\nlines", "NA"], strict=True))
    users = {user: odd_users.get(user, f"u{user}") for user in SHOP.users["user"]}
    items = {item: (2**53 if item % 2 else 2**24) + item for item in SHOP.items["item"]}
    rows = train.interactions.assign(
        user=lambda x: x["user"].map(users).astype("category"),
        item=lambda x: x["item"].map(items).astype("Int64"),
    )
    tables = {
        "items": SHOP.items.assign(item=list(items.values())),
        "users": SHOP.users.assign(user=list(users.values())),
        "graph": None,
    }
    fit(name, like(train, rows, **tables), epochs=1).save(tmp_path / "model.keras")
    model = tfrec.load(tmp_path / "model.keras")

    lists = model.recommend(list(odd_users.values()), k=1000)
    assert lists["user"].unique().tolist() == list(odd_users.values())
    assert lists["item"].dtype == np.int64
    seen = rows[rows["click"] == 1] if "click" in rows else rows
    for user, listed in lists.groupby("user")["item"]:
        assert set(listed) == set(items.values()) - set(seen["item"][seen["user"] == user])
    with pytest.raises(TypeError, match="'user' are strings"):
        model.recommend([7])
    with pytest.raises(TypeError, match="'item' are integers"):
        model.predict(pd.DataFrame({"user": ["7"], "item": [str(2**53 + 1)]}))
    with pytest.raises(ValueError, match="'user' has a missing id"):
        model.recommend(["7", None])


@every_model
def test_an_unknown_user_gets_popular_items(name):
    listed = fitted(name).recommend([NEW_USER], k=20)["item"]
    appeal = SHOP.items.set_index("item")["appeal"]
    assert listed.is_unique and len(listed) == 20
    assert appeal[listed].mean() > appeal.mean() + 0.3


@pytest.mark.parametrize("name", [name for name in NAMES if CASES[name].reads_features])
def test_an_item_known_only_by_its_features_goes_to_those_who_want_it(name):
    train, _ = splits(name)
    cold = SHOP.items["item"].iloc[::8].to_numpy()
    model = fit(name, like(train, train.interactions[~train.interactions["item"].isin(cold)]))
    scores = (
        all_scores(model, SHOP.users["user"], candidates=cold).rank(axis=1, pct=True).to_numpy()
    )
    assert scores[SHOP.matches[:, cold - 1]].mean() > 0.6


@every_model
@pytest.mark.parametrize("seed", range(6))
def test_filters_equal_a_plain_filter_and_sort(name, seed):
    model, rng, catalogue = fitted(name), np.random.default_rng(seed), SHOP.items["item"].to_numpy()
    users, k, exclude_seen = [*USERS, NEW_USER], [1, 5, 500][seed % 3], seed != 4

    def some(kind, size):
        pairs = pd.DataFrame(
            {"user": rng.choice(users[1:], 4 * size), "item": rng.choice(catalogue, 4 * size)}
        )
        return [None, list(pairs["item"][:size]), pairs][kind]

    def listed(given, user):
        return given["item"][given["user"] == user] if isinstance(given, pd.DataFrame) else given

    candidates, exclude = some(seed % 3, 40), some(seed // 2, 30)
    rows, scores, expected = splits(name)[0].interactions, all_scores(model, users), []
    seen = rows[rows["click"] == 1] if "click" in rows else rows
    for user in users:
        eligible = set(catalogue if candidates is None else listed(candidates, user))
        eligible -= set([] if exclude is None else listed(exclude, user)) | set(
            listed(seen, user) if exclude_seen else []
        )
        expected.append((eligible, np.sort(scores.loc[user, list(eligible)])[::-1][:k]))
    found = model.recommend(users, k, exclude_seen, candidates, exclude)
    for user, (eligible, best) in zip(users, expected, strict=True):
        own = found[found["user"] == user]
        assert set(own["item"]) <= eligible and own["item"].is_unique
        assert own["rank"].tolist() == list(range(1, len(best) + 1))
        np.testing.assert_allclose(own["score"], best, atol=1e-4)
        np.testing.assert_allclose(own["score"], scores.loc[user, own["item"]], atol=1e-4)


@every_model
def test_nothing_eligible_gives_an_empty_frame(name):
    for found in (fitted(name).recommend(USERS, candidates=[]), fitted(name).recommend([])):
        assert found.empty and list(found.columns) == ["user", "item", "score", "rank"]


@every_model
def test_no_test_row_changes_a_weight_and_a_seed_gives_one_result(name):
    data = like(splits(name)[0], splits(name)[0].interactions.iloc[:2500])
    is_test = np.arange(len(data)) >= 2000
    changed = data.interactions.copy()
    changed.loc[is_test, ["user", "item"]] += 5000
    for label in {"rating", "click"} & set(changed):
        changed.loc[is_test, label] = 1
    first, second = (fit(name, x.split(is_test)[0], epochs=2) for x in (data, like(data, changed)))
    assert first.data.scale == second.data.scale
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)


SEEDED = """
import hashlib
from tests.support import CASES, SHOP, fit, like, splits
for name in CASES:
    data = splits(name)[0]
    rows = data.interactions.iloc[:1500].astype({"user": str})
    model = fit(name, like(data, rows, users=SHOP.users.astype({"user": str})), epochs=2, seed=5)
    print(name, hashlib.md5(model.recommend(["1", "2"]).to_csv().encode()).hexdigest())
"""


def test_one_seed_gives_one_result_in_two_processes():
    first, second = (run_python(SEEDED, PYTHONHASHSEED=seed) for seed in "12")
    assert first == second and len(first.splitlines()) == len(NAMES)


@every_model
def test_batching_and_row_order_change_no_score(name):
    model, pairs = fitted(name), splits(name)[1].interactions.iloc[:300]
    before = copy.deepcopy(model.get_weights())
    together, order = model.predict(pairs), np.random.default_rng(0).permutation(len(pairs))
    assert together.shape == (len(pairs),) and np.isfinite(together).all()
    np.testing.assert_allclose(model.predict(pairs.iloc[order]), together[order], atol=1e-4)
    np.testing.assert_allclose(
        [model.predict(pairs.iloc[[n]])[0] for n in range(4)], together[:4], atol=1e-4
    )
    assert_same_lists(
        pd.concat([model.recommend(user) for user in USERS], ignore_index=True),
        model.recommend(USERS),
    )
    assert np.isfinite(
        model.predict(pd.DataFrame({"user": [NEW_USER, 1], "item": [1, 10**6]}))
    ).all()
    assert model.predict(pairs.iloc[:0]).shape == (0,)
    for one, other in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)


@every_personal_model
def test_a_history_serves_a_new_user(name):
    model, users = fitted(name), SHOP.users["user"][:60]
    history = pd.concat([events_of(name, user, NEW_USER + user) for user in users])
    scores = all_scores(model, users + NEW_USER, history=history).rank(axis=1, pct=True).to_numpy()
    assert scores[SHOP.matches[:60]].mean() > 0.65
    with pytest.warns(UserWarning, match="Skipped 2 unknown items"):
        with_unknown = model.recommend(NEW_USER, history=[3, 10**6, 4, 10**7])
    assert_same_lists(with_unknown, model.recommend(NEW_USER, history=[3, 4]))
    assert not with_unknown["item"].isin([3, 4]).any()


@pytest.mark.parametrize("name", STEPPED)
def test_the_logged_loss_is_the_mean_over_the_epoch(name):
    train, _ = splits(name)
    model, running = build(name, train), []
    model.compile(keras.optimizers.SGD(0.0))
    log = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: running.append(float(logs["loss"]))
    )
    batches = model.to_tf_dataset(train).take(4).cache()
    counts = [float(targets["count"]) for _, targets in batches]
    original, each = model.train_step, []
    model.run_eagerly = True
    model.train_step = lambda data: each.append(float(original(data)["loss"]))
    model.fit(batches, epochs=1, verbose=0, callbacks=[log])
    assert len(set(each)) > 1
    assert running[-1] == pytest.approx(np.average(each, weights=counts), rel=1e-4)


@pytest.mark.parametrize("name", STEPPED)
def test_divergence_is_an_error_and_is_not_exported(name, tmp_path):
    model = build(name, splits(name)[0].split_random(0.8)[0])
    model.compile(keras.optimizers.SGD(float("inf")))
    with pytest.raises(FloatingPointError, match="diverged"):
        model.fit(epochs=2, verbose=0)
    with pytest.raises(FloatingPointError, match="diverged"):
        tfrec.export.saved_model(model, tmp_path / "out")
    with pytest.raises(FloatingPointError, match="diverged"):
        tfrec.export.tflite(model, tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


@every_model
def test_an_explanation_adds_up(name):
    model = fitted(name)
    for user, history in ((1, None), (NEW_USER, None), (NEW_USER, events_of(name, 2)), (3, [5, 6])):
        for row in model.recommend(user, 2, history=history).itertuples():
            parts = model.explain(user, row.item, history=history)
            expected = (
                np.log(row.score / (1 - row.score)) if model.predicts == "click" else row.score
            )
            assert parts["contribution"].sum() == pytest.approx(expected, abs=1e-3)
            assert "baseline" in parts["part"].tolist()
            assert "\n" not in model.reason(user, row.item, history)


@every_personal_model
def test_similar_items_share_features(name):
    model, items = fitted(name), SHOP.items.set_index("item")
    found = model.similar_items(items.index, k=5)
    assert list(found.columns) == ["item", "similar", "score", "rank"]
    assert len(found) == 5 * len(items) and (found["item"] != found["similar"]).all()
    fields = ["genre", "director", "actor"]
    assert (
        items.loc[found["item"], fields].to_numpy()
        == items.loc[found["similar"], fields].to_numpy()
    ).any(1).mean() > 0.55
    assert set(model.similar_items(1, candidates=[1, 2, 3, 4], exclude=[3])["similar"]) == {2, 4}
    pairs = pd.DataFrame({"item": [1, 2, 2], "similar": [7, 8, 9]})
    assert sorted(model.similar_items([1, 2], candidates=pairs)["similar"]) == [7, 8, 9]


@every_model
def test_extends_three_times_and_forgets(name, tmp_path):
    (train, test), model = splits(name), fitted(name)
    at = test.interactions["time"].max()
    before = all_scores(model, [1, 2], at=at)
    if "trending" in model.explain(1, 1)["part"].tolist():  # the new users' events move trends
        before = before.drop(columns=events_of(name, 3)["item"])
    for step in range(3):
        new_item = SHOP.items.iloc[[step]].assign(
            item=1000 + step, director="a newcomer", plot="unheard words"
        )
        rows = (
            test.interactions[test.interactions["user"] > 2]
            .iloc[step * 50 :][:50]
            .assign(item=1000 + step)
        )
        rows = pd.concat([rows, events_of(name, 3, NEW_USER + step), train.interactions.iloc[:40]])
        more = like(train, rows, items=new_item, graph=None)
        held = len(model.data.events)
        model = model.extend(more)
        assert len(model.data.events) == held + len(rows) - 40
        assert len(model.extend(more).data.events) == len(model.data.events)
        model.save(tmp_path / "model.keras")
        model = tfrec.load(tmp_path / "model.keras")
        after = all_scores(model, [1, 2], at=at)
        pd.testing.assert_frame_equal(after[before.columns], before, atol=1e-4)
        assert 1000 + step in after.columns
    model.fit(verbose=0)

    others, gone = [2, 3, NEW_USER + 1], [1, NEW_USER]
    smaller = model.forget(gone)
    assert not smaller.data.users.vocabulary.ids.isin(gone).any()
    assert len(smaller.data.events) == len(model.data.events) - len(events_of(name, 1)) - len(
        events_of(name, 3)
    )
    assert_same_lists(smaller.recommend(others), model.recommend(others))
    np.testing.assert_allclose(all_scores(smaller, [1]), all_scores(smaller, [-5]), atol=1e-6)


@every_model
@pytest.mark.parametrize("column", ["user", "item"])
def test_one_user_or_one_item_works(name, column):
    train, _ = splits(name)
    rows = train.interactions[train.interactions[column] == train.interactions[column].mode()[0]]
    items = SHOP.items[SHOP.items["item"].isin(rows["item"])]
    model = fit(name, like(train, rows, items=items, graph=None), epochs=1)
    assert np.isfinite(all_scores(model, [NEW_USER])).all(axis=None)


@every_model
def test_no_rows_is_an_error(name):
    train, _ = splits(name)
    with pytest.raises(ValueError, match="no rows"):
        build(name, like(train, train.interactions.iloc[:0]))
