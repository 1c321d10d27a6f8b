"""Starts the `tfrec` command.

Importing `tfrec` imports TensorFlow, which takes seconds and prints. This package stands outside
it, so that `--help` is quick and errors are one line.
"""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfrec_launcher.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with _native_output_hidden(), warnings.catch_warnings():
            from tfrec import cli

            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            getattr(cli, arguments.command)(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, FloatingPointError, RuntimeError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _say(kind: str, message: object) -> None:
    print(f"tfrec: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


@contextmanager
def _native_output_hidden() -> Iterator[None]:
    """TensorFlow's C++ logs ignore its own settings. Python's stderr still gets through."""
    if sys.stderr is not sys.__stderr__ or os.environ.get("TFREC_VERBOSE"):
        yield
        return
    original = sys.stderr
    with (
        os.fdopen(os.dup(2), "w", buffering=1) as sys.stderr,
        Path(os.devnull).open("w") as nothing,
    ):
        os.dup2(nothing.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(sys.stderr.fileno(), 2)
            sys.stderr = original
