"""`fit` over a `Dataset`: which events to train on, for how long, and on which replica."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData, Scale
from tfrec.training.batches import Batch, Batches
from tfrec.training.callbacks import Anneal, StopOnDivergence
from tfrec.training.checkpoint import Checkpoint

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
    for name in ("y", "sample_weight", "class_weight", "validation_split"):
        if options.pop(name, None) is not None:
            raise ValueError(
                f"fit takes no {name}. Labels and weights are columns of the Dataset, and "
                "validation_data takes one of its splits."
            )
    for name, number in (("epochs", epochs), ("batch_size", batch_size)):
        if number is not None and number < 1:
            raise ValueError(f"{name} must be at least 1. Received: {number}")
    updating = bool(model.data.events.trained.any())
    chosen = np.ones(len(model.data.events), bool)
    if isinstance(x, Dataset):
        model.data, chosen = _holding(model.data, x, updating)
    elif x is not None and not isinstance(x, tf.data.Dataset):
        raise TypeError(f"fit takes a tfrec.Dataset. Received: {type(x).__name__}")
    if updating and epochs is None:
        chosen = model.rows_to_update(chosen)

    model.before_fit(updating)
    if isinstance(x, tf.data.Dataset):
        steps = int(x.cardinality())
        steps = steps if steps > 0 else options.get("steps_per_epoch") or sum(1 for _ in x)
        batches, stream = None, _shared_out(model, x)
    else:
        batches = model.batches(model.data, chosen, batch_size, training=True)
        steps, stream = batches.size, _endless(model, batches, options.get("initial_epoch", 0))
    if validation_data is not None:
        size = options.pop("validation_batch_size", None) or batch_size
        options["validation_data"], n_batches = held_out(model, validation_data, size)
        options.setdefault("validation_steps", n_batches)
    options.setdefault("steps_per_epoch", steps)

    own = [
        Anneal(UPDATE_STEP if updating else 1.0, model.weights_changed),
        *model.fit_callbacks(batches, updating),
    ]
    epochs = model.default_epochs(steps, updating) if epochs is None else epochs
    own.append(StopOnDivergence())
    if checkpoint is not None:
        own.append(Checkpoint(checkpoint, _job_name(model, epochs)))
    trained, before = model.data.events.trained, model.data.events.trained.copy()
    trained |= chosen
    model.data_changed()
    try:
        return keras.Model.fit(
            model,
            stream,
            epochs=epochs,
            callbacks=[*own, *(callbacks or [])],
            **(options | {"shuffle": False}),
        )
    except BaseException:
        trained[:] = before  # so that the next call resumes the same schedule
        model.data_changed()
        raise
    finally:
        model._initial_epoch = None
        model.weights_changed()


def _job_name(model: "Recommender", epochs: int) -> str:
    """The same for the same model, events and epochs."""
    settings = [model.schema, epochs, *(x for x in model.arguments.values() if not callable(x))]
    digest = zlib.crc32(repr(settings).encode())
    for values in (
        model.data.events.user,
        model.data.events.item,
        *model.data.events.columns.values(),
    ):
        digest = zlib.crc32(np.ascontiguousarray(values).data, digest)
    return f"{type(model).__name__}-{digest:08x}"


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
    chosen = np.zeros(len(merged), bool)
    chosen[rows] = True
    return data.with_events(merged), chosen


def _endless(model: "Recommender", batches: Batches, initial_epoch: int) -> Any:
    """Every epoch's batches in one stream. A worker builds only its own replicas' shares."""
    seed = [model.seed, int(model.optimizer.iterations.numpy())]

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        n_shards = context.num_replicas_in_sync
        local = n_shards // context.num_input_pipelines
        shards = range(context.input_pipeline_id * local, (context.input_pipeline_id + 1) * local)

        def generate() -> Iterator[Batch]:
            # By now a restored checkpoint has told Keras where to resume.
            for epoch in count(model._initial_epoch or initial_epoch):
                yield from batches.epoch([*seed, epoch], shards, n_shards)

        return batches.from_generator(generate)

    return _distributed(model, for_worker)


def _shared_out(model: "Recommender", dataset: tf.data.Dataset) -> Any:
    """Whole batches for each replica in turn: a batch's arrays can't be cut along one axis."""
    return _distributed(
        model, lambda c: dataset.repeat().shard(c.num_input_pipelines, c.input_pipeline_id)
    )


def _distributed(model: "Recommender", for_worker: Any) -> Any:
    if model.distribute_strategy.num_replicas_in_sync == 1:
        return for_worker(tf.distribute.InputContext())
    return model.distribute_strategy.distribute_datasets_from_function(for_worker)


def held_out(model: "Recommender", data: Any, batch_size: int | None) -> tuple[Any, int | None]:
    """Batches that score the data from what the model holds, and how many there are."""
    if isinstance(data, tf.data.Dataset):
        return data, None
    if not isinstance(data, Dataset):
        raise TypeError(f"Expected a tfrec.Dataset to evaluate on. Received: {type(data).__name__}")
    batches = batches_of(model, data, batch_size, training=False)

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        # Every replica scores every batch, which leaves the means as they are.
        local = context.num_replicas_in_sync // context.num_input_pipelines
        return batches.from_generator(lambda: batches.epoch([model.seed], [0] * local)).repeat()

    return _distributed(model, for_worker), batches.size


def batches_of(
    model: "Recommender", data: Dataset, batch_size: int | None, training: bool
) -> Batches:
    view, rows = model.data.with_test(data)
    chosen = np.zeros(len(view.events), bool)
    chosen[rows] = True
    return model.batches(view, chosen, batch_size, training)
