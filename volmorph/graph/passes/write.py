"""Writing a lazy volume or a dask array to a store in bounded memory, through scratch where that needs it."""

import functools
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from volmorph.graph.executors.workers import local_threads
from volmorph.graph.nodes.nodes import InMemory, Node, Stored, in_order, rewrite
from volmorph.graph.passes.loop import plan_for, write
from volmorph.graph.passes.run import Run
from volmorph.graph.planning.block_shape import badly_chunked, default_chunks
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.devices import to_host
from volmorph.storage import Layout, ZarrWriter
from volmorph.windows import Shape, ceil_div, largest_divisor

MOSTLY_HALO = 4
"""A plan with more overhead than this is worse than a copy through scratch."""


def store_node(node: Node, writer: Layout, run: Run, name: str = "writing") -> None:
    plan = plan_for(node, writer.unit, run)
    if plan.overhead > MOSTLY_HALO:
        # The output's chunks, slices say, force thin blocks. Compute in thick ones, and copy.
        cubes = default_chunks(node.shape, node.dtype.itemsize)
        copy = InMemory.of(np.broadcast_to(np.zeros((), node.dtype), node.shape))
        chunks = tuple(map(min, cubes, plan_for(copy, writer.unit, run).block))
        if plan_for(node, chunks, run).overhead < plan.overhead / 2:
            node = run.staged(node, chunks, functools.partial(_write_node, "computing", node, run=run))
    _write_node(name, node, writer, run)


def store_dask(array: Any, writer: Layout, run: Run) -> None:
    blocks = array.chunksize
    # dask regroups chunks in memory. Where that would hold many of them for each file, go through scratch.
    held = math.prod(min(max(b, u), n) for b, u, n in zip(blocks, writer.unit, array.shape, strict=True))
    if held > 2 * math.prod(blocks) and held * array.itemsize > run.budget.block:
        chunks = tuple(map(min, blocks, writer.unit))
        store_node(run.staged(array, chunks, functools.partial(_write_dask, array)), writer, run)
    else:
        _write_dask(array, writer)


def stage(name: str, node: Node, run: Run, block: Shape | None = None, chunks: Shape | None = None) -> Stored:
    """A node computed into scratch, in multiples of `block` if that is given."""
    chunks = chunks or default_chunks(block or node.shape, node.dtype.itemsize)
    if block is None:
        return run.staged(node, chunks, lambda writer: store_node(node, writer, run, name))
    # Blocks own whole files, so chunks divide them, except along an axis that one block spans.
    chunks = tuple(
        c if b >= n else largest_divisor(b, c) for c, b, n in zip(chunks, block, node.shape, strict=True)
    )
    shards = tuple(ceil_div(b, c) * c for b, c in zip(block, chunks, strict=True))
    fill = functools.partial(_write_node, name, node, run=run)
    return run.staged(node, chunks, fill, None if shards == chunks else shards)


def is_cheap(node: Node) -> bool:
    """Whether it is no more than pointwise work."""
    return all(step.place in (None, "anywhere") for step in in_order(node))


def well_chunked(node: Node, unit: Shape, run: Run) -> Node:
    """With a copy in place of each source that blocks of `unit` would decode many times over."""
    plan = plan_for(node, unit, run)
    return restaged(node, badly_chunked(node, plan) if plan.tasks else {}, run)


def restaged(node: Node, sources: dict[Stored, Shape], run: Run) -> Node:
    """With a copy of each of these sources, in chunks that suit windows of its shape."""
    return rewrite(node, {source: _restage(source, window, run) for source, window in sources.items()})


def _write_node(name: str, node: Node, writer: Layout, run: Run) -> None:
    node = well_chunked(node, writer.unit, run)
    write(name, node, writer, plan_for(node, writer.unit, run), run)


def _restage(stored: Stored, window: Shape, run: Run) -> Node:
    """A copy of a source in chunks that suit both its own chunks and windows of this shape."""
    slab = plan_for(stored, stored.source.chunks, run).block
    chunks = tuple(min(s, ceil_div(w, 2)) for s, w in zip(slab, window, strict=True))
    unit = tuple(ceil_div(s, c) * c for s, c in zip(slab, chunks, strict=True))
    plan = plan_for(stored, unit, run)
    return run.staged(stored, chunks, lambda writer: write("restaging", stored, writer, plan, run))


def _write_dask(array: Any, writer: Layout) -> None:
    import dask.base
    import dask.threaded

    if array.size and isinstance(writer, ZarrWriter):
        blocks = tuple(max(round(b / u), 1) * u for b, u in zip(array.chunksize, writer.unit, strict=True))
        task = functools.partial(_write_dask_block, writer)
        meta = np.empty((0,) * array.ndim, bool)
        written = array.rechunk(blocks).map_blocks(
            task, chunks=(1,) * array.ndim, meta=meta, name=f"write-{secrets.token_hex(8)}"
        )
        # On a pool of its own, no task is still writing when an error arrives here.
        with ThreadPoolExecutor(local_threads(), "volmorph") as pool:
            threaded = dask.base.get_scheduler(collections=[written]) is dask.threaded.get
            written.compute(**({"pool": pool} if threaded else {}))


def _write_dask_block(writer: ZarrWriter, block: Block, block_info: Any = None) -> Block:
    window = tuple(slice(*span) for span in block_info[0]["array-location"])
    writer.write(window, to_host(block) if on_gpu(block) else np.asarray(block))
    return np.ones((1,) * len(window), bool)
