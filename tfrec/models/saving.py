"""The `.keras` file of all models: arguments in its config, weights by role, and data as assets."""

import inspect
import json
import zipfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import h5py
import keras
import numpy as np

from tfrec.data.schema import Schema
from tfrec.data.storage import load_data, save_data, unpacked
from tfrec.files.atomic import replacing
from tfrec.models import format_1
from tfrec.models.arguments import ClonedOutputs
from tfrec.runtime import refuse_forked
from tfrec.tensors import array_view, overwrite
from tfrec.training.roles import weights_by_role

FORMAT_VERSION = 2
WEIGHTS_FILE = "model.weights.h5"


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model file has format version {version}, and this tfrec reads up to "
            f"{FORMAT_VERSION}. Upgrade tfrec to open it."
        )


def load(path: str | Path) -> Any:
    """Opens a `.keras` file, with plain errors for one that is missing or damaged.

    Unlike `keras.saving.load_model`, it unpacks nothing into the system's temporary folder.
    """
    with Path(path).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not a whole .keras file: it is truncated, or no model.")
        try:
            return _read(zipfile.ZipFile(file))
        except (zipfile.BadZipFile, KeyError, OSError) as error:
            raise ValueError(f"{path} is damaged, or no model: {error}") from error
        except TypeError as error:
            # Keras wraps what `from_config` raises in a dump of the whole config.
            cause = error.__context__
            while isinstance(cause, TypeError):
                cause = cause.__context__
            raise ValueError(f"{path} can't be loaded. {cause or error}") from error


def _read(archive: zipfile.ZipFile) -> Any:
    config = json.loads(archive.read("config.json"))
    if "format_version" not in config["config"]:
        raise KeyError("it is a Keras file, but not of a tfrec model")
    model = keras.saving.deserialize_keras_object(config)
    with unpacked(zipfile.Path(archive, WEIGHTS_FILE)) as file, h5py.File(file) as weights:
        weights.visititems(_refuse_outside)
        model.load_own_variables(weights["vars"])
    model.load_assets(zipfile.Path(archive, "assets/"))
    return model


def _refuse_outside(name: str, entry: Any) -> None:
    if isinstance(entry, h5py.Dataset) and (entry.external or entry.is_virtual):
        raise KeyError(f"the weight {name} refers to another file")


