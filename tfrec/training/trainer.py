"""How a model is trained: what it defines for that, and the Keras steps that all models share."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.training import settings
from tfrec.training.batches import Batches
from tfrec.training.blocks import block_epochs
from tfrec.training.optimizers import RowAdam, sum_repeats
from tfrec.training.roles import in_role_order
from tfrec.training.term_means import TermMeans

COLD = 0.1  # the weight of the layers' losses at the start of a warm-up
HEAD_START = 3.0  # of the default optimizer: a row's first step is four times as long


@dataclass
class TrainingState:
    """Where a model's training stands. Keras neither tracks nor saves it.

    Attributes:
        fitted: Whether the weights have been trained, loaded or set.
        provisional: Whether the events are only those given to the constructor, and nothing has
            happened since. The first `fit` then says which of them are the training data.
        stale: Whether the weights have changed since the verbs last read them.
        unsolved: Whether they have been stepped since `solve` last ran.
        from_format_1: Whether they are from a file of format 1, whose migration is not complete.
        batched: The training sets that `to_tf_dataset` was asked for, while provisional.
        means: The epoch's mean of each term of the loss.
    """

    fitted: bool = False
    provisional: bool = False
    stale: bool = False
    unsolved: bool = False
    from_format_1: bool = False
    batched: list[Dataset] = field(default_factory=list)
    means: TermMeans = field(default_factory=TermMeans)


class Trainer(keras.Model):
    """A Keras model with a loss of its own, whose batches are (inputs, targets) dicts.

    Args:
        learning_rate: The default optimizer's step size.
        seed: Seeds the batches.
        **kwargs: The arguments of a functional `keras.Model`.
    """

    #: What `predict` gives: "score", "rating" or "click".
    predicts = "score"
    #: A weight that rises from 0 to 1 early in a first training, and the layers' losses with it.
    #: Under their full KL term from the start, embeddings of little data would never leave zero.
    warm_up: keras.Variable | None = None
    data: EncodedData
    state: TrainingState
    train_function: Any
    test_function: Any

    def __init__(self, learning_rate: float = 0.01, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.seed = learning_rate, seed
        self.compile()

    # What a model defines

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        """Batches that teach the `chosen` rows of `data.events`. The other rows are history."""
        raise NotImplementedError

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        """The batch's mean losses by name. Their sum is minimised, and each is logged.

        An entry "prediction" is no loss: the metrics of `compile` compare it with the targets'
        "label".
        """
        raise NotImplementedError

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        return RowAdam(self.learning_rate, head_start=HEAD_START)

    def default_epochs(self, steps: int, updating: bool) -> int:
        """How long to train, with so many steps in an epoch, anew or after earlier training."""
        return block_epochs(steps, updating) if self.trainable_weights else 1

    def rows_to_update(self, chosen: np.ndarray) -> np.ndarray:
        """The rows that a trained model's default `fit` goes over."""
        return chosen

    def around_training(
        self, rehearse: Callable[[], object] | None
    ) -> AbstractContextManager[None]:
        """Surrounds a `fit`. `rehearse` trains briefly and silently on whatever `self.data` is.

        It is None where the caller has made the batches, and only those may be trained on.
        """
        return nullcontext()

    def before_fit(self, updating: bool) -> None:
        """Sets the weights that are counted or prepared from `self.data`."""

    def solve(self) -> dict[str, float]:
        """Sets the weights that a solver gives, after each epoch, and returns terms of the loss."""
        return {}

    # Compiling

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """As in Keras. The model brings its own optimizer and loss, so calling this is optional."""
        accepted = settings.LOSSES_BY_PREDICTION[self.predicts] if self.trainable_weights else []
        name = settings.loss_name(loss, accepted, type(self).__name__)
        options = settings.compile_options(optimizer, kwargs)
        if self.predicts == "score" and options.get("metrics"):
            raise ValueError(
                f"This {type(self).__name__} predicts no rating or click for the metrics of "
                "compile. Measure its lists with tfrec.evaluate."
            )
        with self.distribute_strategy.scope():
            super().compile(self.default_optimizer() if optimizer is None else optimizer, **options)
            self.state.means = TermMeans()
        self.loss = name

    def get_compile_config(self) -> dict[str, Any]:
        return super().get_compile_config() | {"loss": self.loss}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        """In an order that no edit of the graph changes, since the optimizer's state has it."""
        return in_role_order(super().trainable_weights)

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return self.trainable_weights

    def build_optimizer(self) -> None:
        if not self.optimizer.built:
            options = {"tables": _tables(self)} if isinstance(self.optimizer, RowAdam) else {}
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_weights, **options)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Keras would draw a batch here to build what is built, which fails on several workers.
        self.build_optimizer()

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, self.state.means]

    def compare_labels(self, labels: Any, predictions: Any) -> None:
        """Updates the metrics of `compile`."""
        columns = (tf.reshape(tf.cast(x, tf.float32), [-1, 1]) for x in (labels, predictions))
        self.compute_metrics(None, *columns)

    # Steps

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            self.train_function = self._traced_once(self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            self.test_function = self._traced_once(self.test_step)

    def _traced_once(self, step: Callable) -> Callable:
        """Keras's own function would trace the step again as the shapes of batches vary."""

        def run(batch: Any) -> dict[str, Any]:
            self.distribute_strategy.run(step, args=(batch,))
            return self.get_metrics_result()

        on_batch = tf.function(run, autograph=False, reduce_retracing=True)
        on_iterator = tf.function(lambda iterator: run(next(iterator)), autograph=False)
        graphs: dict[str, Any] = {}

        def run_next(iterator: Any) -> dict[str, Any]:
            if self.run_eagerly or not hasattr(iterator, "element_spec"):  # as in train_on_batch
                return (run if self.run_eagerly else on_batch)(next(iterator)[:2])
            key = repr(iterator.element_spec)
            if key not in graphs:
                graphs[key] = on_iterator.get_concrete_function(iterator)
            return graphs[key](iterator)

        return run_next

    def train_step(self, data: tuple[dict, dict]) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            terms = self._terms(data, training=True)
            # The replicas' gradients are added up.
            loss = terms["loss"] / self.distribute_strategy.num_replicas_in_sync
        gradients = tape.gradient(loss, self.trainable_weights)
        if not isinstance(self.optimizer, RowAdam):
            gradients = [sum_repeats(gradient) for gradient in gradients]
        self.optimizer.apply(gradients, self.trainable_weights)
        return terms

    def test_step(self, data: tuple[dict, dict]) -> dict[str, Any]:
        return self._terms(data, training=False)

    def _terms(self, data: tuple[dict, dict], training: bool) -> dict[str, tf.Tensor]:
        """The batch's loss and its terms, which also go into the epoch's means."""
        inputs, targets = data
        # Layers keep their losses in lists that all replicas share. The scope gives each its own.
        with keras.StatelessScope(collect_losses=True) as scope:
            outputs = self(inputs, training=training)
        for variable in self.non_trainable_variables:
            if (written := scope.get_current_value(variable)) is not None:
                variable.assign(written)
        terms = self.loss_terms(targets, outputs)
        if "prediction" in terms:
            self.compare_labels(targets["label"], terms.pop("prediction"))
        regularised = (x.regularizer(x) for x in self.trainable_weights if x.regularizer)
        warmth = 1.0 if self.warm_up is None else COLD + (1 - COLD) * self.warm_up
        if training and (penalties := [*(warmth * x for x in scope.losses), *regularised]):
            terms["penalty"] = tf.add_n(penalties)
        loss, count = tf.add_n(list(terms.values())), targets.get("count", 1.0)
        self.metrics[0].update_state(loss, sample_weight=count)
        self.state.means.update_state(terms, count)
        return terms | {"loss": loss}


def _tables(model: keras.Model) -> list[keras.Variable]:
    """The weights that layers gather rows from."""
    found = []
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            found += _tables(layer)
        elif isinstance(layer, keras.layers.Embedding):
            found.append(layer.embeddings)
        else:
            found += getattr(layer, "tables", [])
    return found
