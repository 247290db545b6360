"""Keeps a cluster supplied with the runs of one pass, and brings their results to the client.

dask decides where a run goes, and does it again if its worker dies. What is submitted and fetched is decided
here, on the client's event loop, so that it goes on while the caller's thread is busy with the results.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
import pickle
import queue
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from volmorph.graph.executors import on_worker
from volmorph.graph.executors.checklist import Checklist
from volmorph.graph.executors.on_worker import Instructions, Key, Order, Report, Sum
from volmorph.graph.executors.pace import HELD_BYTES, Pace, compact_order
from volmorph.graph.executors.tree_reduce import FAN_IN, Tree
from volmorph.windows import Window

_TICK = 0.5
"""The seconds between two looks at the workers."""
_ANSWER_SECONDS = 2.0
"""How long a worker may take over an answer that the pass can do without."""
_POSTED_BYTES = 2**22
"""Each worker fetches smaller instructions from the scheduler, so that its runs depend on no other worker.
Larger ones are the result of a task, which the workers pass on among themselves."""
_BATCH_RUNS, _BATCH_SECONDS = FAN_IN**2, 10.0
"""The sum of so many runs, or of those of so many seconds, comes to the client and can be recorded."""


@dataclass(eq=False)
class _Awaited:
    """A run, or the sum of a batch of runs."""

    numbers: list[int]
    future: Any
    """What the client fetches."""
    key: Key | None = None
    """A batch has none."""
    held: Any = None
    """The future of a run's summary."""
    is_given_up: bool = False
    """Whether its blocks have been handed back."""


