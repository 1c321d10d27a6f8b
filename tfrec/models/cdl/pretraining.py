"""Greedy pre-training: each layer first learns, alone, to denoise the output of the one before."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse, special

from tfrec.layers import StackedDenoisingAutoencoder
from tfrec.models.cdl.batches import BATCH_ITEMS, compact
from tfrec.tracing import Traced
from tfrec.training.inputs import as_inputs
from tfrec.training.optimizers import RowAdam

# Longer training of the first layer reconstructs common words better, and recommends worse.
WORD_STEPS, INNER_STEPS = 600, 1_500
LEARNING_RATE = 0.02
ACTIVE_SHARE, SPARSITY_WEIGHT = 0.1, 10.0  # of the first layer's units, for a document
BIAS_BOUNDS = (-6.0, 4.0)  # of the log odds that an output starts from


def outside_strategy(work: Callable[[], None]) -> None:
    """Every worker pre-trains alike, on one device. A strategy's scope holds only in its thread."""
    if not tf.distribute.has_strategy():
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def pretrain(
    autoencoder: StackedDenoisingAutoencoder, words: sparse.csr_array, decay: float, seed: int
) -> None:
    """Sets all the weights of a sigmoid autoencoder, for these inputs between 0 and 1."""
    rng, inputs = np.random.default_rng(seed), words
    output_biases = [autoencoder.output_bias, *autoencoder.decoder_biases]
    for depth, units in enumerate(autoencoder.units):
        layer = StackedDenoisingAutoencoder(
            [units], autoencoder.noise, input_dim=inputs.shape[1], seed=seed + depth
        )
        layer.build((None, inputs.shape[1]))
        layer.output_bias.assign(special.logit(inputs.mean(0)).clip(*BIAS_BOUNDS)[:, None])
        _train(layer, inputs, decay, rng)
        for kernels in (autoencoder.encoder_kernels, autoencoder.decoder_kernels):
            if kernels:
                kernels[depth].assign(layer.encoder_kernels[0])
        autoencoder.encoder_biases[depth].assign(layer.encoder_biases[0])
        output_biases[depth].assign(tf.reshape(layer.output_bias, output_biases[depth].shape))
        inputs = layer.encode(as_inputs({"x": inputs})["x"]).numpy()


def _train(
    layer: StackedDenoisingAutoencoder, inputs: Any, decay: float, rng: np.random.Generator
) -> None:
    reads_words = sparse.issparse(inputs)
    optimizer = RowAdam(LEARNING_RATE)
    optimizer.build(layer.trainable_weights, layer.tables if reads_words else ())

    def step(batch: dict[str, Any]) -> None:
        x, columns = batch["x"], batch.get("columns")
        with tf.GradientTape() as tape:
            outputs = layer(x, columns, training=True)
            clean = tf.scatter_nd(x.indices, x.values, x.dense_shape) if reads_words else x
            errors = tf.nn.sigmoid_cross_entropy_with_logits(clean, outputs["reconstruction"])
            loss = tf.reduce_mean(tf.reduce_sum(errors, 1)) + decay * layer.squared_kernels(columns)
            if reads_words:
                excess = tf.reduce_mean(outputs["code"], 0) - ACTIVE_SHARE
                loss += SPARSITY_WEIGHT * tf.reduce_sum(tf.square(excess))
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)

    traced, n_steps = Traced(step), WORD_STEPS if reads_words else INNER_STEPS
    size = min(BATCH_ITEMS, inputs.shape[0])
    for number in range(n_steps):
        optimizer.annealing.assign(min(1, 2 * (1 - number / n_steps)))
        batch = {"x": inputs[rng.choice(inputs.shape[0], size, replace=False)]}
        if reads_words:
            batch["columns"], batch["x"] = compact(batch["x"])
        traced(as_inputs(batch))
