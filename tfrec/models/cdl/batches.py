"""CDL's batches: items' words for the autoencoder."""

import numpy as np
from scipy import sparse

from tfrec.data.arrays import distinct
from tfrec.data.encoded import EncodedData
from tfrec.training.batches import Batch, Batches

BATCH_ITEMS = 256
FEWEST_STEPS = 20  # in an epoch, so that a small catalogue is gone over several times


def text_batches(data: EncodedData, texts: sparse.csr_array, batch_size: int | None) -> Batches:
    described = np.flatnonzero(np.diff(texts.indptr))
    items = described if len(described) else np.arange(len(data.items))
    has_likes = np.bincount(data.likes.indices, minlength=len(data.items)) > 0

    def build(part: np.ndarray, rng: np.random.Generator) -> Batch:
        word_ids, words = compact(texts[part])
        texts_of_part = {"word_ids": word_ids, "words": words}
        targets = {"coupled": has_likes[part], "count": np.float32(len(part))}
        return texts_of_part | {"item": part}, texts_of_part | targets

    one_pass = Batches.shuffled(items, len(items) / (batch_size or BATCH_ITEMS), build)
    passes = -(-FEWEST_STEPS // one_pass.size)
    return Batches(
        passes * one_pass.size,
        lambda rng: [x for _ in range(passes) for x in one_pass.plan(rng)],
        build,
    )


def compact(matrix: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns that are in use (column 0 always is), and the matrix with only those."""
    columns, places = distinct(np.append(matrix.indices, 0), matrix.shape[1])
    shape = (matrix.shape[0], len(columns))
    return columns, sparse.csr_array((matrix.data, places[:-1], matrix.indptr), shape=shape)
