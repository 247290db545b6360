"""Writing a lazy volume or a dask array to a store in bounded memory, through scratch where that needs it."""

import contextlib
import functools
import math
import secrets
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from volmorph import config
from volmorph.graph.nodes import InMemory, Node, Stored, rewrite
from volmorph.graph.passes import plan_for, workers_for, write
from volmorph.graph.plan import badly_chunked, default_chunks
from volmorph.graph.workers import Workers, local_threads
from volmorph.kernels.blocks import Block, on_gpu
from volmorph.kernels.devices import to_host
from volmorph.storage import ZarrWriter, open_source
from volmorph.windows import Shape, ceil_div

_MOSTLY_HALO = 4


@contextlib.contextmanager
def scratch_space(default: Path) -> Iterator[Path]:
    """A folder for intermediate stores, made when it is first used and removed afterwards."""
    folder = Path(config.get("scratch") or default) / f"volmorph-scratch-{secrets.token_hex(8)}"
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def store_node(node: Node, writer: ZarrWriter, scratch: Path) -> None:
    workers = workers_for(node)
    plan = plan_for(node, writer.unit, workers)
    if plan.overhead > _MOSTLY_HALO:
        # The output's chunks, slices say, force thin blocks. Compute in thick ones, and copy.
        cubes = default_chunks(node.shape, node.dtype.itemsize)
        copy = InMemory.of(np.broadcast_to(np.zeros((), node.dtype), node.shape))
        chunks = tuple(map(min, cubes, plan_for(copy, writer.unit, workers).block))
        if plan_for(node, chunks, workers).overhead < plan.overhead / 2:
            fill = functools.partial(_write_node, "computing", node, workers=workers, scratch=scratch)
            node = _staged(node, chunks, scratch, fill)
    _write_node("writing", node, writer, workers, scratch)


def _write_node(name: str, node: Node, writer: ZarrWriter, workers: Workers, scratch: Path) -> None:
    plan = plan_for(node, writer.unit, workers)
    if plan.tasks and (sources := badly_chunked(node, plan)):
        copies: dict[Node, Node] = {s: _restage(s, window, workers, scratch) for s, window in sources.items()}
        node = rewrite(node, lambda step: copies.get(step, step))
        plan = plan_for(node, writer.unit, workers)
    write(name, node, writer, plan, workers)


def store_dask(array: Any, writer: ZarrWriter, scratch: Path) -> None:
    blocks = array.chunksize
    # dask regroups chunks in memory. Where that would hold many of them for each file, go through scratch.
    held = math.prod(min(max(b, u), n) for b, u, n in zip(blocks, writer.unit, array.shape, strict=True))
    if held > 2 * math.prod(blocks) and held * array.itemsize > config.get("block_memory"):
        chunks = tuple(map(min, blocks, writer.unit))
        store_node(_staged(array, chunks, scratch, functools.partial(_write_dask, array)), writer, scratch)
    else:
        _write_dask(array, writer)


def _restage(stored: Stored, window: Shape, workers: Workers, scratch: Path) -> Node:
    """A copy of a source in chunks that suit both its own chunks and windows of this shape."""
    slab = plan_for(stored, stored.source.chunks, workers).block
    chunks = tuple(min(s, ceil_div(w, 2)) for s, w in zip(slab, window, strict=True))
    unit = tuple(ceil_div(s, c) * c for s, c in zip(slab, chunks, strict=True))
    plan = plan_for(stored, unit, workers)
    return _staged(stored, chunks, scratch, lambda writer: write("restaging", stored, writer, plan, workers))


def _staged(like: Any, chunks: Shape, scratch: Path, fill: Callable[[ZarrWriter], None]) -> Stored:
    """A store in scratch with the shape and dtype of `like`, which `fill` writes and finishes."""
    folder = scratch / secrets.token_hex(8)
    fill(ZarrWriter(folder, like.shape, like.dtype, chunks, durable=False))
    return Stored.of(open_source(folder))


def _write_dask(array: Any, writer: ZarrWriter) -> None:
    import dask.base
    import dask.threaded

    if array.size:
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
    writer.finish()


def _write_dask_block(writer: ZarrWriter, block: Block, block_info: Any = None) -> Block:
    window = tuple(slice(*span) for span in block_info[0]["array-location"])
    writer.write(window, to_host(block) if on_gpu(block) else np.asarray(block))
    return np.ones((1,) * len(window), bool)
