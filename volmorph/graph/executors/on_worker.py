"""The side of a pass that runs on a cluster's worker: a run of blocks, and the client's recall of it.

A running task cannot be stopped, but it can be kept from writing. Every write goes through `as_a_write`,
which refuses once the run has been recalled. So when each worker has answered a recall, the client knows
which runs are in the middle of a write, and that the others will never write again.
"""

import contextlib
import functools
import importlib
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from volmorph.graph.executors.tree_reduce import Combine, Tree
from volmorph.graph.memory.limiter import HOST
from volmorph.windows import Window

T = TypeVar("T")

Key = tuple[str, int]
"""The dask key of a run: the unique name of its pass, and a number."""

_PACKED_BELOW = 2**20
"""Results of fewer bytes travel in one pickle, since dask would make a frame of each array in them."""
_PASSES_KEPT = 4
"""A client may be killed before it ends its pass, so older ones are forgotten unasked."""
_RECALLS_KEPT = 2**14
_METADATA = "volmorph"
"""The entry of the scheduler's metadata that holds the instructions of the passes."""


@dataclass(frozen=True)
class Terms:
    """What a pass asks of each worker, whenever that joins. All of it can be pickled."""

    at_once: Callable[[int | None], int] | None = None
    """From a worker's memory limit to the most tasks that it may run at a time."""
    check: Callable[[], None] | None = None
    """Raises on a worker that is unfit. It is called before the worker's first run."""
    tidy: Callable[[], None] | None = None
    """Frees what the runs have left in the worker's memory."""


class Instructions(NamedTuple):
    """What all runs of a pass share."""

    task: Callable[[Window], Any]
    combine: Combine[Any] | None
    """If there is one, a task gives a pair: a result for the client, and a summary to be combined."""
    terms: Terms


@dataclass(frozen=True)
class Order:
    """What one run is to do. The scheduler need not look into its pickles."""

    key: Key
    blocks: bytes
    """The numbers of the blocks, and their windows."""
    seconds: float
    size: int
    """After so many seconds, or bytes of results, the run starts no further block."""


@dataclass(frozen=True)
class Report:
    """What a run did. That is the first `count` of its blocks."""

    count: int = 0
    seconds: float = 0
    size: int = 0
    packed: bytes | Sequence[Any] = ()

    def results(self) -> Sequence[Any]:
        return pickle.loads(self.packed) if isinstance(self.packed, bytes) else self.packed


@dataclass(frozen=True)
class Sum:
    """The combined summaries of the blocks with these numbers. A recalled run gives one of no blocks."""

    numbers: list[int]
    value: Any = None
    report: Report = Report()

    def __sizeof__(self) -> int:
        """dask moves the smaller inputs of a task to the larger."""
        return self.report.size + size_of_pickle(self.value)


class _Recalled(Exception):
    """Ends a run that may no longer write."""


_lock, _opening = threading.Lock(), threading.Lock()
_opened: dict[str, Instructions] = {}
_recalled: dict[Key | str, None] = {}
_writing: Counter[Key] = Counter()
_thread = threading.local()


def version() -> str:
    return str(importlib.import_module("volmorph").__version__)


def post(name: str, client: str, pickled: bytes | None, dask_scheduler: Any) -> None:
    """On the scheduler: keep the instructions of a pass for the workers to fetch.

    None stands for those that come as a task's result. The passes of clients that are gone are forgotten.
    """
    posted = dask_scheduler.task_metadata.setdefault(_METADATA, {})
    for stale in [each for each, (owner, *_) in posted.items() if owner not in dask_scheduler.clients]:
        del posted[stale]
    posted[name] = client, version(), pickled


def withdraw(name: str, dask_scheduler: Any) -> None:
    """On the scheduler: no worker can begin with this pass any more."""
    dask_scheduler.task_metadata.get(_METADATA, {}).pop(name, None)


def do_run(order: Order, large: bytes | None) -> Report | Sum:
    """Do blocks until there are no more, or the run is over its limits. It is a `Sum` if the pass has one."""
    try:
        with _running(order.key) as worker:
            instructions = _open(order.key[0], large, worker)
            at_once = instructions.terms.at_once
            with HOST.taken(1 / at_once(worker.memory_manager.memory_limit) if at_once else 0):
                return _do_blocks(order, instructions)
    except _Recalled:
        return Sum([])


