"""The measuring loop of `benchmark` and `profile`."""

import time
from collections.abc import Callable, Iterator

from armpy.errors import ArmpyError
from armpy.tools.settings import Progress

FEWEST_RUNS = 5


def rounds(seconds: float, activity: str, progress: Progress) -> Iterator[None]:
    """Yield until `seconds` have passed, and at least `FEWEST_RUNS` times."""
    if not 0 <= seconds < float("inf"):
        raise ArmpyError(f"the seconds to measure for must be finite and not negative, got {seconds}")
    start, done = time.perf_counter(), 0
    while (fraction := min(done / FEWEST_RUNS, (time.perf_counter() - start) / (seconds or 1e-9))) < 1:
        progress(activity, fraction)
        yield
        done += 1


def time_of(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
