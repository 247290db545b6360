"""A lazy volume as a dask array, with one task for each chunk."""

import contextlib
import itertools
import math
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from volmorph import config
from volmorph.graph.dask_arrays.copies import Copy, copy_tasks
from volmorph.graph.dask_arrays.lifetimes import ResultLease, TaskScratch
from volmorph.graph.executors.workers import Cluster, Workers, inside_task
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.nodes import Foreign, Node, Stored, flat_state, in_order, rewrite
from volmorph.graph.nodes.placement import arrays_on_gpu, gpu_holding
from volmorph.graph.passes.deferred import is_deferred, resolved
from volmorph.graph.passes.loop import complete, filled
from volmorph.graph.passes.repeats import may_repeat, without_repeats
from volmorph.graph.passes.run import new_run, workers_for
from volmorph.graph.passes.write import restaged
from volmorph.graph.planning.block_shape import badly_chunked, default_chunks, plan_pieces
from volmorph.graph.planning.budget import unplanned_placement
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import using_gpu, wait_for
from volmorph.storage.files.places import remove_tree
from volmorph.windows import Shape

_SLICE = 16
"""A stored chunk of so many planes of a window is a slice, and not just a few long rows."""


def as_dask(node: Node) -> Any:
    """The passes of global steps are one task, on which every chunk depends.

    It waits for the tasks that copy the dask arrays in the chain to scratch.
    """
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
    copies = []
    if is_deferred(node) or may_repeat(node) or _slices_in(node, grid, budget):
        passes = _Passes(node, grid, chunks)
        copies = [copy_tasks(foreign, passes.scratch) for foreign in passes.foreign]
        plan = Task(plan_key, passes.run, *(TaskRef(copy.sealed) for copy in copies))
    else:
        plan = DataNode(plan_key, _Blocks(node, grid, chunks, budget))
    keys: list[Any] = [(name, *index) for index in itertools.product(*(range(len(axis)) for axis in chunks))]
    kept = [plan_key, *dict.fromkeys(copy.started for copy in copies)]
    layer = {key: Task(key, _block, key[1:], *map(TaskRef, kept)) for key in keys}
    upstream = HighLevelGraph.merge(*(copy.graph for copy in copies))
    graph = HighLevelGraph(
        {**upstream.layers, plan_key: {plan_key: plan}, name: layer},
        {**upstream.dependencies, plan_key: {copy.sealed for copy in copies}, name: set(kept)},
    )
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(node.shape), node.dtype))


def _block(index: Shape, blocks: "_Blocks", *kept: object) -> Block:
    return blocks.at(*index)


def _slices_in(node: Node, grid: Shape, budget: int) -> dict[Stored, Shape]:
    """The sources that are worth a copy in scratch, even though dask may be asked for only a few chunks."""
    plan = plan_pieces(node, grid, budget)
    return {
        stored: window
        for stored, window in (badly_chunked(node, plan) if plan.tasks else {}).items()
        if stored.chunks != grid and math.prod(stored.source.chunks) >= _SLICE * math.prod(window[-2:])
    }


class _Blocks:
    """Computes any chunk of the array. It also keeps alive the scratch that its chain reads."""

    lease: ResultLease | None = None
    copies: Sequence[Copy | None] = ()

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
        self.settings, self.scratch = config.current(), TaskScratch.here()
        self.placement = unplanned_placement()
        self.foreign = [step for step in in_order(node) if isinstance(step, Foreign) and step.array.size]

    def __getstate__(self) -> dict[str, Any]:
        return flat_state(self.node, vars(self))

    def run(self, *copies: Copy | None) -> _Blocks:
        """A dask array whose copy was lost is left in the chain, and so the run copies it again."""
        folder, pairs = self.scratch.new_folder(), zip(self.foreign, copies, strict=True)
        node = rewrite(self.node, {step: Stored.of(copy.source) for step, copy in pairs if copy})
        try:
            with (
                config.pinned(self.settings),
                using_gpu(self.placement.callers_gpu),
                self._workers() as workers,
            ):
                run = new_run(workers, folder, node)
                node = without_repeats(complete(resolved(node, run), run), run, self.grid, grow=False)
                node = complete(
                    filled(restaged(node, _slices_in(node, self.grid, run.budget.block), run)), run
                )
                blocks = _Blocks(node, self.grid, self.chunks, run.budget.block)
                run.close()
        except BaseException:
            remove_tree(folder)
            raise
        blocks.lease, blocks.copies = self.scratch.tie(folder), copies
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
