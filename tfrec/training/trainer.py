"""The Keras steps that all models share: a loss in named terms, and right sparse updates."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrec.tracing import Traced
from tfrec.training.optimizers import RowAdam, sum_repeats


class Trainer(keras.Model):
    """A Keras model whose loss is its own, and whose batches are (inputs, targets) dicts."""

    train_function: Any
    test_function: Any
    #: What `compile(loss=)` may name, by Keras's function names.
    accepted_losses: tuple[str, ...] = ()
    #: The terms of `loss_terms` that `fit` logs beside their sum.
    logged_terms: tuple[str, ...] = ()
    _LOSS_ALIASES: ClassVar = {
        "mse": "mean_squared_error",
        "mae": "mean_absolute_error",
        "bce": "binary_crossentropy",
    }

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        raise NotImplementedError

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        """The batch's mean losses by name. Their sum is minimised."""
        raise NotImplementedError(f"{type(self).__name__} must define loss_terms.")

    def labels_and_predictions(self, targets: dict, outputs: Any) -> tuple[Any, Any] | None:
        """What the metrics of `compile` compare, or None if the model predicts no label."""
        return None

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """As in Keras. The model brings its own optimizer and loss, so calling this is optional."""
        name = getattr(loss, "name", getattr(loss, "__name__", loss))
        name = self._LOSS_ALIASES.get(str(name).lower(), name)
        if loss is not None and name not in self.accepted_losses:
            choices = f"one of {list(self.accepted_losses)}, or " if self.accepted_losses else ""
            raise ValueError(
                f"This {type(self).__name__} can't use the loss {loss!r}. Pass {choices}no loss."
            )
        if kwargs.get("jit_compile") is True:
            raise ValueError(
                "jit_compile=True is not supported: batches are sparse and vary in shape."
            )
        with self.distribute_strategy.scope():
            optimizer = self.default_optimizer() if optimizer is None else optimizer
            super().compile(
                optimizer, **(kwargs | {"jit_compile": False, "steps_per_execution": 1})
            )
            self._untracked.means = {t: keras.metrics.Mean(name=t) for t in self.logged_terms}
        self.loss = name

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._untracked = _Untracked()
        self._forward = Traced(lambda inputs: self(self._shaped(inputs)))
        self.compile()

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, *self._untracked.means.values()]

    def get_compile_config(self) -> dict[str, Any]:
        return super().get_compile_config() | {"loss": self.loss}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self._maybe_symbolic_build()

    def build_optimizer(self) -> None:
        with self.distribute_strategy.scope():
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Keras would draw a batch here to build what is built, which fails on several workers.
        self.build_optimizer()

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            self.train_function = self._on_iterator(self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            self.test_function = self._on_iterator(self.test_step)

    def _on_iterator(self, step: Callable) -> Callable:
        """Traces a step once. Keras's own function traces again as the shapes of batches vary."""
        graphs: dict[str, Any] = {}

        def run(iterator: Any) -> dict[str, Any]:
            self.distribute_strategy.run(step, args=(next(iterator),))
            return self.get_metrics_result()

        def run_graph(iterator: Any) -> dict[str, Any]:
            key = repr(iterator.element_spec)
            if key not in graphs:
                graphs[key] = tf.function(run, autograph=False).get_concrete_function(iterator)
            return graphs[key](iterator)

        return run if self.run_eagerly else run_graph

    def forward(self, inputs: dict[str, Any]) -> Any:
        """The outputs for a batch outside training, as arrays, from a graph that is traced once."""
        return tf.nest.map_structure(np.asarray, self._forward(inputs))

    def _shaped(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """The inputs that the graph takes, with the sizes that it knows."""
        return {
            name: inputs[name] if spec.sparse else tf.ensure_shape(inputs[name], spec.shape)
            for name, spec in self.input.items()
        }

    def train_step(self, data: tuple[dict, dict]) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            terms = self._terms(data, training=True)
            # The replicas' gradients are added up.
            loss = terms["loss"] / self.distribute_strategy.num_replicas_in_sync
        if weights := self.trainable_weights:
            gradients = tape.gradient(loss, weights)
            if not isinstance(self.optimizer, RowAdam):
                gradients = [sum_repeats(gradient) for gradient in gradients]
            self.optimizer.apply(gradients, weights)
        return terms

    def test_step(self, data: tuple[dict, dict]) -> dict[str, Any]:
        return self._terms(data, training=False)

    def _terms(self, data: tuple[dict, dict], training: bool) -> dict[str, tf.Tensor]:
        """The batch's loss and its terms, which also go into the epoch's means."""
        inputs, targets = data
        inputs = self._shaped(inputs)
        # Layers keep their losses in lists that all replicas share. The scope gives each its own.
        with keras.StatelessScope(collect_losses=True) as scope:
            outputs = self(inputs, training=training)
        penalties = [
            *scope.losses,
            *(x.regularizer(x) for x in self.trainable_weights if x.regularizer),
        ]
        for variable in self.non_trainable_variables:
            if (written := scope.get_current_value(variable)) is not None:
                variable.assign(written)
        terms = self.loss_terms(inputs, targets, outputs)
        if penalties and training:
            terms["penalty"] = tf.add_n(penalties)
        terms["loss"] = tf.add_n(list(terms.values()))
        for mean in (self._loss_tracker, *self._untracked.means.values()):
            mean.update_state(terms.get(mean.name, 0.0), sample_weight=targets.get("count", 1.0))
        if self._compile_metrics is not None:
            compared = self.labels_and_predictions(targets, outputs)
            if compared is None:
                raise ValueError(
                    f"This {type(self).__name__} predicts no rating or click for the metrics of "
                    "compile. Measure its lists with tfrec.evaluate."
                )
            self._compile_metrics.update_state(*(tf.reshape(x, [-1, 1]) for x in compared))
        return terms


class _Untracked:
    """What Keras must not track, and so leaves out of saved files."""

    def __init__(self) -> None:
        self.means: dict[str, keras.metrics.Mean] = {}
