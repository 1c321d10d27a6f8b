"""What the package needs of the process that it runs in."""

import os

# Before Keras is imported, which would fail in its own way on a backend that is not installed.
_backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
if _backend == "tensorflow":
    import keras

    _backend = keras.backend.backend()  # which a keras.json may have set
if _backend != "tensorflow":
    raise ImportError(
        f"tfrec needs Keras's TensorFlow backend, and this process has {_backend!r}. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

_first_process: int | None = None


def refuse_forked() -> None:
    """TensorFlow's threads don't survive a fork, so a child would wait for them for ever."""
    global _first_process
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used a model, and TensorFlow can't run "
            'after a fork. Start workers with multiprocessing.get_context("spawn"), or load the '
            "model in each worker after the fork."
        )


def refuse_other_precision() -> None:
    policy, floats = keras.config.dtype_policy().name, keras.config.floatx()
    if (policy, floats) != ("float32", "float32"):
        raise ValueError(
            "tfrec's models compute in float32, and have no mixed precision. Keras has the dtype "
            f'policy {policy!r} and floatx {floats!r}: set both to "float32".'
        )
