"""Keeps a long run's memory from creeping up.

Chunks are allocated on many threads and freed on others, and glibc keeps the freed pages in each thread's
arena. Handing them back after every block costs a tenth of the time, so it is done now and then.
"""

import ctypes
import functools
import os
import sys
import time

_EVERY = 1.0
"""Seconds."""

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim = getattr(_libc, "malloc_trim", None)
_last = time.monotonic()


def return_free_memory() -> None:
    global _last
    if _trim is not None and time.monotonic() > _last + _EVERY:
        _last = time.monotonic()
        _trim(0)


@functools.cache
def share_arenas() -> None:
    """With eight arenas a core, glibc rarely reuses a freed chunk. With one for two cores, a job meets far
    fewer page faults. This lasts as long as the process, so it yields to the user's own choice."""
    is_chosen = "MALLOC_ARENA_MAX" in os.environ or "arena_max" in os.environ.get("GLIBC_TUNABLES", "")
    if _libc is not None and _trim is not None and not is_chosen:
        _libc.mallopt(_ARENA_MAX, max(len(os.sched_getaffinity(0)) // 2, 1))


@functools.cache
def keep_little() -> None:
    """For a strict budget. Left alone, glibc keeps up to 64 MiB free at the top of each arena, beyond the
    reach of `malloc_trim`. This costs up to a tenth of the time, and lasts as long as the process."""
    if _libc is not None and _trim is not None:
        _libc.mallopt(_MMAP_THRESHOLD, 5 * 2**20)  # chunks stay below it
        _libc.mallopt(_TRIM_THRESHOLD, 8 * 2**20)