class Saving:
    """The methods through which Keras saves, loads and clones a `Recommender`."""

    def members(self) -> dict[str, Any]:
        """The models that are inside this one, by role. Each stores its own weights and data."""
        return {}

    def _leaves(self: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
        for role, member in self.members().items():
            yield from member._leaves(f"{prefix}{role}/")
        if not self.members():
            yield prefix, self

    # Keras stores each layer that it finds in `layers` or in `dir`, under its place in the graph.
    # These two show it none, and leave all the weights to `save_own_variables`.

    def _obj_type(self) -> str:
        return "Layer"

    def __dir__(self) -> list[str]:
        return [name for name, _ in inspect.getmembers(type(self), inspect.isroutine)]

    def _run_through_graph(self, inputs: Any, **options: Any) -> Any:
        outputs = super()._run_through_graph(inputs, **options)  # type: ignore[misc]
        if {"operation_fn", "call_fn"} <= options.keys():  # as only `clone_model` calls it
            outputs = ClonedOutputs(outputs)
            outputs.original = self
        return outputs

    def get_config(self: Any) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "schema": asdict(self.schema), **self.arguments}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = dict(config)
        check_format(version := arguments.pop("format_version"))
        arguments = format_1.arguments(cls, arguments) if version == 1 else arguments
        schema = Schema.from_dict(arguments.pop("schema"))
        arguments = {n: keras.saving.deserialize_keras_object(x) for n, x in arguments.items()}
        return cls(schema, **arguments)  # type: ignore[call-arg]

    def save(self, filepath: str | Path, overwrite: bool = True) -> None:
        """Writes a `.keras` file, with the training events. A failure leaves the old file."""
        refuse_forked()
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"The file's name must end in .keras. Received: {filepath}")
        _check_overwrite(filepath, overwrite)
        # Keras's own writer would put the users' ids in the system's temporary folder.
        with replacing(filepath) as draft, zipfile.ZipFile(draft, "w") as archive:
            config = keras.saving.serialize_keras_object(self)
            archive.writestr("metadata.json", json.dumps({"keras_version": keras.__version__}))
            archive.writestr("config.json", json.dumps(config))
            with h5py.File(weights := draft.with_name(WEIGHTS_FILE), "w") as file:
                self.save_own_variables(file.create_group("vars"))
            archive.write(weights, WEIGHTS_FILE)
            weights.unlink()
            self.save_assets(draft.parent / "assets")
            for asset in sorted(draft.parent.glob("assets/**/*.*")):
                archive.write(asset, asset.relative_to(draft.parent))

    def save_weights(self: Any, filepath: str | Path, overwrite: bool = True) -> None:
        """Writes a `.weights.h5` file, which has no ids or events."""
        _check_overwrite(filepath, overwrite)
        with replacing(filepath) as draft:
            keras.saving.save_weights(self, draft)

    def load_weights(self: Any, filepath: str | Path) -> None:
        keras.saving.load_weights(self, filepath)
        for _, model in self._leaves():
            _given_weights(model, model.fitted)

    def set_weights(self: Any, weights: list[np.ndarray]) -> None:
        keras.Model.set_weights(self, weights)
        for _, model in self._leaves():
            _given_weights(model, fitted=True)

    def save_own_variables(self, store: Any) -> None:
        for prefix, model in self._leaves():
            model.build_optimizer()
            store[f"{prefix}fitted"] = np.float32(model.fitted)
            for role, weight in weights_by_role(model).items():
                store[f"{prefix}weights/{role}"] = array_view(weight)
            for number, variable in enumerate(model.optimizer.variables):
                store[f"{prefix}optimizer/{number}"] = array_view(variable)

    def load_own_variables(self, store: Any) -> None:
        for prefix, model in self._leaves():
            model.build_optimizer()
            model.state.stale = True
            if f"{prefix}fitted" not in store:
                file = store.file if isinstance(store, h5py.Group) else store.h5_file
                format_1.load_weights(model, file, format_1.folder(self, prefix))
                continue
            model.state.fitted = bool(np.asarray(store[f"{prefix}fitted"]))
            for role, weight in weights_by_role(model).items():
                if f"{prefix}weights/{role}" not in store:
                    raise ValueError(f"The file has no weight {role!r}.")
                overwrite(weight, store[f"{prefix}weights/{role}"])
            _load_optimizer(model.optimizer, store, f"{prefix}optimizer/")

    def save_assets(self, dir_path: str | Path) -> None:
        for prefix, model in self._leaves():
            Path(dir_path, prefix).mkdir(parents=True, exist_ok=True)
            save_data(model.data, Path(dir_path, prefix))

    def load_assets(self, dir_path: str | zipfile.Path) -> None:
        root = Path(dir_path) if isinstance(dir_path, str) else dir_path
        for prefix, model in self._leaves():
            if model.state.from_format_1:
                prefix = format_1.folder(self, prefix)
            model.data = load_data(root / prefix if prefix else root)
            format_1.complete(model)


def _check_overwrite(filepath: str | Path, overwrite: bool) -> None:
    if not overwrite and Path(filepath).exists():
        raise FileExistsError(f"{filepath} exists, and overwrite is False.")


def _given_weights(model: Any, fitted: bool) -> None:
    """A new model that is given trained weights takes them to be trained on its events."""
    model.state.fitted, model.state.stale, model.state.provisional = fitted, True, False
    events = model.data.events
    if fitted and not events.trained.any():
        model.data = model.data.with_events(events.marked_trained(np.ones(len(events), bool)))
    format_1.complete(model)


def _load_optimizer(optimizer: keras.optimizers.Optimizer, store: Any, prefix: str) -> None:
    """As Keras does, it passes over the state of another kind of optimizer, with a warning."""
    state: list[Any] = []
    while f"{prefix}{len(state)}" in store:
        state.append(store[f"{prefix}{len(state)}"])
    if [values.shape for values in state] != [x.shape for x in optimizer.variables]:
        optimizer.load_own_variables({})
        return
    for variable, values in zip(optimizer.variables, state, strict=True):
        overwrite(variable, values)
