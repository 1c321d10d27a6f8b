"""`fit` over a `Dataset`: which events to train on, for how long, and on which replica."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.arrays import marked
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.mapped import release
from tfrec.data.storage import checksum
from tfrec.runtime import refuse_forked
from tfrec.training.batches import Batches, early_epochs
from tfrec.training.callbacks import Schedule, Solve, StopOnDivergence
from tfrec.training.checkpoint import Checkpoint
from tfrec.training.feed import Feed
from tfrec.training.trainer import Trainer

# A rehearsal with this share of the steps ranks nearly as the whole training does. Small data gets
# up to half of its steps, since tracing takes longer than all of them.
REHEARSAL_SHARE = 0.15
REHEARSAL_STEPS = 50

Callbacks = list[keras.callbacks.Callback]


def fit(
    model: Trainer,
    x: Dataset | tf.data.Dataset | None,
    epochs: int | None,
    batch_size: int | None,
    callbacks: Callbacks,
    checkpoint: Any,
    options: dict[str, Any],
) -> keras.callbacks.History:
    refuse_forked()
    _check_arguments(x, epochs, batch_size)
    updating = bool(model.data.events.trained.any())
    chosen = _take_in(model, x)
    if updating and epochs is None:
        chosen = model.rows_to_update(chosen)

    def rehearse() -> None:
        everything = np.ones(len(model.data.events), bool)
        silent = {"verbose": 0, "steps_per_epoch": options.get("steps_per_epoch")}
        _train(model, None, everything, epochs, batch_size, [], None, silent, briefly=True)

    given_batches = isinstance(x, tf.data.Dataset) and not hasattr(x, "tfrec_source")
    with model.around_training(None if given_batches else rehearse):
        return _train(model, x, chosen, epochs, batch_size, callbacks, checkpoint, options)


def _train(
    model: Trainer,
    x: Dataset | tf.data.Dataset | None,
    chosen: np.ndarray,
    epochs: int | None,
    batch_size: int | None,
    callbacks: Callbacks,
    checkpoint: Any,
    options: dict[str, Any],
    briefly: bool = False,
) -> keras.callbacks.History:
    updating = bool(model.data.events.trained.any())
    callbacks = [Solve(), StopOnDivergence(), *callbacks]
    if not model.trainable_weights:
        with _training_on(model, chosen, updating):
            epochs = epochs or model.default_epochs(1, updating)
            epochs = math.ceil(REHEARSAL_SHARE * epochs) if briefly else epochs
            return _solve(model, epochs, callbacks, **({"verbose": 0} if briefly else options))

    batches = None
    if isinstance(x, tf.data.Dataset):
        steps = max(0, int(x.cardinality())) or options.get("steps_per_epoch") or sum(1 for _ in x)
    else:
        batches = model.batches(model.data, chosen, batch_size)
        steps = batches.size
    epochs = epochs or model.default_epochs(steps, updating)
    if briefly:
        epochs, options["steps_per_epoch"] = _rehearsal(epochs, options["steps_per_epoch"] or steps)
    seed = [model.seed, int(model.optimizer.iterations.numpy())]
    callbacks.insert(0, Schedule(updating))
    options = {"steps_per_epoch": steps, "initial_epoch": 0} | options | {"shuffle": False}
    backups = checkpoint and Checkpoint(checkpoint, _job_name(model, epochs, steps))
    with ExitStack() as stack:
        stack.enter_context(_training_on(model, chosen, updating))
        if backups:
            callbacks.append(backups)
            options["initial_epoch"] = backups.restore(model) or options["initial_epoch"]
        if batches is None:
            stream = _shared_out(model, x)
        else:
            feed = stack.enter_context(closing(Feed(_by_epoch(batches, epochs), steps, seed)))
            stream = _endless(model, feed, options["initial_epoch"])
        return keras.Model.fit(model, stream, epochs=epochs, callbacks=callbacks, **options)


def _rehearsal(epochs: int, steps: int) -> tuple[int, int]:
    """The epochs of a brief training, and the steps in each."""
    total = max(REHEARSAL_SHARE * epochs * steps, min(REHEARSAL_STEPS, epochs * steps / 2))
    return max(1, int(total / steps)), min(steps, math.ceil(total))


def _solve(
    model: Trainer, epochs: int, callbacks: Callbacks, verbose: Any = "auto", initial_epoch: int = 0
) -> keras.callbacks.History:
    """`fit` for a model with nothing to step: an epoch is one call of `solve`, by `Solve`."""
    parameters = {"verbose": verbose, "epochs": epochs, "steps": 1}
    listed = keras.callbacks.CallbackList(callbacks, True, verbose != 0, model, **parameters)
    model.stop_training = False
    logs: dict[str, float] = {}
    listed.on_train_begin()
    for epoch in range(initial_epoch, epochs):
        listed.on_epoch_begin(epoch)
        listed.on_epoch_end(epoch, logs := {})
        if model.stop_training:
            break
    listed.on_train_end(logs)
    return model.history


def _check_arguments(x: Any, epochs: int | None, batch_size: int | None) -> None:
    if x is not None and not isinstance(x, Dataset | tf.data.Dataset):
        raise TypeError(f"fit takes a tfrec.Dataset. Received: {type(x).__name__}")
    for name, number in (("epochs", epochs), ("batch_size", batch_size)):
        if number is not None and number < 1:
            raise ValueError(f"{name} must be at least 1. Received: {number}")
    if isinstance(x, tf.data.Dataset) and batch_size is not None:
        raise ValueError(
            "A tf.data.Dataset is in batches already. Give batch_size to to_tf_dataset."
        )


def _take_in(model: Trainer, x: Any) -> np.ndarray:
    """Makes the model hold the events that it is given, and marks those among all that it holds.

    A new model may have been built from all the data, and its first `fit` given the training split.
    The other rows are then a test, and are left out. No later call drops an event.
    """
    state = model.state
    if isinstance(x, tf.data.Dataset):
        x = getattr(x, "tfrec_source", state.batched[0] if len(state.batched) == 1 else None)
    chosen = None
    if x is not None and state.provisional:
        model.data = model.data.restricted_to(x)
    elif x is not None:
        model.data, chosen = model.data.including(x)
    state.provisional, state.batched = False, []
    return np.ones(len(model.data.events), bool) if chosen is None else chosen


@contextmanager
def _training_on(model: Trainer, chosen: np.ndarray, updating: bool) -> Iterator[None]:
    """Marks the events as trained, unless the training fails: the next call then resumes it."""
    before = model.data
    model.data = before.with_events(before.events.marked_trained(chosen))
    try:
        release()
        model.before_fit(updating)
        release()
        yield
    except BaseException:
        model.data = before
        raise
    finally:
        model.state.stale = True
        release()


def before_batch(model: Trainer) -> None:
    """Does for `train_on_batch` what `fit` does around its steps."""
    if not model.data.events.trained.any():
        with _training_on(model, _take_in(model, tf.data.Dataset.range(0)), updating=False):
            model.state.fitted = True
    model.state.stale = model.state.unsolved = True


def _job_name(model: Any, epochs: int, steps: int) -> str:
    """The same for the same model, data and training."""
    optimizer = model.optimizer.get_config() | {"name": type(model.optimizer).__name__}
    arguments = [type(x).__name__ if callable(x) else x for x in model.arguments.values()]
    settings = repr([arguments, optimizer, model.loss, epochs, steps])
    return f"{type(model).__name__}-{zlib.crc32(settings.encode(), checksum(model.data)):08x}"


def _by_epoch(batches: Batches, epochs: int) -> Callable[[int], Batches]:
    return lambda epoch: (
        batches.early if batches.early and epoch < early_epochs(epochs) else batches
    )


def _endless(model: Trainer, feed: Feed, first_epoch: int) -> Any:
    """Every epoch's batches in one stream. A worker builds only its own replicas' shares."""

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        n_local = context.num_replicas_in_sync // context.num_input_pipelines
        shards = range(
            context.input_pipeline_id * n_local, (context.input_pipeline_id + 1) * n_local
        )
        return feed.endless(first_epoch, shards, context.num_replicas_in_sync)

    return _distributed(model, for_worker)


def _shared_out(model: Trainer, dataset: tf.data.Dataset) -> Any:
    """Whole batches for each replica in turn: a batch's arrays can't be cut along one axis."""
    return _distributed(
        model, lambda c: dataset.repeat().shard(c.num_input_pipelines, c.input_pipeline_id)
    )


def _distributed(model: Trainer, for_worker: Callable) -> Any:
    if model.distribute_strategy.num_replicas_in_sync == 1:
        return for_worker(tf.distribute.InputContext())
    return model.distribute_strategy.distribute_datasets_from_function(for_worker)


def as_tf_dataset(model: Trainer, data: Dataset, batch_size: int | None) -> tf.data.Dataset:
    if not model.trainable_weights:
        raise ValueError(f"{type(model).__name__} is counted or solved, so it has no batches.")

    @lru_cache(1)
    def batches(held: EncodedData) -> Batches:
        if model.state.provisional and not data.earlier:  # its other rows may be a test
            held = held.restricted_to(data)
        view, rows = held.with_test(data)
        return model.batches(view, marked(rows, len(view.events)), batch_size)

    feed = Feed(lambda epoch: batches(model.data), batches(model.data).size, [model.seed])
    dataset = feed.one_epoch()
    # `fit` must know which events it is given, also through a dataset that is made from this one.
    dataset.tfrec_source = data
    if model.state.provisional and not data.earlier and data not in model.state.batched:
        model.state.batched.append(data)
    return dataset
