"""Every layer against its equations in NumPy, and what all layers keep."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from tests.layers import sequence_equations, time_equations
from tfrec import layers

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def attention_by_loops(layer, history, targets, real=None, visible=None):
    real = np.ones(history.shape[:2]) if real is None else real
    heads, output, target, salience = layer.get_weights()
    dim, found = history.shape[2], np.zeros((*targets.shape[:2], history.shape[2]))
    for row, events in enumerate(history):
        query, key, value = np.split(events @ heads, 3, 1)
        mixed = np.zeros_like(events)
        for i in np.flatnonzero(real[row]):
            near = [
                j
                for j in np.flatnonzero(real[row])
                if layer.band is None or 0 <= j - i < layer.band
            ]
            for head in np.split(np.arange(dim), layer.num_heads):
                mixed[i, head] = (
                    softmax(key[near][:, head] @ query[i, head] / len(head) ** 0.5)
                    @ value[near][:, head]
                )
        encoded = events + mixed @ output
        for t, vector in enumerate(targets[row]):
            seen = encoded[(real[row] * (1 if visible is None else visible[row, t])) > 0]
            if len(seen):
                found[row, t] = softmax(seen @ (vector @ target + salience) / dim**0.5) @ seen
    return found


def autoencode(layer, x):
    first, second, b1, b2, b3, b4 = layer.get_weights()
    code = expit(expit(x @ first + b1) @ second + b2)
    return {"code": code, "reconstruction": expit(code @ second.T + b3) @ first.T + b4[:, 0]}


def mlp(layer, user, attention, slots):
    for_user, for_item, for_product, output, bias = layer.get_weights()
    items, users = np.einsum("ul,ilk->uik", attention, slots), user[:, None]
    return (
        expit(users @ for_user + items @ for_item + (users * items) @ for_product + bias) - 0.5
    ) @ output


def read_memory(layer, controller):
    logits = unit(controller @ layer.key_kernel.numpy()) @ unit(layer.addresses.numpy()).T
    return softmax(np.exp(layer.log_strength.numpy()) * logits, 1) @ layer.memory.numpy()


def scan_memory(layer, events, marks, state, targets, newer):
    """Event by event, as the paper's erase and add: each slot's running mean and its weight."""

    def address(x):
        cosines = unit(layer.addresses.numpy()) @ x / np.sqrt(x @ x + 0.01)
        return softmax(np.exp(layer.log_strength.numpy()) * cosines)

    reads = np.zeros((*targets.shape[:2], 2, 5))
    for row, target, kind in np.ndindex(reads.shape[:3]):
        start = state[row].reshape(-1, 2, 5)[:, kind].astype(float)
        means, sizes = start[:, :4] / start[:, 4:], start[:, 4]
        for place in reversed(range(newer[row, target], events.shape[1])):
            weights = address(events[row, place]) * marks[row, place, kind]
            sizes = sizes + weights
            rates = (weights / sizes)[:, None]
            means = means * (1 - rates) + rates * events[row, place]
        shares = address(targets[row, target]) * sizes
        reads[row, target, kind] = [*shares @ means / (shares.sum() + 1), np.log1p(shares.sum())]
    return reads.reshape(*targets.shape[:2], -1)


def pooled(layer, weights, vectors):
    kernel, bias = layer.get_weights()
    return (
        4
        / (3 + abs(weights).sum(1, keepdims=True))
        * (weights @ vectors)
        @ (np.eye(4) + kernel / 4)
        + bias
    )


IDS = np.int32([2, 0, 1])
# By name: the constructor's arguments, the inputs, and the equations.
CASES = {
    "BagSum": (
        {},
        [tf.sparse.from_dense(normal(3, 3)), normal(3, 4)],
        lambda _, bags, x: tf.sparse.to_dense(bags).numpy() @ x,
    ),
    "DotInteraction": (
        {},
        [normal(3, 4), normal(3, 2), normal(3, 2, 4)],
        lambda _, p, a, z: np.einsum("uk,ul,ilk->ui", p, a, z),
    ),
    "FeatureEmbedding": (
        {"input_dim": 4, "output_dim": 2, "n_groups": 2, "by_field": True},
        [tf.sparse.from_dense(np.diag(normal(4))[[3, 0, 3]]), np.int32([1, 0, 1])],
        lambda x, rows, fields: (
            np.eye(2)[fields][:, :, None]
            * (tf.sparse.to_dense(rows).numpy() @ x.embeddings.numpy()[:, :2])[:, None]
        ),
    ),
    "GatedAttentionUnit": (
        {"n_slots": 2, "l2": 0.1},
        [normal(3, 4), normal(3, 2, 5)],
        lambda x, p, z: np.einsum("ul,ulk->uk", softmax(p @ x.kernel.numpy(), 1), z),
    ),
    "HistoryPooling": ({}, [normal(3, 3), normal(3, 4)], pooled),
    "InteractionAttention": (
        {"num_heads": 2, "band": 2},
        [normal(3, 5, 4), normal(3, 2, 6)],
        attention_by_loops,
    ),
    "Lookup": ({"input_dim": 4, "output_dim": 2}, [IDS], lambda x, ids: x.table.numpy()[ids]),
    "MLPInteraction": ({"units": 5}, [normal(3, 4), normal(3, 2), normal(3, 2, 4)], mlp),
    "OrthogonalMapping": (
        {"epsilon": 1e-9},
        [normal(3, 4), normal(3, 4)],
        lambda _, f, r: f - (f * unit(r)).sum(1, keepdims=True) * unit(r),
    ),
    "PreferenceGate": (
        {},
        [normal(3, 4), normal(3, 2)],
        lambda x, h, r: np.hstack(
            [h * expit(h @ x.short_kernel.numpy()), r * expit(r @ x.long_kernel.numpy())]
        ),
    ),
    "StackedDenoisingAutoencoder": ({"units": [5, 2], "noise": 0.4}, [normal(3, 7)], autoencode),
    "UserMemory": (
        {"n_slots": 3},
        [
            normal(2, 6, 4),
            abs(normal(2, 6, 2)),
            abs(normal(2, 3, 10)),
            normal(2, 3, 4),
            np.int32([[6, 2, 0], [0, 0, 5]]),
        ],
        scan_memory,
    ),
    "UserMemoryNetwork": (
        {"n_slots": 6, "slot_dim": 4, "margin": 0.1},
        [normal(3, 5)],
        read_memory,
    ),
    "VariationalEmbedding": (
        {"input_dim": 4, "output_dim": 3, "n_groups": 2},
        [IDS],
        lambda x, ids: x.embeddings.numpy()[ids, :3],
    ),
    **sequence_equations.CASES,
    **time_equations.CASES,
}


def built(name, *inputs, **options):
    """The layer with random weights, so that no term of its equations is zero."""
    layer = getattr(layers, name)(**(CASES[name][0] | options))
    layer(*(inputs or CASES[name][1]))
    layer.set_weights(
        [normal(*weight.shape) for weight in layer.weights]
        if name != "UserMemoryNetwork"
        else [RNG.normal(size=w.shape) for w in layer.weights]
    )
    return layer


@pytest.mark.parametrize("name", layers.__all__)
def test_layer_follows_its_equations(name):
    _, inputs, equations = CASES[name]
    layer = built(name)
    found, expected = layer(*inputs), equations(layer, *inputs)
    for key, values in expected.items() if isinstance(expected, dict) else [(None, expected)]:
        np.testing.assert_allclose(found[key] if key else found, values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", layers.__all__)
def test_layer_works_in_a_functional_model_that_is_saved(name, tmp_path):
    options, inputs, _ = CASES[name]
    layer = built(name)
    symbols = keras.tree.map_structure(
        lambda x: keras.Input(
            x.shape[1:], dtype=x.dtype.name, sparse=isinstance(x, tf.SparseTensor)
        ),
        inputs,
    )
    keras.Model(symbols, layer(*symbols)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    tensors = keras.tree.map_structure(keras.ops.convert_to_tensor, inputs)
    keras.tree.map_structure(np.testing.assert_allclose, loaded(tensors), layer(*inputs))
    config = loaded.layers[-1].get_config()
    assert all(np.array_equal(config[key], value) for key, value in options.items())


@pytest.mark.parametrize("band", [None, 1, 3])
def test_attention_respects_masks_and_gives_zeros_for_an_empty_history(band):
    history, targets = normal(3, 5, 4), normal(3, 2, 6)
    real = np.float32([[1, 1, 1, 1, 0], [0, 0, 0, 0, 0], [1, 0, 1, 1, 1]])
    visible = np.float32(RNG.random((3, 2, 5)) < 0.7)
    layer = built("InteractionAttention", band=band)
    found = layer(history, targets, real, visible)
    np.testing.assert_allclose(
        found, attention_by_loops(layer, history, targets, real, visible), atol=1e-3
    )
    assert not found.numpy()[1].any()


def test_batch_matmul_has_the_gradients_of_matmul():
    for flip in (False, True):
        pair = [
            tf.constant(normal(2, 3, 4)),
            tf.constant(normal(2, 5, 4) if flip else normal(2, 4, 5)),
        ]
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(pair)
            totals = [
                tf.sin(layers.products.batch_matmul(*pair, flip)),
                tf.sin(tf.matmul(*pair, transpose_b=flip)),
            ]
        for ours, theirs in zip(*(tape.gradient(total, pair) for total in totals), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_orthogonal_mapping_leaves_feedback_alone_without_a_reference():
    noisy = tf.Variable(normal(2, 4))
    with tf.GradientTape() as tape:
        clean = layers.OrthogonalMapping()(noisy, np.zeros((2, 4), np.float32))
    np.testing.assert_array_equal(clean, noisy)
    assert np.isfinite(tape.gradient(clean, noisy)).all()


def test_the_mlp_splits_exactly():
    layer, user, item = built("MLPInteraction"), normal(3, 4), normal(3, 4)
    base, slope = layer.linearise(user, item)
    np.testing.assert_allclose(
        base + np.sum(slope * item, 1),
        np.diag(mlp(layer, user, np.ones((3, 1)), item[:, None])),
        atol=1e-4,
    )


def test_variational_embedding_adds_the_weighted_kl_and_noise_of_its_size():
    layer = built("VariationalEmbedding")
    layer.set_weights([weight / 5 for weight in layer.get_weights()])
    weights, groups = np.float32([1, 2, 0.5]), np.int32([0, 1, 1])
    layer(IDS, weights, groups, training=True)
    mean, std = (
        x.numpy() for x in layer.posterior(layer.embeddings.numpy()[IDS], None, None, False)
    )
    prior = np.exp(layer.prior_log_std().numpy())[groups]
    divergence = np.log(prior / std) + (std**2 + mean**2) / (2 * prior**2) - 0.5
    assert float(layer.losses[0]) == pytest.approx(weights @ divergence.sum(1), rel=1e-4)
    samples = layer(np.full(5000, 2, np.int32), training=True).numpy()
    np.testing.assert_allclose(samples.std(0), std[0], rtol=0.05)


def test_autoencoder_reads_sparse_rows_and_a_subset_of_columns():
    x = np.float32([[1, 0, 0, 2, 0, 0, 0], [0, 0, 0, 1, 0, 3, 0], [0] * 7])
    layer, columns = built("StackedDenoisingAutoencoder", input_dim=7), np.int32([0, 3, 5])
    part, whole = layer(tf.sparse.from_dense(x[:, columns]), columns), autoencode(layer, x)
    np.testing.assert_allclose(part["code"], whole["code"], atol=1e-5)
    np.testing.assert_allclose(
        part["reconstruction"], whole["reconstruction"][:, columns], atol=1e-5
    )


@pytest.mark.parametrize("tied", [True, False])
def test_autoencoder_alone_learns_to_fill_in_what_is_masked(tied):
    topics = np.float32(RNG.random((4, 30)) < 0.3)
    x, words = topics[RNG.integers(0, 4, 512)], keras.Input((30,))
    model = keras.Model(
        words,
        layers.StackedDenoisingAutoencoder([16, 8], 0.5, tied, "tanh")(words)["reconstruction"],
    )
    model.compile(keras.optimizers.Adam(0.03), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(x, x, epochs=10, verbose=0)
    assert ((model(x * (RNG.random(x.shape) < 0.7)).numpy() > 0) == x).mean() > 0.97


def test_a_stored_memory_and_the_events_since_give_the_memory_of_them_all():
    layer = built("UserMemory")
    events, marks, state, targets, _ = CASES["UserMemory"][1]
    stored = layer(events[:, 2:], marks[:, 2:], state)
    expected = scan_memory(layer, events, marks, state, targets, np.zeros((2, 3), int))
    np.testing.assert_allclose(layer(events[:, :2], marks[:, :2], stored, targets), expected, 1e-3)


def test_a_write_follows_erase_and_add_whatever_the_row_order():
    layer, controller = built("UserMemoryNetwork"), normal(9, 5)
    before, weights = layer.memory.numpy(), layer.address(controller).numpy()
    shares = (weights / np.maximum(weights.sum(0), 1)).T
    expected = before * (
        1 - shares @ expit(controller @ layer.erase_kernel.numpy())
    ) + shares @ np.tanh(controller @ layer.add_kernel.numpy())
    layer(controller)
    np.testing.assert_array_equal(layer.memory, before)
    for rows in (controller, controller[::-1]):
        layer.memory.assign(before)
        layer(rows, training=True)
        np.testing.assert_allclose(layer.memory, expected, atol=1e-5)


def test_what_is_written_is_read_back_and_slots_do_not_collapse():
    """The triplet loss alone teaches the memory to hold each kind of user's own item."""
    kinds, items = normal(8, 16), unit(normal(8, 12))
    layer = layers.UserMemoryNetwork(64, 12, write_rate=0.5, margin=1.0)
    optimizer = keras.optimizers.Adam(0.03)
    layer(kinds)

    @tf.function
    def step(controller, positives, negatives):
        with tf.GradientTape() as tape:
            layer(controller, positives, negatives, training=True)
            loss = sum(layer.losses)
        weights = [layer.add_kernel, layer.erase_kernel]
        optimizer.apply(tape.gradient(loss, weights), weights)

    for _ in range(150):
        kind = RNG.integers(0, 8, 64)
        step(
            kinds[kind] + 0.1 * normal(64, 16),
            items[kind, None],
            items[(kind[:, None] + np.arange(1, 8)) % 8],
        )
    assert ((unit(layer(kinds).numpy()) @ items.T).argmax(1) == np.arange(8)).sum() >= 7
    used = layer.address(kinds).numpy().argmax(1)
    assert len(set(used)) >= 6  # 8 random keys in 64 slots often share one or two
    assert np.linalg.matrix_rank(layer.memory.numpy()[used], tol=0.1) >= 6
