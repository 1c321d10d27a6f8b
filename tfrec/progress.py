"""A progress bar for long steps outside `fit`."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tqdm.auto import tqdm

QUIET_SECONDS = 2


@contextmanager
def progress(total: int, title: str, unit: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each amount done. A bar appears only once the step is slow."""
    started, done, bar = time.monotonic(), 0.0, None

    def advance(amount: float) -> None:
        nonlocal done, bar
        done += amount
        if bar is not None:
            bar.update(amount)
        elif done < total and time.monotonic() - started > QUIET_SECONDS:
            options = {
                "initial": done,
                "unit": f" {unit}",
                "leave": False,
                "disable": None,
                "unit_scale": True,
            }
            bar = bars.enter_context(tqdm(desc=title, total=total, **options))

    with ExitStack() as bars:
        yield advance
