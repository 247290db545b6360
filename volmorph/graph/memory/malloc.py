"""Keeps a long run's memory from creeping up.

Chunks are allocated on many threads and freed on others, and glibc keeps the freed pages in each thread's
arena. Handing them back after every block costs a tenth of the time, so it is done now and then.
"""

import ctypes
import sys
import time

_EVERY = 1.0
"""The least seconds between two returns."""

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim = getattr(_libc, "malloc_trim", None)
_last = time.monotonic()


def return_free_memory() -> None:
    global _last
    if _trim is not None and time.monotonic() > _last + _EVERY:
        _last = time.monotonic()
        _trim(0)
