"""Gives memory back once a process has had no tasks for a while, since a worker is not told of the end."""

import contextlib
import threading
from collections.abc import Callable, Iterator

PATIENCE = 5.0
"""The idle seconds before memory is given back. Pinning it is slow, so it should outlast a short pause."""


class IdleWatch:
    """Counts the tasks that are running, and starts a timer when the last one ends."""

    def __init__(self) -> None:
        self._lock, self._busy = threading.Lock(), 0
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def busy(self, release: Callable[[], None]) -> Iterator[None]:
        """`release` is called, on another thread, if nothing is busy for a while after this."""
        with self._lock:
            self._busy += 1
            if self._timer is not None:
                self._timer.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
                if not self._busy:
                    self._timer = threading.Timer(PATIENCE, release)
                    self._timer.daemon = True
                    self._timer.start()
