"""CDL's batches: items' words for the autoencoder, and in validation users' histories too."""

import numpy as np

from tfrec.data.arrays import group_offsets, pad_rows
from tfrec.data.encoded import EncodedData
from tfrec.ranking.query import WINDOW
from tfrec.training.batches import Batch, Batches
from tfrec.training.blocks import Blocks
from tfrec.training.inputs import compact

BATCH_ITEMS = 256
FEWEST_STEPS = 20  # in an epoch, so that a small catalogue is gone over several times


def _words(data: EncodedData, items: np.ndarray) -> dict:
    columns, words = compact(data.items.features[items])
    return {"item": items, "columns": columns, "words": words}


def training_batches(data: EncodedData, batch_size: int | None) -> Batches:
    described = np.flatnonzero(np.diff(data.items.features.indptr))
    items = described if len(described) else np.arange(len(data.items))
    has_likes = np.bincount(data.likes.indices, minlength=len(data.items)) > 0

    def build(part: np.ndarray, rng: np.random.Generator) -> Batch:
        return _words(data, part), {"coupled": has_likes[part], "count": np.float32(len(part))}

    one_pass = Batches.shuffled(items, len(items) / (batch_size or BATCH_ITEMS), build)
    passes = -(-FEWEST_STEPS // one_pass.size)
    return Batches(
        passes * one_pass.size,
        lambda rng: [x for _ in range(passes) for x in one_pass.plan(rng)],
        build,
    )


def validation_batches(data: EncodedData, chosen: np.ndarray) -> Batches:
    blocks = Blocks(data, chosen, training=False, only_positive=True)

    def lists(users: np.ndarray, name: str) -> dict:
        offsets = offsets_of[name]
        lengths = np.diff(offsets)[users].clip(max=WINDOW)
        starts = offsets[users + 1] - lengths
        items, confidence = (pad_rows(x, starts, lengths) for x in columns_of[name])
        return {name: items, f"{name}_confidence": confidence}

    marks = {"history": ~blocks.is_target, "held_out": blocks.is_target}
    offsets_of = {
        name: group_offsets(blocks.pairs.user[x], len(data.users)) for name, x in marks.items()
    }
    columns_of = {
        name: (blocks.pairs.item[x], data.confidence(blocks.pairs)[x]) for name, x in marks.items()
    }

    def build(users: np.ndarray, rng: np.random.Generator) -> Batch:
        targets = {key: x for name in marks for key, x in lists(users, name).items()}
        items = rng.permutation(np.unique(targets["held_out"]))[:BATCH_ITEMS]
        count = np.float32(np.count_nonzero(targets["held_out"]))
        return _words(data, items), targets | {"coupled": np.zeros(len(items)), "count": count}

    users = np.unique(blocks.pairs.user[blocks.is_target])
    return Batches.shuffled(users, len(users) / 64, build)
