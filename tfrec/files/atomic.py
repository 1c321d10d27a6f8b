"""Writing a file so that a failure leaves the earlier one whole, and nothing else behind."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tfrec.files.paths import local_path

_DRAFT_PREFIX = ".tfrec-draft-"
_IN_USE = ".in-use"  # locked for as long as the draft's writer lives


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` only if the block succeeds."""
    target = local_path(path).resolve()
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} is a folder or a device. Give the name of a file.")
    with draft_folder(target.parent) as folder:
        draft = folder / Path(path).name
        yield draft
        flush(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def draft_folder(parent: str | Path) -> Iterator[Path]:
    """Gives an empty hidden folder in `parent`, and removes it afterwards.

    Drafts hold users' ids, so those that a killed process left in `parent` are removed first.
    """
    parent = local_path(parent)
    parent.mkdir(parents=True, exist_ok=True)
    for earlier in parent.glob(f"{_DRAFT_PREFIX}*"):
        _remove_if_abandoned(earlier)
    with (
        tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=parent) as folder,
        FileLock(Path(folder, _IN_USE)),
        tempfile.TemporaryDirectory(dir=folder) as contents,
    ):
        yield Path(contents)


def _remove_if_abandoned(folder: Path) -> None:
    # A writer locks its folder before it puts contents there. Being locked, gone or another
    # account's are all OSErrors, and all mean that the folder is not ours to remove.
    with suppress(OSError):
        if any(entry.is_dir() for entry in folder.iterdir()):
            with FileLock(folder / _IN_USE, timeout=0):
                pass
            shutil.rmtree(folder)


def turn_lock(path: str | Path) -> FileLock:
    """The lock under which programs that read, change and write `path` take turns."""
    target = local_path(path).resolve()
    return FileLock(target.with_name(f".{target.name}.lock"))


def flush(path: Path) -> None:
    """Makes sure that the file is on the disk before a rename points to it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
