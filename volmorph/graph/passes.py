"""Passes over a whole volume, block by block: into memory, into a store, or into a dask array."""

import contextlib
import functools
import itertools
import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from volmorph import config
from volmorph.graph.chain import Chain
from volmorph.graph.heap import return_free_memory
from volmorph.graph.nodes import Node, Sliced, Stored, in_order
from volmorph.graph.plan import Plan, default_chunks, plan_blocks, plan_pieces
from volmorph.graph.progress import start_pass
from volmorph.graph.workers import Threads, Workers, current_workers
from volmorph.kernels.blocks import Block
from volmorph.kernels.devices import uses_gpu
from volmorph.storage import ChunkCache, ZarrWriter, drop_cache
from volmorph.windows import Shape, Window, size_of, tiles

T = TypeVar("T")


def workers_for(node: Node) -> Workers:
    """Arrays that are in memory here are not sent to a cluster by themselves."""
    return current_workers(local=not any(isinstance(step, Stored) for step in in_order(node)))


def plan_for(node: Node, unit: Shape, workers: Workers) -> Plan:
    budget = config.get("block_memory")
    plan = plan_blocks(node, unit, budget, workers.count)
    if plan.memory > max(budget, 2**27) and plan.overhead > 8:
        # The halo alone is over the budget. Twice the memory then saves most of the work.
        plan = plan_blocks(node, unit, min(2 * plan.memory, (workers.memory() or 0) // 2), workers.count)
    if plan.memory > 2**30 and plan.memory > (limit := workers.memory() or plan.memory):
        raise MemoryError(
            f"one block of {plan.block} with its halo needs {plan.memory / 2**30:.1f} GiB, but a worker has "
            f"{limit / 2**30:.1f} GiB; use a smaller footprint, fewer iterations, or smaller chunks or shards"
        )
    return plan


def reading_unit(node: Node) -> Shape:
    """What blocks should be multiples of when no output constrains them."""
    if isinstance(node, Stored):
        return node.source.chunks
    if any(isinstance(step, Sliced) for step in in_order(node)):
        return (1,) * len(node.shape)  # its grid need not lie on the stored one
    return node.chunks or (1,) * len(node.shape)


@contextlib.contextmanager
def chain_for(node: Node, plan: Plan, workers: Workers) -> Iterator[Chain]:
    device = config.get("device")
    if isinstance(workers, Threads) and device == "cuda":
        uses_gpu(device)  # fails before any work
    size = config.get("chunk_cache") * workers.threads_in_process
    cache = ChunkCache(secrets.token_hex(8), min(size, (workers.memory() or 4 * size) // 4))
    try:
        yield Chain(node, plan.piece, device, cache)
    finally:
        drop_cache(cache)


def each_block(
    name: str,
    node: Node,
    plan: Plan,
    workers: Workers,
    task: Callable[[Window], T],
    done: Callable[[Window, T], None],
) -> None:
    advance = start_pass(name, math.prod(node.shape) * node.dtype.itemsize)

    def report(window: Window, result: T) -> None:
        done(window, result)
        advance(size_of(window) * node.dtype.itemsize)

    workers.holding(plan.memory).run(task, tiles(node.shape, plan.block), plan.tasks, report)


def gather(node: Node) -> Block:
    """The whole of a node, in memory."""
    result = np.empty(node.shape, node.dtype)
    workers = workers_for(node)
    plan = plan_for(node, reading_unit(node), workers)
    with chain_for(node, plan, workers) as chain:
        if isinstance(workers, Threads):
            task = functools.partial(_copy_block, chain, result)
            each_block("computing", node, plan, workers, task, lambda *_: None)
        else:
            each_block("computing", node, plan, workers, chain.own_block, result.__setitem__)
    return result


def write(name: str, node: Node, writer: ZarrWriter, plan: Plan, workers: Workers) -> None:
    """Fill and finish a store. Blocks are whole chunks or shards, so each of those has one owner."""
    with chain_for(node, plan, workers) as chain:
        each_block(name, node, plan, workers, functools.partial(_write_block, chain, writer), lambda *_: None)
    writer.finish()


def as_dask(node: Node) -> Any:
    """One task for each chunk of the node's grid."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef

    grid = node.chunks or default_chunks(node.shape, node.dtype.itemsize)
    chunks = da.core.normalize_chunks(tuple(map(min, grid, node.shape)), node.shape)
    token = secrets.token_hex(16)
    name, plan_key = f"volume-{token}", f"volume-plan-{token}"
    piece = plan_pieces(node, grid, config.get("block_memory")).piece
    # No cache: the array may be computed again after its files have changed.
    chain = DataNode(plan_key, _Blocks(Chain(node, piece, config.get("device"), None), chunks))
    keys: list[Any] = [(name, *index) for index in itertools.product(*(range(len(axis)) for axis in chunks))]
    layer = {key: Task(key, _Blocks.at, TaskRef(plan_key), *key[1:]) for key in keys}
    graph = HighLevelGraph({plan_key: {plan_key: chain}, name: layer}, {plan_key: set(), name: {plan_key}})
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(node.shape), node.dtype))


class _Blocks:
    def __init__(self, chain: Chain, chunks: tuple[Shape, ...]) -> None:
        self.chain = chain
        self.edges = [[0, *itertools.accumulate(axis)] for axis in chunks]

    def at(self, *index: int) -> Block:
        return self.chain.own_block(
            tuple(slice(e[i], e[i + 1]) for e, i in zip(self.edges, index, strict=True))
        )


def _copy_block(chain: Chain, out: Block, window: Window) -> None:
    out[window] = chain.block(window)


def _write_block(chain: Chain, writer: ZarrWriter, window: Window) -> None:
    writer.write(window, chain.block(window))
    return_free_memory()
