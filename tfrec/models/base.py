"""`Recommender`: the verbs that every model has, and saving."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.dataset import Dataset
from tfrec.data.schema import Schema
from tfrec.data.storage import load_data, save_data
from tfrec.files.atomic import replacing
from tfrec.models import fitting, updating
from tfrec.models.definition import Definition
from tfrec.models.saving import FORMAT_VERSION, check_format
from tfrec.ranking import verbs
from tfrec.ranking.api import Verbs
from tfrec.ranking.scorer import Scorer
from tfrec.training.callbacks import check_finite


class Recommender(Verbs, Definition):
    """The base of all models: a functional Keras model that holds its training events.

    A subclass calls `self.hold(data)`, builds its graph, and passes `inputs` (a dict) and
    `outputs` to this constructor. It then defines `batches`, `loss_terms`, `item_tables` and
    `encode_users`. Its constructor's arguments after `data` are saved for it.
    """

    def __repr__(self) -> str:
        state = "fitted" if self.data.events.trained.any() else "not fitted"
        sizes = (len(self.data.users) - 1, len(self.data.items) - 1, len(self.data.events))
        settings = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return "{}({})\n  {:,} users, {:,} items, {:,} events, {}".format(
            type(self).__name__, settings, *sizes, state
        )

    __str__ = __repr__

    # Verbs

    def fit(
        self,
        x: Dataset | tf.data.Dataset | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        callbacks: list[keras.callbacks.Callback] | None = None,
        validation_data: Dataset | tf.data.Dataset | None = None,
        checkpoint: str | Path | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Trains with Keras's `fit`.

        Args:
            x: The events to train on; by default, all that the model holds.
            epochs: By default, a number that suits the size of the data. It is smaller for a
                model that was trained before.
            batch_size: About how many events go in a batch.
            callbacks: Keras callbacks.
            validation_data: Events whose loss is logged after each epoch.
            checkpoint: A folder for a backup after each epoch. An interrupted run resumes from it.
            **kwargs: Further arguments of Keras's `fit`, such as `verbose`.
        """
        return fitting.fit(
            self, x, epochs, batch_size, callbacks, validation_data, checkpoint, kwargs
        )

    def evaluate(self, x: Any = None, batch_size: int | None = None, **kwargs: Any) -> Any:
        """Keras's `evaluate`: the loss and the compiled metrics. See also `tfrec.evaluate`."""
        if kwargs.get("_use_cached_eval_dataset"):  # Keras's own call, in `fit`
            return super().evaluate(x, **kwargs)
        with fitting.held_out(self, x, batch_size) as (batches, steps):
            return super().evaluate(batches, **({"steps": steps} | kwargs))

    def to_tf_dataset(self, data: Dataset, batch_size: int | None = None) -> tf.data.Dataset:
        """One epoch of the batches that `fit` consumes."""
        return fitting.as_tf_dataset(self, data, batch_size)

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        """A rating, a click probability or a score for each (user, item) row, in row order."""
        return verbs.predict(self.pipeline(), self.frame_of(x))

    def frame_of(self, x: pd.DataFrame | Dataset) -> pd.DataFrame:
        """The rows under the model's own column names."""
        if not isinstance(x, Dataset):
            return x
        names = self.data.columns.by_role()
        given = {names[r]: x.interactions[c] for r, c in x.columns.by_role().items() if r in names}
        return x.interactions.assign(**{n: c for n, c in given.items() if n != c.name})

    def extend(
        self, more_data: Dataset | pd.DataFrame | None = None, items: Any = None, retire: Any = None
    ) -> Self:
        """A new model that also knows these events, users and items. Follow it with `fit()`.

        Args:
            more_data: A `Dataset`, or raw rows under the training column names.
            items: A table of items. A row for a known item replaces the features, the name and
                the attributes that it has columns for.
            retire: Items that are never to be listed again.
        """
        return updating.extend(self, more_data, items, retire)

    def forget(self, users: Any) -> Self:
        """A new model without these users' ids, vectors and events."""
        return updating.forget(self, users)

    # Serving state

    def make_scorer(self, **options: Any) -> Scorer:
        check_finite(self)
        return Scorer(self, **options)

    def scorer(self) -> Scorer:
        """The frozen tables that the verbs use, brought up to date."""
        state = self._state
        if state.scorer is None or state.scorer.data is not self.data:
            state.scorer = None  # frees the old tables first
            state.scorer = self.make_scorer()
        elif state.stale:
            check_finite(self)
            state.scorer.refresh()
        state.stale = False
        return state.scorer

    def weights_changed(self) -> None:
        """Call this after assigning to a weight directly, so that the verbs read it again."""
        self._state.stale = True

    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights)
        self.weights_changed()

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        self.build_optimizer()
        super().load_weights(*args, **kwargs)
        self.weights_changed()

    # Saving

    def save(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Writes a `.keras` file, with the training events. A failure leaves the old file."""
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"The file's name must end in .keras. Received: {filepath}")
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        self.build_optimizer()
        with replacing(filepath) as draft:
            super().save(draft, **kwargs)

    def export(
        self,
        filepath: str | Path,
        format: str = "tf_saved_model",
        verbose: Any = None,
        **options: Any,
    ) -> None:
        """Keras's `export`: a SavedModel in this very folder, or a "litert" file.

        The options are those of `tfrec.export.saved_model` or `tfrec.export.tflite`.
        """
        import tfrec.export  # which imports this module

        tfrec.export.export_as(self, filepath, format, **options)

    def get_config(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "schema": asdict(self.schema), **self.arguments}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = dict(config)
        check_format(arguments.pop("format_version"))
        schema = Schema.from_dict(arguments.pop("schema"))
        return cls(
            schema, **{n: keras.saving.deserialize_keras_object(x) for n, x in arguments.items()}
        )

    def save_assets(self, dir_path: str) -> None:
        save_data(self.data, Path(dir_path))

    def load_assets(self, dir_path: str) -> None:
        self.data = load_data(Path(dir_path))
