"""A progress bar for long steps outside `fit`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

QUIET_SECONDS = 2


@contextmanager
def progress(total: int, title: str, unit: str) -> Iterator[Callable[[float], object]]:
    """Gives a function to call with each amount done. A bar appears only once the step is slow."""
    options = {"delay": QUIET_SECONDS, "leave": False, "disable": None, "unit_scale": True}
    with tqdm(desc=title, total=total, unit=f" {unit}", **options) as bar:
        yield bar.update
