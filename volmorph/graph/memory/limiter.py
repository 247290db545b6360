"""Makes the tasks of one process wait until there is memory for them."""

import contextlib
import threading
from collections.abc import Iterator

from volmorph import config
from volmorph.kernels.core.devices import gpu

GPU_SLACK = 3
"""A task's demand on a GPU over its plan's: CUDA kernels do not work in place, and the pool rounds up."""


class Limiter:
    def __init__(self) -> None:
        self._taken: list[float] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, share: float) -> Iterator[None]:
        """Hold a part of the whole, which is 1."""
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or sum(self._taken) + share <= 1 + 1e-9)
            self._taken.append(share)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(share)
                self._changed.notify_all()


HOST, _GPU = Limiter(), Limiter()


def gpu_budget(clients: int | None = None) -> int:
    """The client's setting, else this process's, else most of its GPU."""
    return int(clients or config.get("gpu_memory") or 0.8 * gpu().memory)


def share_of_gpu(demand: int, clients: int | None) -> contextlib.AbstractContextManager[None]:
    return _GPU.taken(min(GPU_SLACK * demand / gpu_budget(clients), 1))
