"""Runs one task a block, on dask's threads or on the current `distributed.Client`."""

import contextlib
import copy
import itertools
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from volmorph.graph.executors.tree_reduce import Combine, Tree
from volmorph.graph.memory.limiter import HOST
from volmorph.kernels.core.threads import split
from volmorph.windows import Window

T = TypeVar("T")
Held = Callable[[Window, Any, Any], None]

_MOST_TASKS = 1024
"""The most dask tasks for each local thread. Beyond that a task takes several blocks."""


def local_threads() -> int:
    import dask.config
    from dask.system import CPU_COUNT

    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@dataclass(frozen=True)
class Threads:
    count: int

    @property
    def threads_in_process(self) -> int:
        return self.count

    def memory(self) -> int | None:
        from distributed.system import MEMORY_LIMIT

        return int(MEMORY_LIMIT)

    def at_most(self, tasks: int) -> "Threads":
        """Running no more than so many tasks at a time in a process."""
        return Threads(max(min(self.count, tasks), 1))

    def run(
        self, task: Callable[[Window], T], windows: Sequence[Window], done: Callable[[Window, T], None]
    ) -> None:
        """Call `done` on each result, one at a time. No task is running when this returns or raises."""
        import dask.threaded

        taking, reporting, stopped = threading.Lock(), threading.Lock(), threading.Event()
        waiting = iter(windows)

        # Each task takes whichever window is next, so that neighbours run together and share cached chunks.
        def next_blocks(count: int) -> None:
            for _ in range(count):
                if stopped.is_set():
                    return
                with taking:
                    window = next(waiting)
                result = task(window)
                with reporting:
                    done(window, result)
                del result

        shares = split(len(windows), _MOST_TASKS * self.count) if windows else []
        graph: dict[Any, Any] = {("volmorph-block", a): (next_blocks, b - a) for a, b in shares}
        with ThreadPoolExecutor(self.count, "volmorph") as pool:
            try:
                dask.threaded.get(graph, list(graph), pool=pool, chunksize=1)
            finally:
                stopped.set()

    def hold(
        self,
        task: Callable[[Window], T],
        windows: Sequence[Window],
        done: Held,
        peek: Callable[[T], Any] | None,
    ) -> None:
        """As `run`, for results that stay where they were made, to be combined there.

        `done` gets the window, what `peek` takes from the result, and a handle for `tree` and `fetch`.
        """
        self.run(task, windows, lambda window, result: done(window, peek and peek(result), result))

    def tree(self, combine: Combine[Any]) -> Tree[Any]:
        """A tree that combines handles into a handle."""
        return Tree(combine)

    def fetch(self, handle: Any) -> Any:
        return handle

    def compute(self, jobs: Sequence[Any], done: Callable[[int, Any], None]) -> None:
        """As `run`, for delayed objects that share a graph. `done` gets their numbers and results."""
        import dask

        reporting = threading.Lock()

        def report(number: int, result: Any) -> None:
            with reporting:
                done(number, result)

        with ThreadPoolExecutor(self.count, "volmorph") as pool:
            dask.compute(
                [dask.delayed(report)(*job) for job in enumerate(jobs)], scheduler="threads", pool=pool
            )


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self._workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        threads = [worker["nthreads"] for worker in self._workers] or [1]
        self.count, self.threads_in_process = sum(threads), max(threads)
        self._counted = time.monotonic()
        self._at_once: int | None = None

    def memory(self) -> int | None:
        limits = [worker["memory_limit"] for worker in self._workers]
        return min(limits) if limits and all(limits) else None

    def at_most(self, tasks: int) -> "Cluster":
        """As `Threads.at_most`. A worker's other threads wait."""
        fewer = copy.copy(self)
        fewer._at_once = fewer.threads_in_process = max(min(self.threads_in_process, tasks), 1)
        return fewer

    def run(
        self, task: Callable[[Window], T], windows: Sequence[Window], done: Callable[[Window, T], None]
    ) -> None:
        """As `Threads.run`."""
        with self._futures(task, windows) as finished:
            for window, future, _ in finished:
                done(window, future.result())

    def hold(
        self,
        task: Callable[[Window], T],
        windows: Sequence[Window],
        done: Held,
        peek: Callable[[T], Any] | None,
    ) -> None:
        """As `Threads.hold`. A handle is a future."""
        with self._futures(task, windows, peek) as finished:
            for window, watched, future in finished:
                done(window, watched.result() if peek or watched.status != "finished" else None, future)

    def tree(self, combine: Combine[Any]) -> Tree[Any]:
        return Tree(
            lambda parts: self.client.submit(_combine, _Sealed(combine), *parts, priority=1, pure=False)
        )

    def fetch(self, handle: Any) -> Any:
        return handle.result()

    def compute(self, jobs: Sequence[Any], done: Callable[[int, Any], None]) -> None:
        """As `Threads.compute`."""
        import distributed

        numbers = {future: number for number, future in enumerate(self.client.compute(jobs))}
        with _ending(numbers):
            for future in distributed.as_completed(numbers, loop=self.client.loop):
                done(numbers[future], future.result())

    @contextlib.contextmanager
    def _futures(
        self, task: Callable[[Window], T], windows: Sequence[Window], peek: Callable[[T], Any] | None = None
    ) -> Iterator[Iterator[tuple[Window, Any, Any]]]:
        """The tasks as they end: the window, a future of `peek` or else of the result, and one of the result.

        Only a few tasks for each thread are submitted at a time.
        """
        import distributed

        name = f"volmorph-block-{secrets.token_hex(8)}"
        # The task travels once, and the scheduler can send it again if a worker dies.
        shared = self.client.submit(_Sealed(task).open, key=f"volmorph-plan-{secrets.token_hex(8)}")
        numbered = enumerate(windows)
        running: dict[Any, tuple[Window, Any]] = {}
        finished = distributed.as_completed(loop=self.client.loop)

        def as_they_end() -> Iterator[tuple[Window, Any, Any]]:
            while True:
                room = max(4 * self.count, 16) - len(running)
                for number, window in itertools.islice(numbered, max(room, 0)):
                    future = self.client.submit(
                        _call, shared, _Sealed(window), self._at_once, key=(name, number)
                    )
                    watched = (
                        self.client.submit(peek, future, key=(f"{name}-peek", number), priority=1)
                        if peek
                        else future
                    )
                    running[watched] = window, future
                    finished.add(watched)
                if not running:
                    return
                window, future = running.pop(watched := next(finished))
                yield window, watched, future
                self._notice_workers()

        with _ending([shared]), _ending(running):
            yield as_they_end()

    def _notice_workers(self) -> None:
        """Workers may join during a run."""
        if time.monotonic() > self._counted + 5:
            self.count, self._counted = max(sum(self.client.nthreads().values()), 1), time.monotonic()


