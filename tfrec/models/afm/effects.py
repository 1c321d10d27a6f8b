"""Effects of users and items on ratings, by variational Bayes in closed form."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from tfrec.data.mapped import chunks

SWEEPS = 12
CG_STEPS = 10  # in each sweep, from where the one before it stopped
FIRST_VARIANCE = 0.05  # of every prior, as a share of the ratings'. It counts as one observation.
GAIN_RANGE = (0.1, 3.0)


@dataclass
class Normals:
    """Independent normal posteriors, and the variance of the prior of each group of them."""

    mean: np.ndarray
    variance: np.ndarray
    prior: np.ndarray
    groups: np.ndarray

    @classmethod
    def at_zero(cls, groups: np.ndarray, n_groups: int) -> "Normals":
        zeros = np.zeros(len(groups))
        return cls(zeros, zeros + FIRST_VARIANCE, np.full(n_groups, FIRST_VARIANCE), groups)

    def learn_prior(self) -> None:
        """MacKay's rule: the means' squares, over how many entries the data determines."""
        determined = 1 - self.variance / self.prior[self.groups]
        squares, count = (
            np.bincount(self.groups, x, len(self.prior)) for x in (self.mean**2, determined)
        )
        self.prior = (squares + FIRST_VARIANCE) / (count + 1)


class Effect:
    """A number for each user or each item: a part of its own, plus a weight for each feature value.

    Args:
        rows: The user or the item of each rating.
        features: A row for each of them.
        fields: The field of each column of the features.
        n_fields: The number of fields.
    """

    def __init__(
        self, rows: np.ndarray, features: sparse.csr_array, fields: np.ndarray, n_fields: int
    ) -> None:
        self.rows, self.features = rows, features.astype(float)
        self.own = Normals.at_zero(np.zeros(features.shape[0], int), 1)
        self.values = Normals.at_zero(fields, n_fields)

    def update(self, terms: Callable[[slice], tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Minimises the sum of curvature * x^2 / 2 - slope * x, and gives each row's x.

        `terms` gives the slopes and the curvatures of a chunk of the ratings.
        """
        features, own, values = self.features, self.own, self.values
        slope, curvature = sums = np.zeros((2, len(own.mean)))
        for part in chunks(len(self.rows)):
            for totals, added in zip(sums, terms(part), strict=True):
                np.add.at(totals, self.rows[part], added.astype(float))
        # The own parts are integrated out, so a much-rated row tells little more about its values.
        left = 1 / (1 + curvature * own.prior)
        weight, stiffness = curvature * left, 1 / values.prior[values.groups]
        diagonal = features.power(2).T @ weight + stiffness
        system = LinearOperator(
            (len(diagonal),) * 2, lambda x: features.T @ (weight * (features @ x)) + stiffness * x
        )
        values.mean = cg(
            system,
            features.T @ (slope * left),
            values.mean,
            maxiter=CG_STEPS,
            M=sparse.diags_array(1 / diagonal),
        )[0]
        expected = features @ values.mean
        values.variance, own.variance = 1 / diagonal, own.prior * left
        own.mean = own.variance * (slope - curvature * expected)
        own.learn_prior()
        values.learn_prior()
        return (expected + own.mean).astype(np.float32)


class Ratings:
    """Fits  target = intercept + user + gain * (match + item),  with a gain for each user.

    Only the users' and the items' numbers are held. Those of ratings are made a chunk at a time.
    """

    def __init__(
        self,
        users: Effect,
        items: Effect,
        targets: np.ndarray,
        matches: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.users, self.items = users, items
        self.targets, self.matches, self.weights = targets, matches, weights
        self.user, self.item = (np.zeros(len(x.own.mean), np.float32) for x in (users, items))
        self.gain = np.ones_like(self.user)
        no_features = sparse.csr_array((len(self.user), 0))
        self.extra_gain = Effect(users.rows, no_features, np.zeros(0, int), 0)
        self.total_weight = float(weights.sum(dtype=float))
        self.precision, self.intercept = len(weights) / self.total_weight, 0.0
        self.intercept = self._weighted_sum(self._errors) / self.total_weight

    def sweep(self) -> None:
        self.item = self.items.update(self._item_terms)
        self.user = self.users.update(self._user_terms)
        self.intercept += self._weighted_sum(self._errors) / self.total_weight
        extra = self.extra_gain.update(self._gain_terms)
        # Treating gains and biases as independent understates the spread of the gains.
        self.extra_gain.own.prior = self.extra_gain.own.prior.clip(FIRST_VARIANCE)
        # The matches were fitted to these very ratings, so they would raise everyone's gain.
        usual = sum(extra[self.users.rows[x]].sum() for x in chunks(len(self.weights)))
        self.gain = np.clip(1 + extra - usual / len(self.weights), *GAIN_RANGE)
        self.precision = len(self.weights) / self._weighted_sum(self._squares)

    def _weighted_sum(self, values: Callable[[slice], np.ndarray]) -> float:
        return sum(float(np.sum(self.weights[x] * values(x))) for x in chunks(len(self.weights)))

    def _parts(self, part: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets less the intercept and the users' biases, the gains, and what those scale."""
        users = self.users.rows[part]
        scaled = self.matches[part] + self.item[self.items.rows[part]]
        return self.targets[part] - self.intercept - self.user[users], self.gain[users], scaled

    def _errors(self, part: slice) -> np.ndarray:
        rest, gain, scaled = self._parts(part)
        return rest - gain * scaled

    def _item_terms(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        rest, gain, _ = self._parts(part)
        weights = self.precision * self.weights[part] * gain
        return weights * (rest - gain * self.matches[part]), weights * gain

    def _user_terms(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        weights = self.precision * self.weights[part]
        return weights * (self._errors(part) + self.user[self.users.rows[part]]), weights

    def _gain_terms(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        rest, _, scaled = self._parts(part)
        weights = self.precision * self.weights[part]
        square = scaled**2 + self.items.own.variance[self.items.rows[part]]
        return weights * (scaled * rest - square), weights * square

    def _squares(self, part: slice) -> np.ndarray:
        """The expected squared errors."""
        users, items = self.users.rows[part], self.items.rows[part]
        of_items = self.gain[users] ** 2 * self.items.own.variance[items]
        return self._errors(part) ** 2 + self.users.own.variance[users] + of_items


def solve(
    users: Effect, items: Effect, targets: np.ndarray, matches: np.ndarray, weights: np.ndarray
) -> tuple[float, Normals]:
    """The intercept and the gains, which are 1 on average. The effects are updated in place."""
    ratings = Ratings(users, items, targets, matches, weights)
    for _ in range(SWEEPS):
        ratings.sweep()
    return ratings.intercept, replace(ratings.extra_gain.own, mean=ratings.gain.astype(float))
