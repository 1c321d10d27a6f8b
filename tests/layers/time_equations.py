"""The layers of the time terms, entry by entry, as cases for test_layers.py."""

import numpy as np
from numpy import log

RNG = np.random.default_rng(1)
REAL = np.float32([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]])


def positive(*shape):
    return RNG.uniform(0.1, 3, shape).astype(np.float32)


def trend(layer, items):
    kernel, bias = layer.get_weights()
    found = []
    for n, r, age, faded in zip(
        *(items[name] for name in ("count", "repeats", "age", "faded")), strict=True
    ):
        lasting = [log(n + 0.5), n == 0, log((r + 1) / (n + 5)), log(age + 1 / 64)]
        found.append(np.append(lasting, log((faded + 0.5) / (n + 0.5))) @ kernel + bias)
    return found


def repeat(layer, pairs, scores):
    kernel, bias, score_weight = layer.get_weights()
    found = np.zeros(scores.shape)
    for user, place in np.argwhere(pairs["count"] > 0):
        x = {name: values[user, place] for name, values in pairs.items()}
        own = {name: values[user, pairs["count"][user] > 0] for name, values in pairs.items()}
        age, n = x["age"] + 1 / 64, x["count"]
        due = [0, 0, 0, 0]
        if n > 1:
            ratio = age / (x["duration"] / (n - 1) + 1 / 64)
            due = [log(ratio), *abs(log(ratio / np.array([0.5, 1, 2])))]
        n_pairs = 1 + len(own["count"])
        features = [
            *log(x["faded"] + 0.1),
            *(log(n), n > 1, log(x["weight"] / n + 0.1), log(age), log(age + x["duration"])),
            *due,
            *(log(x["interval"]), abs(log(age / x["interval"]))),
            *log([n_pairs, (1 + own["count"].sum()) / n_pairs, 1 + own["faded"][:, 0].sum()]),
            *log([own["age"].min() + 1 / 64, (own["age"] + own["duration"]).max() + 1 / 64]),
            *log(n) * log([n_pairs, (1 + own["count"].sum()) / n_pairs]),
            *x["item"],
        ]
        found[user, place] = features @ kernel + bias + score_weight * scores[user, place]
    return found


def newest(ages, real):
    return np.array([[min(row[mask > 0], default=0)] for row, mask in zip(ages, real, strict=True)])


def fade(layer, ages, real):
    return real / (1 + abs(layer.rate.numpy()) * abs(ages - newest(ages, real)))


def scale(layer, real):
    x = np.column_stack([np.ones(3), log(1 + real.sum(1)).clip(layer.shortest.numpy()) - 3])
    scales = x @ layer.kernel.numpy()
    least = max(layer.kernel.numpy()[0, 0] / 4, 0)
    return {"personal": scales[:, :1].clip(least), "usual": scales[:, 1:]}


ITEMS = {"count": np.float32([0, 3, 9]), "repeats": positive(3), "age": positive(3)}
PAIRS = {name: positive(3, 4) for name in ("weight", "age", "duration", "interval")}
PAIRS |= {"count": REAL * np.float32([1, 2, 5, 3]), "faded": positive(3, 4, 3)}
CASES = {
    "Repeat": (
        {"n_item_features": 2, "n_counts": 3},
        [PAIRS | {"item": positive(3, 4, 2)}, positive(3, 4)],
        repeat,
    ),
    "TasteFade": ({}, [positive(3, 4), REAL], fade),
    "TasteScale": ({}, [REAL], scale),
    "Trend": ({"n_counts": 2}, [ITEMS | {"faded": positive(3, 2)}], trend),
}
