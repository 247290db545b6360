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
    version: str
    blocks: bytes
    """The numbers of the blocks, and their windows."""
    seconds: float
    size: int
    """After so many seconds, or bytes of results, the run starts no further block."""


@dataclass(frozen=True)
class Report:
    """What a run did. That is the first `count` of its blocks, and none if it was recalled."""

    count: int = 0
    seconds: float = 0
    size: int = 0
    packed: bytes | Sequence[Any] = ()

    def results(self) -> Sequence[Any]:
        return pickle.loads(self.packed) if isinstance(self.packed, bytes) else self.packed


@dataclass(frozen=True)
class Sum:
    """The combined summaries of the blocks with these numbers."""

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


def do_run(order: Order, instructions: bytes) -> Report | Sum:
    """Do blocks until there are no more, or the run is over its limits. It is a `Sum` if the pass has one."""
    import distributed
    from distributed.protocol.pickle import dumps

    worker = distributed.get_worker()
    task, combine, terms = _open(order, instructions, worker.address)
    numbers, windows = pickle.loads(order.blocks)
    results: list[Any] = []
    tree, size = combine and Tree(functools.partial(as_a_write, combine)), 0
    share = 1 / terms.at_once(worker.memory_manager.memory_limit) if terms.at_once else 0
    try:
        with _running(order.key), HOST.taken(share):
            started = time.monotonic()
            for window in windows:
                _require_wanted(order.key)
                result = task(window)
                if tree:
                    result, summary = result
                    tree.add(summary)
                results.append(result)
                size += size_of_pickle(result)
                if size > order.size or time.monotonic() > started + order.seconds:
                    break
            value = tree.result() if tree else None
    except _Recalled:
        return Sum([]) if tree else Report()
    packed = dumps(results) if size < _PACKED_BELOW * len(results) else results
    report = Report(len(results), time.monotonic() - started, size, packed)
    return Sum(numbers[: len(results)], value, report) if tree else report


def report_of(run: Sum) -> Report:
    return run.report


def merged(key: Key, combine: bytes, *parts: Sum) -> Sum:
    values = [part.value for part in parts if part.numbers]
    with contextlib.suppress(_Recalled), _running(key):
        if values:
            value = as_a_write(pickle.loads(combine), values)
            return Sum([number for part in parts for number in part.numbers], value)
    return Sum([])


def as_a_write(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that may change files, in a run's own thread. The end of the pass waits for it."""
    key = _thread.key
    with _lock:
        _require_wanted(key)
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
    if ended and ended.terms.tidy:
        ended.terms.tidy()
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
def _running(key: Key) -> Iterator[None]:
    _thread.key = key
    try:
        yield
    finally:
        del _thread.key


def _open(order: Order, pickled: bytes, address: str) -> Instructions:
    """Unpickle the instructions and check the worker, once in each process."""
    name = order.key[0]
    if found := _opened.get(name):
        return found
    with _opening:
        if found := _opened.get(name):
            return found
        if order.version != version():
            raise OSError(f"the worker {address} has volmorph {version()}, not the client's {order.version}")
        instructions: Instructions = pickle.loads(pickled)
        if instructions.terms.check:
            instructions.terms.check()
        with _lock:
            if name not in _recalled:
                _opened[name] = instructions
            if len(_opened) > _PASSES_KEPT:
                del _opened[next(iter(_opened))]
        return instructions


def _require_wanted(key: Key) -> None:
    if key in _recalled or key[0] in _recalled:
        raise _Recalled


def _remember(recalled: Sequence[Key | str]) -> None:
    _recalled.update(dict.fromkeys(recalled))
    while len(_recalled) > _RECALLS_KEPT:
        del _recalled[next(iter(_recalled))]
