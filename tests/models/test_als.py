"""ALS: its equations, the penalty that it chooses, and data at the extremes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tfrec
from tests.support import all_scores, fitted, splits
from tfrec.models import ALS
from tfrec.models.factors import default_penalty
from tfrec.training import least_squares


def trained(events, **options):
    model = ALS(tfrec.Dataset(events), **options)
    model.fit(verbose=0)
    return model


def clubs(n_users, n_items, per_user, n_clubs=5, first_id=0):
    """Each user has some of the items of one club: those whose id has the user's remainder."""
    rng, users = np.random.default_rng(0), np.arange(n_users)
    places = rng.random((n_users, n_items // n_clubs)).argsort(1)[:, :per_user]
    items = places * n_clubs + users[:, None] % n_clubs
    return pd.DataFrame({"user": users.repeat(per_user), "item": items.ravel()}) + first_id


def share_in_own_club(model, events):
    lists = model.recommend(events["user"].unique()[:200], k=2)
    return np.mean(lists["user"] % 5 == lists["item"] % 5)


def test_the_default_penalty_is_the_mean_norm_of_a_row_and_a_column():
    likes = np.zeros((30, 12), np.float32)
    likes[:25, :9] = 2
    assert default_penalty(sparse.csr_array(likes)) == pytest.approx((6 + 10) / 2)


def test_one_user_with_every_item_hardly_moves_the_default_penalty():
    likes = np.float32(np.random.default_rng(0).random((4000, 2000)) < 0.005)
    before = default_penalty(sparse.csr_array(likes))
    likes[0] = 5
    assert default_penalty(sparse.csr_array(likes)) < 3 * before
    likes[0] = 1
    assert default_penalty(sparse.csr_array(likes)) < 1.15 * before


def test_a_loaded_and_extended_model_serves_with_the_settings_that_it_chose(tmp_path):
    model, (train, test) = fitted("ALS"), splits("ALS")
    penalty, b = default_penalty(model.data.likes), float(model.unobserved.numpy())
    model.save(tmp_path / "als.keras")
    model = tfrec.load(tmp_path / "als.keras").extend(test)
    assert model.arguments["penalty"] is None
    assert model.penalty.numpy() == pytest.approx(penalty)
    assert model.unobserved.numpy() == b

    vectors = model.data.items.vocabulary.frame(model.factors.vectors.table.numpy())
    basket = train.interactions["item"].unique()[:4]
    liked = vectors.index.isin(basket)
    system = (vectors.T * np.where(liked, 1, b)) @ vectors + penalty * np.eye(vectors.shape[1])
    expected = vectors @ np.linalg.solve(system, vectors[liked].sum())
    taste = all_scores(model, [-1], history=list(basket)).iloc[0] - all_scores(model, [-1]).iloc[0]
    np.testing.assert_allclose(taste[expected.index], expected, atol=1e-4)

    model.fit(verbose=0)
    assert model.penalty.numpy() > 1.05 * penalty


def test_given_settings_are_used_and_the_logged_loss_is_the_objective():
    model = ALS(tfrec.Dataset(clubs(60, 40, 3)), dim=4, penalty=0.5, unobserved=0.25)
    losses = model.fit(epochs=30, verbose=0).history["loss"]
    assert (model.penalty.numpy(), model.unobserved.numpy()) == (0.5, 0.25)
    items, liked = model.factors.vectors.table.numpy(), model.data.likes.toarray()
    weights = np.where(liked, 1, 0.25)
    systems = np.einsum("ui,id,ie->ude", weights, items, items) + 0.5 * np.eye(4)
    users = np.linalg.solve(systems, (liked @ items)[..., None])[..., 0]
    objective = np.sum(weights * (liked - users @ items.T) ** 2)
    objective += 0.5 * (np.sum(users**2) + np.sum(items**2))
    assert losses[-1] == pytest.approx(objective / len(items), rel=1e-3)
    assert losses[-1] < losses[0] and max(np.diff(losses)) < 1e-4


@pytest.mark.parametrize(
    ("n_users", "n_items", "per_user"),
    [(25, 25, 3), (1000, 200, 4), (40, 500, 90), (20_000, 25, 2), (10_000, 500, 40)],
    ids=["tiny", "sparse", "dense", "few items", "large"],
)
def test_learns_a_clear_pattern_at_any_size(n_users, n_items, per_user):
    events = clubs(n_users, n_items, per_user)
    assert share_in_own_club(trained(events), events) > 0.95


@pytest.mark.parametrize("n_first", [1, 4000])
def test_an_update_learns_users_and_items_that_share_nothing_with_the_old(n_first):
    more = clubs(1000, 200, 4, first_id=5000)
    model = trained(clubs(1000, 200, 4).head(n_first)).extend(more)
    model.fit(verbose=0)
    assert share_in_own_club(model, more) > 0.95


@pytest.mark.parametrize("size", [1, 6])
def test_data_in_which_everyone_has_everything_gives_finite_scores(size):
    events = pd.DataFrame(np.argwhere(np.ones((size, size))), columns=["user", "item"])
    scores = all_scores(trained(events), [0, 99])
    assert np.isfinite(scores).all(axis=None) and (scores.loc[0] > scores.loc[99]).all()


def test_data_with_no_positive_event_gives_finite_scores():
    model = ALS(tfrec.Dataset(clubs(10, 10, 2).assign(stars=1), rating="stars", min_rating=4))
    model.fit(verbose=0)
    assert np.isfinite(all_scores(model, [0, 99])).all(axis=None)


def test_batches_on_several_threads_give_the_answer_of_one_batch(monkeypatch):
    rng = np.random.default_rng(0)
    likes = sparse.csr_array(np.float32(rng.random((200, 30)) < 0.2))
    items = np.float32(rng.normal(size=(30, 5)))
    whole, _ = least_squares.solve_rows(likes, items, 0.1, 2.0)
    monkeypatch.setattr(least_squares, "BATCH_ROWS", 7)
    np.testing.assert_allclose(
        least_squares.solve_rows(likes, items, 0.1, 2.0)[0], whole, atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "value"), [("penalty", 0), ("penalty", np.nan), ("unobserved", 1), ("dim", 0)]
)
def test_refuses_settings_out_of_range(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        ALS(splits("ALS")[0], **{name: value})
