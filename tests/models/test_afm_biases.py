from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tfrec
from tfrec.models import AFM
from tfrec.models.afm import effects

N_USERS, N_ITEMS, NOISE = 1_500, 600, 0.6


@cache
def sparse_ratings():
    """A few ratings for each user, which only biases and gains explain."""
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 10, N_ITEMS)
    quality = rng.normal(0, 0.5, 10)[kind] + rng.normal(0, 0.5, N_ITEMS)
    bias, gain = rng.normal(0, 0.7, N_USERS), rng.normal(1, 0.3, N_USERS)
    user, item = np.nonzero(rng.random((N_USERS, N_ITEMS)) < 0.012)
    stars = 3 + bias[user] + gain[user] * quality[item] + rng.normal(0, NOISE, len(user))
    data = tfrec.Dataset(
        pd.DataFrame({"user": user, "item": item, "rating": stars}),
        rating="rating",
        items=pd.DataFrame({"item": np.arange(N_ITEMS), "kind": kind}),
        item_features={"kind": tfrec.Category()},
    )
    return data.split_random(0.2)


def trained(freeze=False, **options):
    model = AFM(sparse_ratings()[0], dim=4, objective="rating", attention="uniform")
    model.network.rater.trainable = not freeze
    model.fit(epochs=6, verbose=0, **options)
    return model


usual = cache(trained)


def rmse(predictions, rows):
    return np.sqrt(np.mean((predictions - rows["rating"]) ** 2))


def test_an_update_is_the_ridge_regression_on_ids_and_features():
    rng = np.random.default_rng(0)
    rows, features = rng.integers(0, 12, 50), rng.normal(size=(12, 3))
    targets, weights = rng.normal(size=50), rng.uniform(0.5, 2, 50)
    effect = effects.Effect(rows, sparse.csr_array(features), np.array([0, 0, 1]), 2)
    x = np.hstack([np.eye(12), features])[rows]
    gram = x.T @ (weights[:, None] * x) + np.eye(15) / effects.FIRST_VARIANCE
    expected = x @ np.linalg.solve(gram, x.T @ (weights * targets))
    found = effect.update(lambda part: ((weights * targets)[part], weights[part]))
    np.testing.assert_allclose(found[rows], expected, atol=1e-4)


def test_the_solver_finds_the_planted_spreads():
    rng, spreads = np.random.default_rng(0), (0.7, 1.0, 0.4)
    bias, quality, extra_gain = (rng.normal(0, spread, 300) for spread in spreads)
    user, item = np.nonzero(rng.random((300, 300)) < 0.1)
    targets = 2 + bias[user] + (1 + extra_gain[user]) * quality[item]
    users, items = (
        effects.Effect(rows, sparse.csr_array((300, 0)), np.zeros(0, int), 0)
        for rows in (user, item)
    )
    ones = np.ones(len(user))
    _, gains = effects.solve(users, items, rng.normal(targets, NOISE), 0 * ones, ones)
    found = np.sqrt([x.prior[0] for x in (users.own, items.own, gains)])
    assert found == pytest.approx(spreads, rel=0.15)


def test_a_short_training_matches_ridge_with_the_true_priors():
    train, test = (x.interactions for x in sparse_ratings())

    def design(rows):
        kinds = sparse_ratings()[0].items["kind"].to_numpy()[rows["item"]]
        parts = zip((rows["user"], rows["item"], kinds), (N_USERS, N_ITEMS, 10), strict=True)
        return sparse.hstack([sparse.eye_array(n, format="csr")[np.array(x)] for x, n in parts])

    x, mean = design(train), train["rating"].mean()
    penalties = np.diag((NOISE / np.repeat([0.7, 0.5, 0.5], [N_USERS, N_ITEMS, 10])) ** 2)
    weights = np.linalg.solve(x.T @ x + penalties, x.T @ (train["rating"] - mean))
    assert rmse(usual().predict(test), test) < rmse(design(test) @ weights + mean, test)


def test_a_fresh_rating_is_compared_with_the_prediction_for_it():
    model, fresh = usual(), pd.DataFrame({"user": -1, "item": np.arange(20)})
    with pytest.warns(UserWarning, match="no 'rating'"):
        expected = model.extend(fresh.assign(rating=np.nan)).predict(fresh)
    found = model.extend(fresh.assign(rating=expected)).predict(fresh)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_validation_measures_the_solved_model_and_does_not_change_it():
    test = sparse_ratings()[1]
    model = trained(validation_data=test)
    np.testing.assert_allclose(model.predict(test), usual().predict(test), atol=1e-5)
    error = rmse(model.predict(test), test.interactions)
    assert model.history.history["val_rating"] == pytest.approx([error**2] * 6, rel=0.05)


def test_a_frozen_table_is_not_solved_for():
    assert not trained(freeze=True).network.rater.embeddings.numpy().any()
