"""A lazy volume as a dask array, with one task for each chunk."""

import asyncio
import atexit
import contextlib
import itertools
import math
import os
import secrets
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from volmorph import config
from volmorph.graph.executors.workers import Cluster, Workers, inside_task
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.nodes import Node, Stored, flat_state
from volmorph.graph.nodes.placement import arrays_on_gpu, gpu_holding
from volmorph.graph.passes.deferred import is_deferred, resolved
from volmorph.graph.passes.loop import complete, filled
from volmorph.graph.passes.repeats import may_repeat, without_repeats
from volmorph.graph.passes.run import new_run, scratch_folder, workers_for
from volmorph.graph.passes.write import restaged
from volmorph.graph.planning.block_shape import badly_chunked, default_chunks, plan_pieces
from volmorph.graph.planning.budget import unplanned_placement
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import using_gpu, wait_for
from volmorph.storage.files.places import Place, remove_tree
from volmorph.windows import Shape

_WATCH_EVERY = 0.25
"""Seconds."""
_SLICE = 16
"""A stored chunk of so many planes of a window is a slice, and not just a few long rows."""


def as_dask(node: Node) -> Any:
    """The passes of global steps are one task, on which every chunk depends."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef

    gpu_holding(held := arrays_on_gpu(node))
    for array in held:
        wait_for(array)
    grid = node.chunks or default_chunks(node.shape, node.dtype.itemsize)
    chunks = da.core.normalize_chunks(tuple(map(min, grid, node.shape)), node.shape)
    token = secrets.token_hex(16)
    name, plan_key = f"volume-{token}", f"volume-plan-{token}"
    budget = config.get("block_memory")
    plan: Any
    if is_deferred(node) or may_repeat(node) or _slices_in(node, grid, budget):
        plan = Task(plan_key, _Passes(node, grid, chunks).run)
    else:
        plan = DataNode(plan_key, _Blocks(node, grid, chunks, budget))
    keys: list[Any] = [(name, *index) for index in itertools.product(*(range(len(axis)) for axis in chunks))]
    layer = {key: Task(key, _Blocks.at, TaskRef(plan_key), *key[1:]) for key in keys}
    graph = HighLevelGraph({plan_key: {plan_key: plan}, name: layer}, {plan_key: set(), name: {plan_key}})
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(node.shape), node.dtype))


def _slices_in(node: Node, grid: Shape, budget: int) -> dict[Stored, Shape]:
    """The sources that are worth a copy in scratch, even though dask may be asked for only a few chunks."""
    plan = plan_pieces(node, grid, budget)
    return {
        stored: window
        for stored, window in (badly_chunked(node, plan) if plan.tasks else {}).items()
        if stored.chunks != grid and math.prod(stored.source.chunks) >= _SLICE * math.prod(window[-2:])
    }


class _Blocks:
    lease: "_Lease | None" = None

    def __init__(self, node: Node, grid: Shape, chunks: tuple[Shape, ...], budget: int) -> None:
        plan = plan_pieces(node, grid, budget)
        # No cache: the array may be computed again after its files have changed.
        self.chain = Chain(node, plan.piece, unplanned_placement(), None, plan.memory)
        self.edges = [[0, *itertools.accumulate(axis)] for axis in chunks]

    def at(self, *index: int) -> Block:
        return self.chain.block(tuple(slice(e[i], e[i + 1]) for e, i in zip(self.edges, index, strict=True)))


class _Passes:
    """Runs the passes when dask comes to them, with the settings that held when the array was built."""

    def __init__(self, node: Node, grid: Shape, chunks: tuple[Shape, ...]) -> None:
        self.node, self.grid, self.chunks = node, grid, chunks
        self.settings, self.builder, self.prefix = config.current(), os.getpid(), scratch_folder()
        self.placement = unplanned_placement()
        # For a cluster that is closed before it has let go of the result.
        if isinstance(self.prefix, Path):
            atexit.register(_remove_all, self.prefix)

    def __getstate__(self) -> dict[str, Any]:
        return flat_state(self.node, vars(self))

    def run(self) -> _Blocks:
        folder = self.prefix.parent / f"{self.prefix.name}-{secrets.token_hex(8)}"
        try:
            with (
                config.pinned(self.settings),
                using_gpu(self.placement.callers_gpu),
                self._workers() as workers,
            ):
                run = new_run(workers, folder, self.node)
                node = without_repeats(complete(resolved(self.node, run), run), run, self.grid, grow=False)
                node = complete(
                    filled(restaged(node, _slices_in(node, self.grid, run.budget.block), run)), run
                )
                blocks = _Blocks(node, self.grid, self.chunks, run.budget.block)
                run.close()
        except BaseException:
            remove_tree(folder)
            raise
        if inside_task():
            _remove_when_released(folder)
        else:
            blocks.lease = _Lease(folder, self.builder)
        return blocks

    @contextlib.contextmanager
    def _workers(self) -> Iterator[Workers]:
        if inside_task():
            import distributed

            # This leaves the worker's thread free for the tasks that are waited for.
            with distributed.worker_client() as client:
                yield Cluster(client)
        else:
            yield workers_for(self.node)


class _Lease:
    """Removes a folder when a local scheduler, which runs in the process `owner`, drops it."""

    def __init__(self, folder: Place, owner: int) -> None:
        self.folder, self.owner = folder, owner
        if os.getpid() == owner:
            weakref.finalize(self, remove_tree, folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lease, (self.folder, self.owner)


def _remove_when_released(folder: Place) -> None:
    """On a cluster, the life of an object says nothing: results are copied, spilled and moved."""
    import distributed
    from distributed.worker import thread_state

    worker, key = distributed.get_worker(), thread_state.key

    async def watch() -> None:
        while key in worker.state.tasks or (await worker.scheduler.who_has(keys=[key])).get(key):
            await asyncio.sleep(_WATCH_EVERY)
        await asyncio.to_thread(remove_tree, folder)

    if not isinstance(folder, Path) or folder.exists():
        worker.loop.add_callback(watch)


def _remove_all(prefix: Path) -> None:
    for folder in prefix.parent.glob(f"{prefix.name}-*"):
        remove_tree(folder)
