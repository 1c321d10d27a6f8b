"""The layers that read a history in order, in plain NumPy."""

import numpy as np
from scipy.special import expit

RNG = np.random.default_rng(2)


def unit(x):
    return x / max(np.linalg.norm(x), 1e-30)


def fading_sums(layer, history, positions, weights):
    shares = np.zeros((len(layer.rates), *weights.shape))
    for scale, row, query in np.ndindex(shares.shape[:3]):
        seen = weights[row, query] > 0
        if seen.any():
            lags = positions[row, seen] - positions[row, seen].min()
            faded = weights[row, query, seen] * layer.rates[scale] ** lags
            shares[scale, row, query, seen] = unit(faded)
    return {"sums": shares @ history, "coefficients": shares}


def repeat_logits(layer, queries, coefficients, items):
    kernel, bias = layer.get_weights()
    found, terms = np.zeros_like(coefficients[0]), queries @ kernel + 5 * bias
    for row, query, event in np.ndindex(found.shape):
        totals = [a[row, query, items[row] == items[row, event]].sum() for a in coefficients]
        found[row, query, event] = terms[row * found.shape[1] + query] @ [1, *totals]
    return found


def time_scale_gate(layer, sums):
    blends, gate_kernel, gate_bias, value_kernel, value_bias, output, gain = layer.get_weights()
    found = []
    for row in np.stack(sums, 1):
        plain, recent, lasting = (len(gain) ** 0.5 * unit((c * row).sum(0)) for c in blends)
        gate, value = recent @ gate_kernel + gate_bias, lasting @ value_kernel + value_bias
        found.append(unit(gain * (plain + (gate * expit(gate) * value) @ output)))
    return found


# One query sees it all, one only older events, and one nothing.
WEIGHTS = np.float32([[[1, 2, 1, 1], [0, 0, 1, 3]], [[0, 0, 0, 0], [0, 1, 0, 1]]])
POSITIONS = np.float32([[0, 0, 1, 2.5], [1, 2, 3, 4]])
CASES = {
    "FadingSums": (
        {"rates": (0.0, 0.5, 1.0)},
        [RNG.standard_normal((2, 4, 3), np.float32), POSITIONS, WEIGHTS],
        fading_sums,
    ),
    "RepeatLogits": (
        {},
        [
            RNG.standard_normal((2, 3), np.float32),
            list(RNG.random((2, 2, 1, 4), np.float32)),
            np.int32([[1, 2, 1, 3], [4, 4, 4, 5]]),
        ],
        repeat_logits,
    ),
    "TimeScaleGate": (
        {"units": 5},
        [list(RNG.standard_normal((3, 2, 4), np.float32))],
        time_scale_gate,
    ),
}
