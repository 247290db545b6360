"""Makes the tasks of one process wait until there is memory for them."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from volmorph import config
from volmorph.kernels.core.devices import gpu, pausing_by

GPU_SLACK = 3
"""A task's demand on a GPU over its plan's: CUDA kernels do not work in place, and the pool rounds up."""
_LONGEST_PAUSE = 10.0
"""The seconds for which paused tasks alone may keep another waiting."""


class Limiter:
    """Shares out one resource, such as a GPU's memory. A task that is alone always gets its turn."""

    def __init__(self) -> None:
        self._taken: list[float] = []
        self._paused: list[float] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, share: float) -> Iterator[None]:
        """Hold a part of the whole, which is 1."""
        with self._changed:
            # A paused task may be waiting for this very one, if its function on the host calls an operator.
            while not self._changed.wait_for(lambda: self._is_free or self._fits(share), _LONGEST_PAUSE):
                if not self._taken:
                    break
            self._taken.append(share)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(share)
                self._changed.notify_all()

    @contextlib.contextmanager
    def paused(self, share: float, kept: float) -> Iterator[None]:
        """Hold only `kept` of a share that is taken, and then wait for the rest again."""
        with self._changed:
            self._taken.remove(share)
            self._paused.append(kept)
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                # If all that hold a part are paused, one must go on.
                self._changed.wait_for(lambda: not self._taken or self._fits(share - kept))
                self._paused.remove(kept)
                self._taken.append(share)

    @property
    def _is_free(self) -> bool:
        return not (self._taken or self._paused)

    def _fits(self, more: float) -> bool:
        return sum(self._taken) + sum(self._paused) + more <= 1 + 1e-9


HOST = Limiter()
_GPUS: dict[int, Limiter] = {}


def gpu_budget(clients: int | None = None) -> int:
    """The client's setting, else this process's, else most of the current GPU."""
    return int(clients or config.get("gpu_memory") or 0.8 * gpu().memory)


@contextlib.contextmanager
def share_of_gpu(demand: int, budget: int) -> Iterator[None]:
    """Hold a task's part of the current GPU. While the host solves, it keeps that of its blocks alone."""
    limiter, share = _GPUS.setdefault(gpu().current(), Limiter()), min(GPU_SLACK * demand / budget, 1)
    pause = functools.partial(limiter.paused, share, min(demand / budget, 1))
    with limiter.taken(share), pausing_by(pause):
        yield
