"""Effects of users and items on ratings, by variational Bayes in closed form."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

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

    def update(self, slopes: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """Minimises the sum of curvature * x^2 / 2 - slope * x, and gives each rating's x."""
        features, own, values = self.features, self.own, self.values
        slope, curvature = (np.bincount(self.rows, x, len(own.mean)) for x in (slopes, curvatures))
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
        return (expected + own.mean).astype(np.float32)[self.rows]

    def uncertainty(self) -> np.ndarray:
        """The variance of each rating's own part."""
        return self.own.variance.astype(np.float32)[self.rows]


def solve(
    users: Effect, items: Effect, targets: np.ndarray, matches: np.ndarray, weights: np.ndarray
) -> tuple[float, Normals]:
    """Fits  target = intercept + user + gain * (match + item),  with a gain for each user.

    Returns:
        The intercept and the gains, which are 1 on average. The effects are updated in place.
    """
    n_users = len(users.own.mean)
    extra_gain = Effect(users.rows, sparse.csr_array((n_users, 0)), np.zeros(0, int), 0)
    gain, user = np.ones_like(targets), np.zeros_like(targets)
    intercept, precision = np.average(targets - matches, weights=weights), weights / weights.mean()
    for _ in range(SWEEPS):
        rest = targets - intercept - user - gain * matches
        item = matches + items.update(precision * gain * rest, precision * gain**2)

        rest = targets - intercept - gain * item
        user = users.update(precision * rest, precision)
        intercept += np.average(rest - user, weights=precision)

        rest, square = targets - intercept - user, item**2 + items.uncertainty()
        extra = extra_gain.update(precision * (item * rest - square), precision * square)
        # Treating gains and biases as independent understates the spread of the gains.
        extra_gain.own.prior = extra_gain.own.prior.clip(FIRST_VARIANCE)
        # The matches were fitted to these very ratings, so they would raise everyone's gain.
        gains = np.clip(1 + extra_gain.own.mean - extra.mean(), *GAIN_RANGE)
        gain = gains.astype(np.float32)[users.rows]

        squares = (rest - gain * item) ** 2 + users.uncertainty() + gain**2 * items.uncertainty()
        precision = weights / np.mean(weights * squares)
    return float(intercept), replace(extra_gain.own, mean=gains)
