"""A bounded pool of page-locked host memory, which a GPU copies several times faster than ordinary memory.

CuPy's own pool rounds each buffer up to a power of two and keeps them all, outside any budget.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, host_block
from volmorph.windows import Shape, ceil_div

LEAST_LIMIT = 2**25
"""The bytes that may be pinned when no task has asked for more."""
_PAGE = 4096
_SIZES_IN_OCTAVE = 8
"""Sizes are rounded up by at most an eighth, so that blocks of nearly one size share their buffers."""
_LOOSEST_FIT = 4
"""An idle buffer is reused only if it is at most this many times the size that is wanted."""


class PinnedPool:
    """Lends page-locked buffers as arrays, and takes each back once no array views it."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        """`allocate` gives a buffer of so many bytes, or raises `MemoryError`."""
        self.limit = LEAST_LIMIT
        self.total = 0
        """The bytes of all buffers, whether in use or idle."""
        self._allocate, self._lock = allocate, threading.Lock()
        self._idle: list[tuple[int, Any]] = []
        # The collector may return a buffer at any time, even on a thread that holds the lock.
        self._returned: deque[tuple[int, Any]] = deque()

    def allow(self, size: int) -> None:
        """Set the limit, so that arrays of so many bytes in all can be pinned at a time."""
        self.limit = max(size + size // _SIZES_IN_OCTAVE, LEAST_LIMIT)

    def array(self, shape: Shape, dtype: DType) -> Block:
        """An array in pinned memory, or in ordinary memory if the limit or the system allows no more."""
        size = math.prod(shape) * dtype.itemsize
        if (found := self._take(_rounded(size))) is None:
            return host_block(shape, dtype)
        lease = np.frombuffer(found[1], np.uint8, size)
        # Every view keeps `lease` alive, as its base.
        weakref.finalize(lease, self._returned.append, found).atexit = False
        return lease.view(dtype).reshape(shape)

    def release(self) -> None:
        """Give the idle buffers back to the system, and forget the limit."""
        with self._lock:
            self.limit = LEAST_LIMIT
            self._shrink_to(0)

    def _take(self, size: int) -> tuple[int, Any] | None:
        with self._lock:
            self._shrink_to(self.limit)
            fitting = [(n, k) for k, (n, _) in enumerate(self._idle) if size <= n <= _LOOSEST_FIT * size]
            if fitting:
                return self._idle.pop(min(fitting)[1])
            if self.total - sum(n for n, _ in self._idle) + size > self.limit:
                return None
            self._shrink_to(self.limit - size)
            self.total += size
        try:
            # Pinning is slow, so other threads go on meanwhile.
            return size, self._allocate(size)
        except MemoryError:
            with self._lock:
                self.total -= size
            return None

    def _shrink_to(self, total: int) -> None:
        """Drop idle buffers, the longest unused first."""
        while self._returned:
            self._idle.append(self._returned.popleft())
        while self._idle and self.total > total:
            self.total -= self._idle.pop(0)[0]


def _rounded(size: int) -> int:
    step = max((1 << size.bit_length()) // (2 * _SIZES_IN_OCTAVE), _PAGE)
    return max(ceil_div(size, step), 1) * step