class Dispatch:
    """One pass. If it `writes`, no block has two runs that may write at once, and none writes after it."""

    def __init__(
        self,
        client: Any,
        name: str,
        instructions: Instructions,
        windows: Sequence[Window],
        writes: bool,
    ) -> None:
        import dask.config
        import dask.utils
        from distributed.protocol.pickle import dumps

        self._client, self._windows, self._writes = client, windows, writes
        self._title, self._token = name, secrets.token_hex(8)
        self._name, self._serial = self._named("{}"), itertools.count()
        self._pickled, self._has_sums = dumps(instructions), instructions.combine is not None
        self._large: Any = None
        """The future of the instructions, if they are not posted."""
        self._at_once = instructions.terms.at_once
        self._pace = Pace(dask.utils.parse_timedelta(dask.config.get("distributed.adaptive.target-duration")))
        self._addresses: set[str] = set()
        self._checklist = Checklist(compact_order(windows), self._has_sums)
        self._awaited: set[_Awaited] = set()
        self._runs = 0
        """How many of those are runs that are not given up."""
        self._retaken: set[int] = set()
        self._placing: dict[str, Any] = {}
        self._tree, self._batch, self._batch_due = Tree(self._merge), list[list[int]](), 0.0
        self._arrivals: queue.SimpleQueue[tuple[list[int | None], Report | Sum] | None] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        self._last_news, self._changed = time.monotonic(), asyncio.Event()
        self._coroutines: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None
        self._is_over = False

    # In the caller's thread.

    def run(
        self, done: Callable[[Window, Any], None], summed: Callable[[list[Window], Any], None] | None
    ) -> None:
        loop = self._client.loop.asyncio_loop
        serving = asyncio.run_coroutine_threadsafe(self._serve(), loop)
        serving.add_done_callback(lambda _: self._arrivals.put(None))
        try:
            for numbers, arrived in self._as_they_arrive():
                if isinstance(arrived, Sum):
                    assert summed is not None
                    summed([self._windows[number] for number in arrived.numbers], arrived.value)
                    continue
                for number, result in zip(numbers, arrived.results(), strict=True):
                    if number is not None:
                        done(self._windows[number], result)
                was_full, self._bytes_out = self._is_full, self._bytes_out + arrived.size
                if was_full:
                    loop.call_soon_threadsafe(self._changed.set)
        except BaseException as error:
            self._is_over = True
            with contextlib.suppress(RuntimeError):  # the client's loop is closed
                loop.call_soon_threadsafe(self._changed.set)
            while not serving.done() and self._client.status == "running":
                concurrent.futures.wait([serving], _ANSWER_SECONDS)
                if not isinstance(error, Exception):  # an interrupt does not wait for a long write
                    break
            raise
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # its traceback holds this object
        serving.result()

    def _as_they_arrive(self) -> Iterator[tuple[list[int | None], Report | Sum]]:
        while True:
            try:
                arrival = self._arrivals.get(timeout=_TICK)
            except queue.Empty:
                if self._client.status in ("closing", "closed"):
                    raise OSError(
                        "the dask client was closed, or lost its scheduler, during the run"
                    ) from None
                continue
            if arrival is None:
                return
            yield arrival

    # On the event loop.

    async def _serve(self) -> None:
        try:
            await asyncio.gather(self._post(), self._count_threads())
            self._start(self._watch())
            while not (self._is_over or self._checklist.is_complete):
                self._submit()
                if self._batch and (time.monotonic() > self._batch_due or not self._has_runs_to_come):
                    self._close_batch()
                await self._changed.wait()
                self._changed.clear()
        finally:
            self._is_over = True
            await self._end()

    async def _post(self) -> None:
        pickled, self._pickled = self._pickled, None
        if len(pickled) > _POSTED_BYTES:
            self._large, pickled = self._client.submit(bytes, pickled, key=self._named("{} (plan)")), None
        await self._client.run_on_scheduler(on_worker.post, self._name, self._client.id, pickled)

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine whose error fails the pass. It is never cancelled: a fetch may serve others too."""

        async def guarded() -> None:
            try:
                await coroutine
            except BaseException as error:  # a task may raise anything
                if not self._is_over:
                    self._error, self._is_over = error, True
            self._changed.set()

        self._coroutines.add(started := asyncio.ensure_future(guarded()))
        started.add_done_callback(self._coroutines.discard)

    def _named(self, pattern: str) -> str:
        return f"{pattern.format(self._title)}-{self._token}"

    @property
    def _is_full(self) -> bool:
        return self._bytes_in - self._bytes_out > HELD_BYTES

    @property
    def _has_runs_to_come(self) -> bool:
        return bool(self._runs or self._checklist.waiting)

    def _submit(self) -> None:
        """Submit runs, several at a time, unless the caller is far behind with the results."""
        checklist, pace = self._checklist, self._pace
        room = pace.ahead - self._runs
        if room < min(pace.ahead // 8, len(checklist.waiting)) or self._is_full:
            return
        runs, orders = list[list[int]](), list[Order]()
        while checklist.waiting and len(orders) < room:
            if numbers := checklist.take(pace.length(len(checklist.waiting))):
                blocks = pickle.dumps((numbers, [self._windows[number] for number in numbers]))
                runs.append(numbers)
                key = self._name, next(self._serial)
                orders.append(Order(key, blocks, 2 * pace.seconds, 2 * pace.size))
        if not orders:
            return
        keys = [order.key for order in orders]
        futures = fetched = self._client.map(
            on_worker.do_run, orders, [self._large] * len(orders), key=keys, **self._placing
        )
        if self._has_sums:
            names = [(self._named("{} (report)"), number) for _, number in keys]
            fetched = self._client.map(on_worker.report_of, futures, key=names, priority=1)
        self._runs, self._last_news = self._runs + len(runs), time.monotonic()
        for numbers, key, future, held in zip(runs, keys, fetched, futures, strict=True):
            self._awaited.add(run := _Awaited(numbers, future, key, held if self._has_sums else None))
            self._start(self._receive(run))

    async def _receive(self, awaited: _Awaited) -> None:
        """dask joins the fetches that are asked for at about the same time into one request."""
        try:
            found = await self._client.gather(awaited.future, asynchronous=True)
        except BaseException:
            if awaited.is_given_up:
                return
            raise
        finally:
            self._awaited.discard(awaited)
            awaited.future.release()
        self._last_news = time.monotonic()
        if self._is_over:
            return
        if isinstance(found, Sum):
            if self._checklist.takes_sum(found.numbers):
                self._arrivals.put(([], found))
        elif found.count and not (awaited.is_given_up and self._writes):
            self._accept(awaited, found)
        self._give_up(awaited)

    def _accept(self, run: _Awaited, report: Report) -> None:
        done = run.numbers[: report.count]
        self._pace.note(report.count, report.seconds, report.size)
        self._bytes_in += report.size
        self._arrivals.put(([n if self._checklist.takes_result(n) else None for n in done], report))
        if run.held is not None and self._checklist.holds(done):
            if not self._batch:
                self._batch_due = time.monotonic() + _BATCH_SECONDS
            self._tree.add(run.held)
            self._batch.append(done)
            if len(self._batch) == _BATCH_RUNS:
                self._close_batch()

    def _give_up(self, awaited: _Awaited) -> None:
        """Expect no more of it: whatever it has not done is for other runs."""
        if awaited.is_given_up:
            return
        awaited.is_given_up = True
        if awaited.key is None:
            self._checklist.let_go(awaited.numbers)
        else:
            self._runs -= 1
            self._checklist.hand_back(awaited.numbers)

    def _merge(self, parts: Sequence[Any]) -> Any:
        number = next(self._serial)
        merge = functools.partial(on_worker.merged, (self._name, number))
        key = self._named("{} (merge)"), number
        return self._client.submit(merge, self._large, *parts, key=key, priority=1, **self._placing)

    def _close_batch(self) -> None:
        batch = _Awaited(list(itertools.chain(*self._batch)), self._tree.result())
        self._tree, self._batch, self._last_news = Tree(self._merge), [], time.monotonic()
        self._awaited.add(batch)
        self._start(self._receive(batch))

    async def _watch(self) -> None:
        """Follow the workers as they come and go, and notice stragglers."""
        while True:
            await asyncio.sleep(_TICK)
            if self._is_over:
                return
            if (await self._client.nthreads(asynchronous=True)).keys() != self._addresses:
                await self._count_threads()
            if not self._checklist.waiting and time.monotonic() > self._last_news + self._pace.patience:
                await self._overtake()
                self._last_news = time.monotonic()
            self._changed.set()

    async def _count_threads(self) -> None:
        workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        self._addresses = set(workers)
        usable = (
            min(each["nthreads"], self._at_once(each["memory_limit"])) if self._at_once else each["nthreads"]
            for each in workers.values()
        )
        self._pace.threads = max(sum(usable), 1)

    async def _overtake(self) -> None:
        """Give the blocks that are late to workers that are free. A block may just be long, so only once."""
        late = [a for a in self._awaited if not a.is_given_up and not self._retaken.issuperset(a.numbers)]
        if not late or not (free := await self._free_workers()):
            return
        self._placing = {"workers": free, "allow_other_workers": True}
        keys = [each.key for each in late if each.key and self._writes]
        spared = await self._ask_all(on_worker.recall, keys) if keys else set()
        # Their futures are kept, so that the scheduler goes on taking those workers for busy.
        for each in late:
            if each.key not in spared:
                self._retaken.update(each.numbers)
                self._give_up(each)

    async def _free_workers(self) -> list[str]:
        ask = functools.partial(self._client.run, on_worker.can_take_over, self._name, on_error="return")
        free: list[str] = []

        async def note(address: str) -> None:
            if (await ask(workers=[address])).get(address) is True:
                free.append(address)

        await _within(_ANSWER_SECONDS, *map(note, self._addresses))
        return sorted(free)

    async def _ask_all(self, function: Callable[[Any], list[Key]], argument: Any) -> set[Key]:
        """The runs that are writing. Each worker must answer, for as long as the scheduler knows it."""
        answers: dict[str, Any] = {}
        asked = None
        while True:
            found = await self._client.run(function, argument, workers=asked, on_error="return")
            # A worker with any other error cannot load volmorph, and so has no run.
            answers |= {worker: each for worker, each in found.items() if not isinstance(each, OSError)}
            if not (asked := list((await self._client.nthreads(asynchronous=True)).keys() - answers.keys())):
                return {
                    (name, n)
                    for keys in answers.values()
                    if not isinstance(keys, Exception)
                    for name, n in keys
                }
            await asyncio.sleep(_TICK / 10)

    async def _end(self) -> None:
        # Not `cancel`: that spreads to dependents which are released already, and the scheduler then
        # fails an assertion and drops the client.
        for each in self._awaited:
            each.future.release()
            each.held = None
        self._tree, self._large = Tree(self._merge), None
        if self._client.status != "running":
            return
        await self._client.run_on_scheduler(on_worker.withdraw, self._name)
        if not self._writes:
            await _within(
                _ANSWER_SECONDS, self._client.run(on_worker.end_pass, self._name, on_error="return")
            )
        while self._writes and await self._ask_all(on_worker.end_pass, self._name):
            await asyncio.sleep(_TICK / 10)


async def _within(seconds: float, *coroutines: Coroutine[Any, Any, Any]) -> None:
    """Wait for these, but no longer than so many seconds, and whether or not they fail."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*coroutines, return_exceptions=True), seconds)
