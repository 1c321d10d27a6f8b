import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from tfrec.training.softmax_regression import fit_softmax


def test_it_finds_the_minimum_that_a_general_optimizer_finds():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 9, 40)
    features, offsets = rng.normal(size=(sizes.sum(), 3)), rng.normal(size=sizes.sum())
    features[:, 2] = 5  # says nothing
    chosen, prior = rng.poisson(np.exp(features[:, 0])), np.array([0, 1, -2])

    def loss(weights):
        groups = np.split(features @ weights + offsets, np.cumsum(sizes)[:-1])
        surprise = -chosen @ np.concatenate([log_softmax(logits) for logits in groups])
        return surprise + 3 * np.sum((weights - prior) ** 2) / 2

    expected = minimize(loss, np.zeros(3))
    for start in (None, np.full(3, 20.0)):
        weights, found = fit_softmax(features, sizes, chosen, offsets, prior, 3.0, start)
        np.testing.assert_allclose(weights, expected.x, atol=0.01)
        np.testing.assert_allclose([found, weights[2]], [expected.fun, -2], rtol=1e-3)
