"""Checks on where a command will write, made before its work and not after."""

import os
from argparse import Namespace
from itertools import combinations, product
from pathlib import Path

from tfrec.cli.tables import TABLES
from tfrec.files.paths import local_path, same_file, split_member, table_files


def check_outputs(arguments: Namespace) -> None:
    """No output may replace the model, an input or another output."""
    given = {name: value for name, value in vars(arguments).items() if value}
    outputs = [given[name] for name in ("out", "target", "by_user", "checkpoint") if name in given]
    outputs += [f"{path}.json" for path in outputs if path.endswith(".tflite")]
    inputs = [split_member(x)[0] for name in TABLES for x in table_files(given.get(name, []))]
    if arguments.command == "update" and "out" not in given:
        outputs.append(given["model"])
    elif "model" in given and arguments.command != "update":
        inputs.append(local_path(given["model"]))
    for output, source in product(outputs, inputs):
        if same_file(output, source):
            raise ValueError(f"{output} would replace the input {source}. Give another name.")
    for one, other in combinations(outputs, 2):
        if same_file(one, other):
            raise ValueError(f"{one} and {other} are one file. Give each output its own name.")
    for output in outputs:
        folder = next((x for x in local_path(output).resolve().parents if x.exists()), Path())
        is_new = not local_path(output).is_dir()
        if is_new and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise PermissionError(f"{output}: can't write in {folder}.")


def check_model_name(path: str) -> None:
    if Path(path).suffix != ".keras" or Path(path).is_dir():
        raise ValueError(f"{path}: the model must be a file whose name ends in .keras.")
