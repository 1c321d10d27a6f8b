"""The paths that users give."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

Paths = str | Path | Sequence[str | Path]

# `Path` has already folded a URL's two slashes into one. A single letter is a Windows drive.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")


def local_path(path: str | os.PathLike) -> Path:
    """The path, or an error if it is a URL, which would otherwise become a local folder."""
    if _URL.match(os.fspath(path)):
        raise ValueError(
            f"{path} is a URL, and tfrec uses only local files. Give a local path and copy the "
            "file with your storage's own tool, or mount the storage as a folder."
        )
    return Path(path).expanduser()


def table_files(paths: Paths) -> list[Path]:
    """The files that the paths, folders and patterns stand for, each once and in order."""
    files: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = local_path(given)
        exists = split_member(path)[0].exists()
        # Path.glob takes no absolute pattern.
        matches = [str(path)] if exists else glob.glob(str(path), recursive=True)  # noqa: PTH207
        found = [file for match in sorted(map(Path, matches)) for file in _files_in(match)]
        if not found:
            raise FileNotFoundError(f"{given}: there is no such file.")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def split_member(path: Path) -> tuple[Path, str]:
    """Splits `shop.zip/orders.csv` or `shop.xlsx/Orders` into the file and a pattern within it."""
    file = next((x for x in path.parents if x.is_file()), None)
    return (file, path.relative_to(file).as_posix()) if file else (path, "*")


def is_data(path: Path) -> bool:
    """Whether a path within a folder or archive is data, unlike `_SUCCESS` and `.DS_Store`."""
    return not any(part.startswith((".", "_")) and "=" not in part for part in path.parts)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(x for x in path.rglob("*") if x.is_file() and is_data(x.relative_to(path)))


def same_file(one: str | Path, other: str | Path) -> bool:
    """Whether two paths, which need not exist, lead to one file by any spelling or link."""
    one, other = local_path(one).resolve(), local_path(other).resolve()
    return one == other or (one.exists() and other.exists() and one.samefile(other))
