"""Splitting one CPU kernel over threads, for arrays in memory. Inside a dask task there is one."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

BYTES_PER_THREAD = 2**21
"""Work on fewer bytes would be over before a second thread had started."""

_allowed: ContextVar[int] = ContextVar("threads", default=1)


@contextlib.contextmanager
def allow_threads(count: int) -> Iterator[None]:
    """Let the kernels that are called in this context use so many threads."""
    token = _allowed.set(count)
    try:
        yield
    finally:
        _allowed.reset(token)


def threads_for(nbytes: int) -> int:
    """Return the number of threads that work on so many bytes repays, within what is allowed."""
    return max(1, min(_allowed.get(), nbytes // BYTES_PER_THREAD))


def split(length: int, parts: int) -> list[tuple[int, int]]:
    """Split `range(length)` into at most `parts` even pieces, each a start and a stop."""
    parts = max(min(parts, length), 1)
    return list(itertools.pairwise(length * k // parts for k in range(parts + 1)))


def run_all(function: Callable[[T], R], jobs: Sequence[T], threads: int) -> list[R]:
    if threads == 1 or len(jobs) == 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, jobs))


def over_range(function: Callable[[int, int], R], length: int, nbytes: int) -> list[R]:
    """Call `function(start, stop)` on pieces that cover `range(length)`, for work on `nbytes` in all."""
    threads = threads_for(nbytes)
    return run_all(lambda piece: function(*piece), split(length, threads), threads)
