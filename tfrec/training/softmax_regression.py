"""A softmax over groups of alternatives that is linear in their features, by Newton's method."""

import numpy as np
from scipy import sparse

MAX_STEPS = 30
TOLERANCE = 1e-5  # of the loss for each choice: a step that promises less ends the search
MAX_HALVINGS = 20


def fit_softmax(
    features: np.ndarray,
    sizes: np.ndarray,
    chosen: np.ndarray,
    offsets: np.ndarray | float = 0.0,
    prior: np.ndarray | float = 0.0,
    precision: np.ndarray | float = 1.0,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """The most probable weights w of the logits `features @ w + offsets`, and their loss.

    The loss is convex, so the answer is the same from any start. A weight that the choices say
    nothing about stays at its prior.

    Args:
        features: [alternatives, n], group after group.
        sizes: How many alternatives each group has, at least 1.
        chosen: How often each alternative was chosen.
        offsets: A fixed part of each logit.
        prior: The mean of the weights' normal prior.
        precision: Its inverse variance.
        start: Where to start; by default, at the prior.
    """
    bounds, n = np.append(0, np.cumsum(sizes)), features.shape[1]
    features, chosen = np.asarray(features, np.float32), np.asarray(chosen, np.float32)
    totals = np.add.reduceat(chosen, bounds[:-1])
    prior, precision = (np.broadcast_to(x, n).astype(np.float64) for x in (prior, precision))
    offsets, columns = np.asarray(offsets, np.float32), np.arange(len(features), dtype=np.int32)

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights.astype(np.float32) + offsets
        logits -= np.repeat(np.maximum.reduceat(logits, bounds[:-1]), sizes)
        odds = np.exp(logits)
        sums = np.add.reduceat(odds, bounds[:-1])
        loss = np.sum(totals * np.log(sums), dtype=float) - np.sum(chosen * logits, dtype=float)
        return loss + precision @ (weights - prior) ** 2 / 2, odds / np.repeat(sums, sizes)

    weights = prior if start is None else start
    loss, probabilities = evaluate(weights)
    for _ in range(MAX_STEPS):
        means = sparse.csr_array((probabilities, columns, bounds)) @ features
        centred = features - np.repeat(means, sizes, 0)
        gradient = precision * (weights - prior) - chosen @ centred
        centred *= np.sqrt(probabilities * np.repeat(totals, sizes))[:, None]
        step = np.linalg.solve(centred.T @ centred + np.diag(precision), gradient)
        if gradient @ step <= TOLERANCE * totals.sum():
            break
        for _ in range(MAX_HALVINGS):
            new_loss, new_probabilities = evaluate(weights - step)
            if new_loss < loss:
                break
            step /= 2
        else:  # rounding hides any further gain
            break
        weights, loss, probabilities = weights - step, new_loss, new_probabilities
    return weights, loss
