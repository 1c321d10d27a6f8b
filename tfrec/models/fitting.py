"""`fit` over a `Dataset`: which events to train on, for how long, and on which replica."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.arrays import marked
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData, Scale
from tfrec.data.storage import checksum
from tfrec.training.batches import Batches
from tfrec.training.callbacks import Anneal, StopOnDivergence
from tfrec.training.checkpoint import Checkpoint
from tfrec.training.feed import Feed

if TYPE_CHECKING:
    from tfrec.models.base import Recommender

UPDATE_STEP = 0.3  # of the learning rate, for a model that has been trained before


def fit(
    model: "Recommender",
    x: Any,
    epochs: int | None,
    batch_size: int | None,
    callbacks: Any,
    validation_data: Any,
    checkpoint: Any,
    options: dict[str, Any],
) -> keras.callbacks.History:
    _check_arguments(x, epochs, batch_size, options)
    updating = bool(model.data.events.trained.any())
    chosen = np.ones(len(model.data.events), bool)
    if isinstance(x, Dataset):
        model.data, chosen = _holding(model.data, x, updating)
    if updating and epochs is None:
        chosen = model.rows_to_update(chosen)
    model.before_fit(updating)
    model.weights_changed()

    batches = None
    if isinstance(x, tf.data.Dataset):
        steps = max(0, int(x.cardinality())) or options.get("steps_per_epoch") or sum(1 for _ in x)
    else:
        batches = model.batches(model.data, chosen, batch_size, training=True)
        steps = batches.size
    epochs = epochs or model.default_epochs(steps, updating)
    seed = [model.seed, int(model.optimizer.iterations.numpy())]
    own = [
        Anneal(UPDATE_STEP if updating else 1.0, model.weights_changed),
        *model.fit_callbacks(batches, updating),
        StopOnDivergence(),
    ]
    options = {"steps_per_epoch": steps, "initial_epoch": 0} | options | {"shuffle": False}
    if checkpoint is not None:
        own.append(backups := Checkpoint(checkpoint, _job_name(model, epochs, steps)))
        options["initial_epoch"] = backups.restore(model) or options["initial_epoch"]

    with ExitStack() as stack:
        if batches is None:
            stream = _shared_out(model, x)
        else:
            feed = stack.enter_context(closing(Feed(lambda: batches, seed)))
            stream = _endless(model, feed, options["initial_epoch"])
        if validation_data is not None:
            size = options.pop("validation_batch_size", None) or batch_size
            held, n_batches = stack.enter_context(held_out(model, validation_data, size))
            options = {"validation_data": held, "validation_steps": n_batches} | options
        stack.enter_context(_training_on(model, chosen))
        return keras.Model.fit(
            model, stream, epochs=epochs, callbacks=[*own, *(callbacks or [])], **options
        )


def _check_arguments(
    x: Any, epochs: int | None, batch_size: int | None, options: dict[str, Any]
) -> None:
    if x is not None and not isinstance(x, Dataset | tf.data.Dataset):
        raise TypeError(f"fit takes a tfrec.Dataset. Received: {type(x).__name__}")
    for name in ("y", "sample_weight", "class_weight", "validation_split"):
        if options.pop(name, None) is not None:
            raise ValueError(
                f"fit takes no {name}. Labels and weights are columns of the Dataset, and "
                "validation_data takes one of its splits."
            )
    for name, number in (("epochs", epochs), ("batch_size", batch_size)):
        if number is not None and number < 1:
            raise ValueError(f"{name} must be at least 1. Received: {number}")


@contextmanager
def _training_on(model: "Recommender", chosen: np.ndarray) -> Iterator[None]:
    """Marks the events as trained, unless the training fails: the next call then resumes it."""
    before = model.data
    model.data = before.with_events(before.events.marked_trained(chosen))
    try:
        yield
    except BaseException:
        model.data = before
        raise
    finally:
        model.weights_changed()


def _job_name(model: "Recommender", epochs: int, steps: int) -> str:
    """The same for the same model, data and training."""
    optimizer = model.optimizer.get_config() | {"name": type(model.optimizer).__name__}
    arguments = [type(x).__name__ if callable(x) else x for x in model.arguments.values()]
    settings = repr([arguments, optimizer, model.loss, epochs, steps])
    return f"{type(model).__name__}-{zlib.crc32(settings.encode(), checksum(model.data)):08x}"


def _holding(data: EncodedData, given: Dataset, updating: bool) -> tuple[EncodedData, np.ndarray]:
    """The data that a model holds once it is fitted to `given`, and the rows to train on."""
    data.check_columns(given)
    if not len(given):
        raise ValueError("The data has no rows to train on.")
    events = data.encode(given)
    if not (events.user.all() and events.item.all()):
        raise ValueError(
            "The data has users or items that the model does not know. "
            "Use model = model.extend(data), and then model.fit()."
        )
    if not updating:
        # Events that the model was built with but is not given may be a test split.
        return replace(data, events=events, scale=Scale.of(given)), np.ones(len(events), bool)
    merged, rows = data.events.merge(events)
    return data.with_events(merged), marked(rows, len(merged))


def _endless(model: "Recommender", feed: Feed, first_epoch: int) -> Any:
    """Every epoch's batches in one stream. A worker builds only its own replicas' shares."""

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        first = context.input_pipeline_id * _local_replicas(context)
        shards = range(first, first + _local_replicas(context))
        return feed.endless(first_epoch, shards, context.num_replicas_in_sync)

    return _distributed(model, for_worker)


def _shared_out(model: "Recommender", dataset: tf.data.Dataset) -> Any:
    """Whole batches for each replica in turn: a batch's arrays can't be cut along one axis."""
    return _distributed(
        model, lambda c: dataset.repeat().shard(c.num_input_pipelines, c.input_pipeline_id)
    )


def _local_replicas(context: tf.distribute.InputContext) -> int:
    return context.num_replicas_in_sync // context.num_input_pipelines


def _distributed(model: "Recommender", for_worker: Callable) -> Any:
    if model.distribute_strategy.num_replicas_in_sync == 1:
        return for_worker(tf.distribute.InputContext())
    return model.distribute_strategy.distribute_datasets_from_function(for_worker)


@contextmanager
def held_out(
    model: "Recommender", data: Any, batch_size: int | None
) -> Iterator[tuple[Any, int | None]]:
    """Batches that score the data from what the model holds, and how many there are."""
    if isinstance(data, tf.data.Dataset):
        yield data, None
        return
    if not isinstance(data, Dataset):
        raise TypeError(f"Expected a tfrec.Dataset to evaluate on. Received: {type(data).__name__}")
    batches = batches_of(model, model.data, data, batch_size, training=False)
    with closing(Feed(lambda: batches, [model.seed])) as feed:
        # Every replica scores every batch, which leaves the means as they are.
        yield (
            _distributed(model, lambda context: feed.repeated(_local_replicas(context))),
            feed.size,
        )


def as_tf_dataset(model: "Recommender", data: Dataset, batch_size: int | None) -> tf.data.Dataset:
    # Batches can hold what `before_fit` sets. Each fit replaces `model.data`, and so renews them.
    latest = lru_cache(1)(lambda held: batches_of(model, held, data, batch_size, training=True))
    return Feed(lambda: latest(model.data), [model.seed]).one_epoch()


def batches_of(
    model: "Recommender", held: EncodedData, data: Dataset, batch_size: int | None, training: bool
) -> Batches:
    view, rows = held.with_test(data)
    return model.batches(view, marked(rows, len(view.events)), batch_size, training)
