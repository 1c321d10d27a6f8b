"""Limits on input, each well above real use."""

MAX_K = 100_000
MAX_HISTORY = 100_000  # fresh events of one user in one request
MAX_TEXT_LENGTH = 1_000_000  # characters in one cell
MAX_CELL_VALUES = 100_000  # values in one list cell
MAX_TFLITE_BYTES = 2_100_000_000  # of tables; the format ends at 2 GiB


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise ValueError(f"{what} is {amount:,}, over the limit of {limit:,}.")