Workers = Threads | Cluster


@contextlib.contextmanager
def _ending(futures: Iterable[Any]) -> Iterator[None]:
    """Let go of whichever futures are in the collection at the end."""
    import distributed

    try:
        yield
    except Exception:
        # A running task cannot be stopped, and may still write.
        distributed.wait([future for future in futures if not future.cancelled()])
        raise
    finally:
        # Not `cancel`: that spreads to dependents which are released already, and the scheduler then
        # fails an assertion and drops the client.
        for future in futures:
            future.release()


def current_workers(local: bool = False) -> Workers:
    """The default client's cluster, unless the work must stay `local`; else threads."""
    if "distributed" in sys.modules and not local:
        import dask.base
        import distributed

        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if isinstance(client, distributed.Client) and not inside_task():
            if client is _inherited_client:
                raise RuntimeError(
                    "this process was forked from the one that holds the dask Client, so it cannot use the "
                    'cluster; start it with spawn instead, as in multiprocessing.get_context("spawn")'
                )
            return Cluster(client)
    return Threads(local_threads())


_inherited_client: Any = None
"""The client that came into this process by a fork. Its thread did not, so it would never answer."""


def _after_fork() -> None:
    global _inherited_client
    with contextlib.suppress(KeyError, AttributeError, ValueError):  # There may be no client.
        _inherited_client = sys.modules["distributed"].default_client()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def inside_task() -> bool:
    """Whether this is a cluster's task. If it waited for others, it could hold the thread that they need."""
    if "distributed" not in sys.modules:
        return False
    from distributed.worker import thread_state

    return hasattr(thread_state, "key")


class _Sealed:
    """Keeps dask from searching a value for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _call(task: Callable[[Window], T], window: _Sealed, at_once: int | None) -> T:
    with HOST.taken(1 / at_once if at_once else 0):
        return task(window.value)


def _combine(combine: _Sealed, *parts: Any) -> Any:
    return combine.value(parts)
