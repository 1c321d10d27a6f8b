"""The `.keras` format of all models."""

import zipfile
from pathlib import Path
from typing import Any

import keras

FORMAT_VERSION = 1


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model file has format version {version}, and this tfrec reads up to "
            f"{FORMAT_VERSION}. Upgrade tfrec to open it."
        )


def load(path: str | Path) -> Any:
    """`keras.saving.load_model`, with plain errors for a file that is missing or damaged."""
    with Path(path).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not a whole .keras file: it is truncated, or no model.")
    try:
        return keras.saving.load_model(path)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise ValueError(f"{path} is damaged, or no model: {error}") from error
    except TypeError as error:
        # Keras wraps what `from_config` raises in a dump of the whole config.
        cause = error.__context__
        while isinstance(cause, TypeError):
            cause = cause.__context__
        raise ValueError(f"{path} can't be loaded. {cause or error}") from error
