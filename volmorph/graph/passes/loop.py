"""Passes over a whole volume, block by block: into memory, into a store, or to a function of each block."""

import contextlib
import functools
import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from volmorph import config
from volmorph.graph.executors.workers import Threads, Workers
from volmorph.graph.memory.limiter import GPU_SLACK
from volmorph.graph.memory.malloc import return_free_memory
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.grid import blocks_per_axis
from volmorph.graph.nodes.nodes import Applied, Node, Sliced, Stored, in_order
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.halo_exchange import Exchange
from volmorph.graph.passes.run import NotRun, Run
from volmorph.graph.planning.block_shape import Plan, plan_blocks
from volmorph.graph.reporting.pass_report import Pass
from volmorph.graph.reporting.progress import start_pass
from volmorph.kernels.core.blocks import Block, DType
from volmorph.storage import ChunkCache, Layout, ZarrWriter, drop_cache
from volmorph.windows import Reach, Shape, Window, ceil_div, size_of, tiles

T = TypeVar("T")


def plan_for(node: Node, unit: Shape, run: Run) -> Plan:
    """It refuses what cannot fit the budget."""
    budget, threads = run.budget, run.workers.count
    plan = plan_blocks(node, unit, budget.block, threads)
    if plan.memory > max(budget.block, 2**27) and plan.overhead > 8:
        # The halo alone is over a task's share. Twice the memory then saves most of the work.
        most = min(budget.room, (budget.gpu or 2**62) // GPU_SLACK)
        plan = plan_blocks(node, unit, min(2 * plan.memory, most), threads)
    budget.check(plan)
    return plan


def reading_unit(node: Node) -> Shape:
    """What blocks should be multiples of when no output constrains them."""
    if isinstance(node, Stored):
        return node.source.chunks
    if any(isinstance(step, Sliced) for step in in_order(node)):
        return (1,) * len(node.shape)  # its grid need not lie on the stored one
    return node.chunks or (1,) * len(node.shape)


def stand_in(
    name: str,
    inputs: Sequence[Node],
    dtype: DType | None = None,
    reach: Reach | None = None,
    scratch: int = 0,
) -> Node:
    """A step that is never computed. It tells the planner what a pass over the inputs needs."""
    reach = reach or Reach.none(len(inputs[0].shape))
    dtype = np.dtype(bool) if dtype is None else dtype
    return Applied.of(Stencil(name, _never, dtype, reach, scratch=scratch), inputs)


@contextlib.contextmanager
def chain_for(node: Node, plan: Plan, run: Run) -> Iterator[tuple[Chain, Workers]]:
    """What the tasks of a pass take, and as many workers as have room for them."""
    cache = ChunkCache(secrets.token_hex(8), run.budget.cache_for(plan))
    try:
        chain = Chain(
            node,
            plan.piece,
            config.get("device"),
            cache,
            plan.memory,
            config.get("gpu_memory"),
            run.budget.is_strict,
        )
        yield chain, run.workers.at_most(run.budget.at_once(plan))
    finally:
        drop_cache(cache)


class ToDo:
    """The blocks of a pass that earlier runs have not done, and the progress through them."""

    def __init__(self, shape: Shape, block: Shape, unit: Shape | None = None) -> None:
        """What is done is kept by the `unit`, so it may have been done in other blocks."""
        self._shape, self._block, self._unit = shape, block, tuple(max(n, 1) for n in unit or block)
        self._done = np.zeros(blocks_per_axis(shape, self._unit), bool)

    def take(self, windows: Sequence[Window]) -> bool:
        """Count these as done. False, with no change, if any of them is already."""
        if any(map(self._is_done, windows)):
            return False
        for window in windows:
            self._done[self.units(window)] = True
        return True

    def _is_done(self, window: Window) -> bool:
        return bool(self._done[self.units(window)].all())

    def start(self, entry: Pass, itemsize: int) -> tuple[list[Window], Callable[[Window], None]]:
        """The blocks that are left, and what to call as each ends."""
        left = list(tiles(self._shape, self._block)) if entry.tasks else []
        if self._done.any():
            left = [window for window in left if not self._is_done(window)]
        entry.tasks_resumed = entry.tasks - len(left)
        advance = start_pass(entry.title, sum(map(size_of, left)) * itemsize)
        return left, lambda window: advance(size_of(window) * itemsize)

    def units(self, window: Window) -> Window:
        return tuple(
            slice(s.start // u, ceil_div(s.stop, u)) for s, u in zip(window, self._unit, strict=True)
        )


def gather(node: Node, run: Run) -> Block:
    """The whole of a node, in memory."""
    if run.is_dry:
        raise NotRun
    result = np.empty(node.shape, node.dtype)
    plan = plan_for(node, reading_unit(node), run)
    with run.passing("computing", node, plan) as entry, chain_for(node, plan, run) as (chain, workers):
        left, advance = ToDo(node.shape, plan.block).start(entry, node.dtype.itemsize)
        shared = isinstance(workers, Threads)

        def done(window: Window, block: Block | None) -> None:
            if block is not None:
                result[window] = block
            advance(window)

        workers.run(functools.partial(_copy_block, chain, result) if shared else chain.own_block, left, done)
    return result


def write(name: str, node: Node, writer: Layout, plan: Plan, run: Run) -> None:
    """Fill a store. Blocks are whole chunks or shards, so each of those has one owner."""
    exchange = Exchange.of(node, plan, run.budget) if config.get("overlap") == "exchange" else None
    with run.passing(name, node, plan) as entry:
        entry.bytes_written = math.prod(node.shape) * node.dtype.itemsize
        entry.to_scratch = run.is_staging
        if exchange:
            entry.memory, entry.bytes_read = exchange.memory, exchange.bytes_read
        if not isinstance(writer, ZarrWriter):
            return
        to_do, present = ToDo(node.shape, plan.block, writer.unit), writer.present()
        expected = np.zeros_like(present)
        with (
            run.records(writer.token, run.stores_in(node)) as records,
            chain_for(node, plan, run) as (chain, workers),
        ):
            for (window,), filled in records.earlier():
                if np.array_equal(present[to_do.units(window)], filled) and to_do.take([window]):
                    expected[to_do.units(window)] = filled
            left, advance = to_do.start(entry, node.dtype.itemsize)

            def done(window: Window, filled: Block) -> None:
                expected[to_do.units(window)] = filled
                records.add([window], filled)
                advance(window)

            if exchange:
                exchange.run(functools.partial(_write_block, writer), chain, left, workers, done)
            else:
                workers.run(functools.partial(_write_block, writer, chain), left, done)
        writer.require(expected)


def survey(
    name: str,
    node: Node,
    plan: Plan,
    run: Run,
    summarise: Callable[..., T],
    done: Callable[[Window, T], None],
) -> None:
    """A pass that gives `done` the result of `summarise(window, *inputs)` for each block of a `stand_in`."""
    with run.passing(name, node, plan) as entry:
        if run.is_dry:
            return
        to_do = ToDo(node.shape, plan.block)
        with (
            run.records(node, plan.block, summarise) as records,
            chain_for(node, plan, run) as (chain, workers),
        ):
            for (window,), summary in records.earlier():
                if to_do.take([window]):
                    done(window, summary)
            left, advance = to_do.start(entry, node.dtype.itemsize)

            def note(window: Window, summary: T) -> None:
                records.add([window], summary)
                done(window, summary)
                advance(window)

            workers.run(functools.partial(_summary, chain, summarise), left, note)


def _never(*_: Block) -> Block:
    raise NotImplementedError("a stand-in is never computed")


def _copy_block(chain: Chain, out: Block, window: Window) -> None:
    out[window] = chain.block(window)


def _write_block(writer: ZarrWriter, chain: Chain, window: Window) -> Block:
    filled = writer.write(window, chain.block(window))
    return_free_memory()
    return filled


def _summary(chain: Chain, summarise: Callable[..., T], window: Window) -> T:
    summary = chain.summary(functools.partial(summarise, window), window)
    return_free_memory()
    return summary
