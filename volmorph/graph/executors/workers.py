"""Runs a task for each block, on dask's threads or on the current `distributed.Client`."""

import contextlib
import copy
import functools
import os
import re
import secrets
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from volmorph.graph.executors.on_worker import Instructions, Terms, as_a_write
from volmorph.graph.executors.tree_reduce import Combine
from volmorph.graph.memory.available import memory_limit
from volmorph.kernels.core.threads import split
from volmorph.warning import warn
from volmorph.windows import Window

T = TypeVar("T")

_QUIET_SECONDS = 30
"""How long a run waits for a cluster's first worker before it says so."""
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
    """The threads of this process, as the workers of a run."""

    count: int

    @property
    def threads_in_process(self) -> int:
        return self.count

    def memory(self) -> int | None:
        return memory_limit()

    def at_most(self, tasks: int) -> "Threads":
        """Running no more than so many tasks at a time in a process."""
        return Threads(max(min(self.count, tasks), 1))

    def count_now(self) -> int:
        return self.count

    def when_ready(self) -> "Threads":
        return self

    def run(
        self,
        task: Callable[[Window], T],
        windows: Sequence[Window],
        done: Callable[[Window, T], None],
        *,
        title: str = "volmorph",
        writes: bool = True,
    ) -> None:
        """Call `done` on each result, one at a time. No task is running when this returns or raises.

        The `title` names the tasks. Whether they may change files matters only to a cluster.
        """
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
        name = task_name(title)
        graph: dict[Any, Any] = {(name, a): (next_blocks, b - a) for a, b in shares}
        with ThreadPoolExecutor(self.count, "volmorph") as pool:
            try:
                dask.threaded.get(graph, list(graph), pool=pool, chunksize=1)
            finally:
                stopped.set()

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
    """The workers of a `distributed.Client`.

    `count`, `threads_in_process` and `memory` describe the workers that there were when this was made, so the
    blocks of a run do not depend on when others join. Its tasks go to whichever workers there are.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self._workers = client.scheduler_info(n_workers=-1)["workers"]
        threads = [worker["nthreads"] for worker in self._workers.values()] or [1]
        self.count, self.threads_in_process = sum(threads), max(threads)
        self._terms = Terms()

    def memory(self) -> int | None:
        limits = [worker["memory_limit"] for worker in self._workers.values()]
        return min(limits) if limits and all(limits) else None

    def at_most(self, tasks: int) -> "Cluster":
        """As `Threads.at_most`. A worker's other threads wait."""
        fewer = self.on(replace(self._terms, at_once=functools.partial(_always, max(tasks, 1))))
        fewer.threads_in_process = max(min(self.threads_in_process, tasks), 1)
        return fewer

    def on(self, terms: Terms) -> "Cluster":
        """The same cluster, whose workers keep to these terms in place of any others."""
        bound = copy.copy(self)
        bound._terms = terms
        return bound

    def count_now(self) -> int:
        """The threads of the workers that there are by now. It takes a request to the scheduler."""
        return max(sum(self.client.nthreads().values()), 1)

    def when_ready(self) -> "Cluster":
        """Wait for a first worker, from which budgets follow. A task makes an adaptive cluster start one."""
        ready = self
        while not ready._workers:
            with _ending([asking := self.client.submit(int, key=f"first worker-{secrets.token_hex(8)}")]):
                try:
                    asking.result(_QUIET_SECONDS)
                except TimeoutError:
                    warn("the scheduler has no workers yet; the run waits for the first")
                    asking.result()
                ready = Cluster(self.client)
        return ready

    def run(
        self,
        task: Callable[[Window], T],
        windows: Sequence[Window],
        done: Callable[[Window, T], None],
        *,
        title: str = "volmorph",
        writes: bool = True,
    ) -> None:
        """As `Threads.run`, but in any order. A task may run twice, though `done` gets each window once.

        One that `writes` is waited for once it has begun. Any other may still be running at the end.
        """
        guarded = functools.partial(as_a_write, task) if writes else task
        self.run_guarded(guarded, windows, done, title=title, writes=writes)

    def run_guarded(
        self,
        task: Callable[[Window], Any],
        windows: Sequence[Window],
        done: Callable[[Window, Any], None],
        *,
        title: str,
        writes: bool,
        combine: Combine[Any] | None = None,
        summed: Callable[[list[Window], Any], None] | None = None,
    ) -> None:
        """As `run`, for a task that makes its writes through `as_a_write`, and is waited for only in those.

        With `combine`, a task gives a pair: a result for `done`, and a summary. Summaries are combined on the
        workers, and `summed` gets them in batches, with their windows.
        """
        from volmorph.graph.executors.dispatch import Dispatch  # asyncio is slow to import

        if windows:
            instructions = Instructions(task, combine, self._terms)
            Dispatch(self.client, task_name(title), instructions, windows, writes).run(done, summed)

    def compute(self, jobs: Sequence[Any], done: Callable[[int, Any], None]) -> None:
        """As `Threads.compute`."""
        import distributed

        numbers = {future: number for number, future in enumerate(self.client.compute(jobs))}
        with _ending(numbers):
            for future in distributed.as_completed(numbers, loop=self.client.loop):
                done(numbers[future], future.result())


Workers = Threads | Cluster


def task_name(title: str) -> str:
    """A title as the start of dask's keys. Its dashboard shows them up to a hyphen, and from a letter."""
    words = " ".join(re.sub(r"[^\w,:+]", " ", title).split())
    return words if words[:1].isalpha() else f"pass {words}".strip()


def _always(tasks: int, memory_limit: int | None) -> int:
    return tasks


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
