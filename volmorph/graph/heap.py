"""Keeps a long run's memory from creeping up.

Chunks are allocated on many threads and freed on others, and glibc keeps the freed pages in each thread's
arena. Handing them back after every block costs a tenth of the time, so it is done now and then.
"""

import ctypes
import functools
import sys
import time

_EVERY = 1.0
"""Seconds."""

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim = getattr(_libc, "malloc_trim", None)
_last = time.monotonic()


def return_free_memory() -> None:
    global _last
    if _trim is not None and time.monotonic() > _last + _EVERY:
        _last = time.monotonic()
        _trim(0)


@functools.cache
def keep_little() -> None:
    """For a strict budget. Left alone, glibc keeps up to 64 MiB free at the top of each arena, beyond the
    reach of `malloc_trim`. This costs up to a tenth of the time, and lasts as long as the process."""
    if _libc is not None and _trim is not None:
        _libc.mallopt(_MMAP_THRESHOLD, 5 * 2**20)  # chunks stay below it
        _libc.mallopt(_TRIM_THRESHOLD, 8 * 2**20)
