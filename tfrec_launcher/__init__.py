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
from tfrec_launcher.messages import with_flags


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The variable outranks the backend in Keras's own settings file.
    if (backend := os.environ.get("KERAS_BACKEND") or "tensorflow") != "tensorflow":
        _say("error", f"tfrec runs on TensorFlow, but KERAS_BACKEND is {backend!r}. Unset it.")
        return 1
    os.environ["KERAS_BACKEND"] = backend
    try:
        with _native_output_hidden(), warnings.catch_warnings():
            from tfrec import cli

            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            cli.run(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, FloatingPointError, RuntimeError) as error:
        _say("error", error)
        return 1
    except MemoryError:
        _say("error", "out of memory. Use fewer rows, with --filter, or a larger machine.")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _say(kind: str, message: object) -> None:
    print(f"tfrec: {kind}: {with_flags(' '.join(str(message).split()))}", file=sys.stderr)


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