def _do_blocks(order: Order, instructions: Instructions) -> Report | Sum:
    from distributed.protocol.pickle import dumps

    (task, combine, _), (numbers, windows) = instructions, pickle.loads(order.blocks)
    tree = Tree(functools.partial(as_a_write, combine)) if combine else None
    results, size, started = list[Any](), 0, time.monotonic()
    for window in windows:
        _require_wanted()
        result = task(window)
        if tree:
            result, summary = result
            tree.add(summary)
        results.append(result)
        size += size_of_pickle(result)
        if size > order.size or time.monotonic() > started + order.seconds:
            break
    packed = dumps(results) if size < _PACKED_BELOW * len(results) else results
    report = Report(len(results), time.monotonic() - started, size, packed)
    return Sum(numbers[: len(results)], tree.result(), report) if tree else report


def report_of(run: Sum) -> Report:
    return run.report


def merged(key: Key, large: bytes | None, *parts: Sum) -> Sum:
    values = [part.value for part in parts if part.numbers]
    with contextlib.suppress(_Recalled), _running(key) as worker:
        if values and (combine := _open(key[0], large, worker).combine):
            return Sum([number for part in parts for number in part.numbers], as_a_write(combine, values))
    return Sum([])


def as_a_write(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that may change files, in a run's own thread. The end of the pass waits for it."""
    key = _thread.key
    with _lock:
        _require_wanted()
        _writing[key] += 1
    try:
        return function(*arguments)
    finally:
        with _lock:
            _writing[key] -= 1
            if not _writing[key]:
                del _writing[key]


def recall(keys: Sequence[Key]) -> list[Key]:
    """Keep these runs from writing again. Those that are writing just now go on, and are returned."""
    with _lock:
        _remember([tuple(key) for key in keys if tuple(key) not in _writing])  # type: ignore[misc]
        return [key for key in _writing if key in keys]


def end_pass(name: str) -> list[Key]:
    """Keep all runs of a pass from starting another block or write. Return those that are still writing."""
    with _lock:
        _remember([name])
        ended, busy = _opened.pop(name, None), [key for key in _writing if key[0] == name]
    _tidy(ended)
    return busy


def can_take_over(name: str, dask_worker: Any) -> bool:
    """Whether this worker has a free thread, and no run of the pass that it is late with."""
    with dask_worker.active_threads_lock:
        keys = list(dask_worker.active_threads.values())
    return len(keys) < dask_worker.state.nthreads and not any(
        key[0] == name for key in keys if type(key) is tuple
    )


def size_of_pickle(value: Any) -> int:
    """The bytes that a value takes on its way. Its arrays are not copied in order to tell."""
    from distributed.protocol.pickle import dumps

    buffers: list[pickle.PickleBuffer] = []
    return len(dumps(value, buffer_callback=buffers.append)) + sum(b.raw().nbytes for b in buffers)


@contextlib.contextmanager
def _running(key: Key) -> Iterator[Any]:
    import distributed

    _thread.key, _thread.worker = key, distributed.get_worker()
    try:
        yield _thread.worker
    finally:
        del _thread.key, _thread.worker


def _open(name: str, large: bytes | None, worker: Any) -> Instructions:
    """Fetch and unpickle the instructions, and check the worker, once in each process."""
    from distributed.utils import sync

    if found := _opened.get(name):
        return found
    with _opening:
        if found := _opened.get(name):
            return found
        posted = sync(worker.loop, worker.scheduler.get_metadata, keys=[_METADATA, name], default=None)
        if posted is None:
            raise _Recalled
        _, expected, small = posted
        if expected != version():
            raise OSError(f"the worker {worker.address} has volmorph {version()}, not {expected}")
        instructions: Instructions = pickle.loads(large or small)
        if instructions.terms.check:
            instructions.terms.check()
        with _lock:
            _require_wanted()
            _opened[name] = instructions
            forgotten = _opened.pop(next(iter(_opened))) if len(_opened) > _PASSES_KEPT else None
        _tidy(forgotten)
        return instructions


def _tidy(ended: Instructions | None) -> None:
    if ended and ended.terms.tidy:
        ended.terms.tidy()


def _require_wanted() -> None:
    """No recall comes from a client that was killed, or to a worker that has left the cluster."""
    key, worker = _thread.key, _thread.worker
    is_dropped = getattr(worker.state.tasks.get(key), "state", None) == "cancelled"
    if key in _recalled or key[0] in _recalled or is_dropped or worker.status.name in ("closing", "closed"):
        raise _Recalled


def _remember(recalled: Sequence[Key | str]) -> None:
    _recalled.update(dict.fromkeys(recalled))
    while len(_recalled) > _RECALLS_KEPT:
        del _recalled[next(iter(_recalled))]
