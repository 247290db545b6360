"""An arena allocator, whose memory one task after another reuses, since fresh pages are slow to fault in."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

LEAST = 2**20
"""Smaller arrays are left to the allocator, which reuses their memory by itself."""
_PAGE = 4096

_local = threading.local()


class Arena:
    """A first-fit allocator. It lends the lowest free span, so it touches little more than its peak use.

    A span is free again once no array views it. So a block may safely outlive its task.
    """

    def __init__(self, size: int) -> None:
        memory = np.empty(size + _PAGE, np.uint8)
        self._memory = memory[-memory.ctypes.data % _PAGE :][:size].data
        self._lent: dict[int, int] = {}
        """Where each span starts and stops. Any thread may remove one, but only the arena's user adds."""

    def take(self, size: int) -> NDArray[np.uint8] | None:
        """Return so many bytes, which start on a page, or None if there is no room."""
        start = 0
        for begins, ends in sorted(self._lent.copy().items()):
            if begins - start >= size:
                break
            start = ends
        if start + size > len(self._memory):
            return None
        # Views of an array that wraps a buffer keep that very array alive, not the one behind the buffer.
        span = np.frombuffer(self._memory, np.uint8, size, start)
        self._lent[start] = start + size + -size % _PAGE
        weakref.finalize(span, self._lent.pop, start).atexit = False
        return span


@contextlib.contextmanager
def lending(idle: list[Arena], size: int) -> Iterator[None]:
    """Let `borrowed` serve this thread from an idle arena, or from a new one that is idle afterwards."""
    outer = getattr(_local, "arena", None)
    try:
        arena = idle.pop()
    except IndexError:
        arena = Arena(size)
    _local.arena = arena
    try:
        yield
    finally:
        _local.arena = outer
        idle.append(arena)


def borrowed(size: int) -> NDArray[np.uint8] | None:
    """Return bytes from this thread's arena, or None if it has no arena, no space, or the size is small."""
    arena: Arena | None = getattr(_local, "arena", None) if size >= LEAST else None
    return None if arena is None else arena.take(size)
