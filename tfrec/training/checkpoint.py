"""A backup after each epoch, from which an interrupted `fit` resumes."""

import tempfile
from pathlib import Path
from typing import Any

import h5py
import keras

from tfrec.files.atomic import replacing
from tfrec.files.paths import local_path


class Checkpoint(keras.callbacks.Callback):
    """Like Keras's `BackupAndRestore`, but atomic, and safe for workers that share the folder.

    Args:
        folder: Where to keep the backup. It is removed when the training ends.
        job: Tells this run from others, whose backups are not resumed.
    """

    def __init__(self, folder: str | Path, job: str) -> None:
        super().__init__()
        self.folder, self.job = local_path(folder), job

    def _backups(self) -> dict[int, Path]:
        found = self.folder.glob(f"{self.job}-epoch-*.weights.h5")
        return {int(path.name.split("-")[-1].split(".")[0]): path for path in found}

    def _is_chief(self) -> bool:
        return self.model.distribute_strategy.extended.should_checkpoint or not getattr(
            self.model.distribute_strategy, "cluster_resolver", None
        )

    def restore(self, model: keras.Model) -> int:
        """Loads the latest backup, if there is one, and returns how many epochs it holds."""
        backups = self._backups()
        if backups:
            keras.saving.load_weights(model, backups[max(backups)])
            with h5py.File(backups[max(backups)]) as file:
                for state, values in zip(_noise_states(model), file["noise"], strict=True):
                    state.assign(values)
        return max(backups, default=0)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # Reading a variable can take every worker, so the others save too, to nowhere.
        with tempfile.TemporaryDirectory() as nowhere:
            folder = self.folder if self._is_chief() else Path(nowhere)
            with replacing(folder / f"{self.job}-epoch-{epoch + 1}.weights.h5") as draft:
                self.model.save_weights(draft)
                with h5py.File(draft, "a") as file:
                    file["noise"] = [state.numpy() for state in _noise_states(self.model)]
        self._remove(keep=epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self._remove(keep=None)

    def _remove(self, keep: int | None) -> None:
        for epoch, path in self._backups().items() if self._is_chief() else ():
            if epoch != keep:
                path.unlink()


def _noise_states(model: keras.Model) -> list[keras.Variable]:
    """The states of the layers' random generators, which Keras doesn't count as weights."""
    return [x for x in model.variables if x.name == "seed_generator_state"]
