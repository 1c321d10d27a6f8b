"""Batches as a `tf.data.Dataset`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec.training.batches import Batch, Batches
from tfrec.training.inputs import from_arrays, to_arrays


class Feed:
    """Builds each batch on demand from its number, so a dataset can be read again or resumed.

    `Dataset.from_generator` would spend longer checking a batch than building it.

    Args:
        source: Gives the `Batches` of an epoch, by its number.
        size: The number of batches in each epoch.
        seed: With the numbers of the epoch and the step, seeds each batch.
    """

    def __init__(self, source: Callable[[int], Batches], size: int, seed: list[int]) -> None:
        self.size, self.seed = size, seed
        self._source: Callable[[int], Batches] | None = source
        self._epoch: Callable[..., Any] = lru_cache(1)(self._deal)

    def close(self) -> None:
        """Frees the data. TensorFlow never lets go of a Python function that a dataset calls."""
        self._source = None
        self._epoch = self._deal

    def _deal(self, epoch: int, shard: int, n_shards: int) -> tuple[Batches, list[np.ndarray]]:
        if self._source is None:
            raise StopIteration  # which quietly ends the prefetching
        batches = self._source(epoch)
        return batches, batches.parts(np.random.default_rng([*self.seed, epoch]), shard, n_shards)

    def batch(self, number: int, shard: int = 0, n_shards: int = 1) -> Batch:
        """One replica's share of a batch. Batches are numbered through all epochs."""
        epoch, step = divmod(number, self.size)
        batches, parts = self._epoch(epoch, shard, n_shards)
        share = parts[step % len(parts)]
        return batches.build(share, np.random.default_rng([*self.seed, epoch, step, shard]))

    def endless(self, first_epoch: int, shards: Sequence[int], n_shards: int) -> tf.data.Dataset:
        """Every epoch in turn, with each batch as the shares of these replicas."""

        self._epoch = lru_cache(len(shards))(self._deal)

        def share(number: int) -> Batch:
            batch, place = divmod(number, len(shards))
            return self.batch(batch, shards[place], n_shards)

        return self._built(tf.data.Dataset.counter(first_epoch * self.size * len(shards)), share)

    def one_epoch(self) -> tf.data.Dataset:
        """An epoch that is dealt anew each time that it is read."""
        epochs = count(1)  # epoch 0 is dealt now, to learn the types

        def numbers() -> range:
            first = next(epochs) * self.size
            return range(first, first + self.size)

        dataset = tf.data.Dataset.from_generator(
            numbers, output_signature=tf.TensorSpec([], tf.int64)
        )
        sized = tf.data.experimental.assert_cardinality(self.size)
        return self._built(dataset, self.batch).apply(sized)

    def _built(self, numbers: tf.data.Dataset, batch: Callable[[int], Batch]) -> tf.data.Dataset:
        example = batch(0)
        like = to_arrays(example)

        @tf.autograph.experimental.do_not_convert
        def build(number: tf.Tensor) -> Batch:
            tensors = tf.numpy_function(
                lambda n: to_arrays(batch(int(n))), [number], [tf.as_dtype(x.dtype) for x in like]
            )
            for tensor, array in zip(tensors, like, strict=True):
                tensor.set_shape([None] * array.ndim)
            return from_arrays(tensors, example)

        # There is nothing to tune, and the tuner's thread can take seconds to stop.
        options = tf.data.Options()
        options.autotune.enabled = False
        return numbers.map(build).prefetch(2).with_options(options)
