"""What a shop would try for its next period: best sellers, buy again, iALS and a LightGBM ranker.

Half-lives are chosen on the period before the cut. iALS and LightGBM have one ordinary setting.
"""

from functools import cached_property, partial

import lightgbm
import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from benchmarks.peers.data import Data

DAY = 86_400
HALF_LIVES = (3, 14, 60, 240)  # days
TREND_HALF_LIFE = 14
TREND_POWER = 0.7
POPULARITY_WEIGHT = 0.05  # in buy again: the best seller counts as this much of a fresh purchase
CHOOSING_USERS = 1_000
RANKER_USERS = 1_500  # in each of the ranker's two training periods
CANDIDATES = 60  # best sellers, and as many of iALS's best new items, beside the user's own


class Past:
    """The events up to a cut, and the scores that can be made from them for some users."""

    def __init__(self, data, cut):
        self.data, self.cut, self.events = data, cut, data.train[data.train["time"] <= cut]
        self.ages = ((cut - self.events["time"]) / DAY).to_numpy(np.float32)
        self.seen = data.matrix(self.events)
        self.pairs = {h: self._by_pair(0.5 ** (self.ages / h)) for h in (*HALF_LIVES, np.inf)}
        self.items = {h: counts.sum(0).A1 for h, counts in self.pairs.items()}

    def _by_pair(self, values, events=None):
        events = self.events if events is None else events
        pairs = (events["user"], events["item"])
        return sparse.csr_matrix((values, pairs), self.data.shape, np.float32)

    def recent_popularity(self, users, half_life):
        return np.tile(self.items[half_life], (len(users), 1))

    def buy_again(self, users, half_life):
        recent = self.items[TREND_HALF_LIFE]
        return self.pairs[half_life][users].toarray() + POPULARITY_WEIGHT * recent / recent.max()

    @cached_property
    def factors(self):
        model = AlternatingLeastSquares(64, 50.0, 3.0, iterations=10, random_state=0)
        model.fit(self.seen, show_progress=False)
        return model.user_factors, model.item_factors

    def ials(self, users):
        return self.factors[0][users] @ self.factors[1].T

    def ials_by_trend(self, users):
        trend = self.items[TREND_HALF_LIFE] / self.items[np.inf].clip(1)
        return self.ials(users) * trend**TREND_POWER

    def candidates(self, users):
        """The (user, item) pairs for the ranker, by user."""
        pairs = []
        for part in np.array_split(users, len(users) // 500 + 1):
            chosen = self.seen[part].toarray() > 0
            new = np.where(chosen, -np.inf, self.ials_by_trend(part))
            np.put_along_axis(chosen, np.argpartition(new, -CANDIDATES)[:, -CANDIDATES:], True, 1)
            chosen[:, np.argsort(self.items[HALF_LIVES[0]])[-CANDIDATES:]] = True
            rows, items = np.nonzero(chosen)
            pairs.append((part[rows], items))
        return np.concatenate(pairs, axis=1)

    def features(self, users, items):
        ages = self.events.assign(age=self.ages + 1).groupby(["user", "item"], as_index=False)[
            "age"
        ]
        since = [self._by_pair(x["age"], x) for x in (ages.min(), ages.max())]
        content = normalize(TfidfTransformer().fit_transform(self.data.features))
        tastes = normalize(self.seen @ content)
        taste, match = np.zeros((2, len(users)), np.float32)
        for rows in np.array_split(np.arange(len(users)), len(users) // 50_000 + 1):
            own, offered = users[rows], items[rows]
            taste[rows] = np.einsum("ij,ij->i", self.factors[0][own], self.factors[1][offered])
            match[rows] = tastes[own].multiply(content[offered]).sum(1).A1
        return np.column_stack(
            [
                *(matrix[users, items].A1 for matrix in (*self.pairs.values(), *since)),
                *(counts[items] for counts in self.items.values()),
                (self.items[np.inf] / self.seen.getnnz(0).clip(1))[items],
                self.seen.getnnz(1)[users],
                taste,
                match,
            ]
        ).astype(np.float32)

    def following(self, days):
        """The training events of the next period, for the users who have one before it."""
        train, cut = self.data.train, self.cut
        later = train["time"].between(cut, cut + days * DAY, inclusive="right")
        return train[later & train["user"].isin(self.events["user"])]


def ranker(data, earlier, now, days):
    rng, inputs, labels, groups = np.random.default_rng(0), [], [], []
    for past in earlier:
        bought = data.matrix(past.following(days))
        active = rng.permutation(np.flatnonzero(bought.getnnz(1)))[:RANKER_USERS]
        users, items = past.candidates(np.sort(active))
        inputs.append(past.features(users, items))
        labels.append(bought[users, items].A1)
        groups.append(np.unique(users, return_counts=True)[1])
    model = lightgbm.LGBMRanker(learning_rate=0.07, min_child_samples=100, verbose=-1, n_jobs=1)
    model.fit(np.vstack(inputs), np.concatenate(labels), group=np.concatenate(groups))
    users, items = now.candidates(np.unique(data.test["user"]))
    odds = np.exp(model.booster_.predict(now.features(users, items)))  # above other items' 0
    scores = sparse.csr_matrix((odds, (users, items)), data.shape, np.float32)
    return lambda users: scores[users].toarray()


def shop_peers(folder, metrics, days):
    """Each peer's first metric with repeats and for new items."""
    data = Data(folder)
    cut = data.train["time"].max()
    *earlier, now = (Past(data, cut - back * days * DAY) for back in (2, 1, 0))

    def with_best_half_life(score):
        past, following = earlier[-1], earlier[-1].following(days)

        def quality(half_life):
            scores = partial(score, past, half_life=half_life)
            return data.list_metric(
                scores, metrics[0], past.events, following, CHOOSING_USERS, True
            )

        return partial(score, now, half_life=max(HALF_LIVES, key=quality))

    peers = {
        "recent popularity": lambda: with_best_half_life(Past.recent_popularity),
        "buy again": lambda: with_best_half_life(Past.buy_again),
        "iALS": lambda: now.ials,
        "iALS x trend": lambda: now.ials_by_trend,
        "LightGBM ranker": lambda: ranker(data, earlier, now, days),
    }
    results = {}
    for name, fit in peers.items():
        score = fit()
        results[name] = {
            view: data.list_metric(score, metrics[0], data.train, data.test, repeats=repeats)
            for view, repeats in (("with repeats", True), ("new items", False))
        }
    return results
