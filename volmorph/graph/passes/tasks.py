"""The tasks of one pass: each evaluates a block once, and feeds it to every sink."""

import contextlib
import functools
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from volmorph.graph.executors.tree_reduce import Combine
from volmorph.graph.executors.workers import Threads, Workers
from volmorph.graph.memory.malloc import return_free_memory
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.grid import blocks_per_axis
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.nodes.placement import Placement, arrays_on_gpu
from volmorph.graph.nodes.roots import Demand, Roots
from volmorph.graph.passes.halo_exchange import Exchange
from volmorph.graph.passes.planner import Pass
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer, Sink
from volmorph.graph.resume.records import Records
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import gpu, wait_for
from volmorph.storage import ChunkCache, drop_cache
from volmorph.windows import Shape, Window, coarser

_BATCH = 16
"""A batch has so many blocks for each thread. Only its sum comes to the client, and can be recorded."""


class Ledger:
    """Gives a sink its results, those of earlier runs first, and keeps its records."""

    def __init__(self, sink: Sink[Any], demand: Demand, block: Shape, records: Records, run: Run) -> None:
        self.sink, self.records, self._demand = sink, records, demand
        self._unit = tuple(max(n, 1) for n in sink.recorded_in(block))
        self._done = np.zeros(blocks_per_axis(sink.shape, self._unit), bool)
        for windows, result in sink.confirmed(records.earlier(), sink.workers or run.workers):
            places = [coarser(window, self._unit) for window in windows]
            if not any(self._done[at].all() for at in places):
                sink.add(windows, result)
                for at in places:
                    self._done[at] = True
        self.is_resumed = bool(self._done.any())

    def has(self, block: Window) -> bool:
        """Whether an earlier run has done this block of the pass."""
        return bool(self._done[coarser(self._demand.window(block), self._unit)].all())

    def add(self, blocks: Sequence[Window], result: Any) -> None:
        windows = [self._demand.window(block) for block in blocks]
        self.records.add(windows, result)
        self.sink.add(windows, result)


class Outcome(NamedTuple):
    """What one or more tasks gave."""

    blocks: list[Window]
    sent: list[Any]
    """A result for each sink that takes those of single blocks."""
    kept: list[Any]
    """A result for each sink whose results are combined on the workers."""


def run_tasks(
    chosen: Pass,
    ledgers: Sequence[Ledger],
    windows: Sequence[Window],
    run: Run,
    exchange: Exchange | None,
    advance: Callable[[Window], None],
) -> None:
    """Do these blocks for all sinks of the pass, which the ledgers belong to."""
    single = [ledger for ledger in ledgers if ledger.sink.combine is None]
    reducing = [ledger for ledger in ledgers if ledger not in single]
    task = functools.partial(_task, [(sink.consumer(), bool(sink.combine)) for sink in chosen.sinks])
    combine = functools.partial(_combined, [sink.combine for sink in chosen.sinks if sink.combine])
    workers = (chosen.sinks[0].workers or run.workers).at_most(run.budget.at_once(chosen.plan))
    holder: Workers = Threads(1) if exchange else workers  # an exchange brings its results here
    is_recorded = any(ledger.records.are_kept for ledger in reducing)
    batch = _BATCH * workers.count if is_recorded else len(windows)
    tree, count = holder.tree(combine), 0

    def flush() -> None:
        nonlocal tree, count
        full, had, tree, count = tree, count, holder.tree(combine), 0
        if had:
            outcome: Outcome = holder.fetch(full.result())
            for ledger, result in zip(reducing, outcome.kept, strict=True):
                ledger.add(outcome.blocks, result)

    def done(window: Window, sent: list[Any] | None, held: Any) -> None:
        nonlocal count
        for ledger, result in zip(single, sent or (), strict=True):
            ledger.add([window], result)
        if reducing:
            tree.add(held)
            count += 1
            if count >= batch:
                flush()
        advance(window)

    def arrived(window: Window, outcome: Outcome) -> None:
        done(window, outcome.sent, outcome)

    try:
        with _chain(chosen, run, is_cached=bool(single) or not _reads_whole_chunks(chosen)) as chain:
            if exchange:
                exchange.run(task, chain, windows, workers, arrived)
            elif reducing:
                workers.hold(functools.partial(task, chain), windows, done, _sent if single else None)
            else:
                workers.run(functools.partial(task, chain), windows, arrived)
    except BaseException:
        if isinstance(holder, Threads) and is_recorded:
            with contextlib.suppress(Exception):  # the error at hand matters more than a part of a batch
                flush()
        raise
    flush()


@contextlib.contextmanager
def _chain(chosen: Pass, run: Run, is_cached: bool) -> Iterator[Chain]:
    plan, cache = chosen.plan, ChunkCache(secrets.token_hex(8), run.budget.cache_for(chosen.plan))
    # Pinned buffers take the place of the blocks that the budget allows the tasks on the host.
    placement = Placement.current(run.budget.at_once(plan) * plan.memory)
    for array in arrays_on_gpu(chosen.roots):
        wait_for(array)  # It may have been written since the volume was made.
    try:
        yield Chain(
            chosen.roots,
            plan.piece,
            placement,
            cache if is_cached else None,
            plan.memory,
            run.budget.is_strict,
        )
    finally:
        drop_cache(cache)
        if placement.chosen:
            gpu().release_pools()


def _reads_whole_chunks(chosen: Pass) -> bool:
    """Whether each root is a source with one task for each chunk, so that a cache would only fill up."""
    plan, shape = chosen.plan, chosen.roots.shape
    return plan.piece == plan.block and all(
        isinstance(node, Stored)
        and node.shape == shape
        and all(b >= n or b % c == 0 for b, c, n in zip(plan.block, node.source.chunks, shape, strict=True))
        for node in chosen.roots.inputs
    )


def _task(consumers: Sequence[tuple[Consumer, bool]], chain: Chain, window: Window) -> Outcome:
    roots, states = chain.node, [None] * len(consumers)
    assert isinstance(roots, Roots)

    def take(piece: Window, blocks: Sequence[Block]) -> None:
        # All at once, so that no sink counts a piece twice if a later one runs out of memory.
        states[:] = [
            consumers[k][0].take(states[k], demand.window(window), demand.window(piece), *own)
            for k, (demand, own) in enumerate(zip(roots.demands, roots.by_sink(blocks), strict=True))
        ]

    chain.feed(window, take)
    outcome = Outcome([window], [], [])
    for (consumer, is_combined), demand in zip(consumers, roots.demands, strict=True):
        result = consumer.result(states.pop(0), demand.window(window))
        (outcome.kept if is_combined else outcome.sent).append(result)
    return_free_memory()
    return outcome


def _sent(outcome: Outcome) -> list[Any]:
    return outcome.sent


def _combined(combines: Sequence[Combine[Any]], parts: Sequence[Outcome]) -> Outcome:
    kept = [combine([part.kept[k] for part in parts]) for k, combine in enumerate(combines)]
    return Outcome([block for part in parts for block in part.blocks], [], kept)
