"""Steps that no halo can serve. Each runs passes of its own, and then stands for ordinary steps."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from volmorph.graph.executors.workers import Workers, current_workers
from volmorph.graph.nodes.nodes import Applied, Node, Stored, in_order, rewrite
from volmorph.graph.nodes.shared_steps import shared_steps
from volmorph.graph.passes.loop import reading_unit, stand_in
from volmorph.graph.passes.run import Run, running
from volmorph.graph.passes.stitch import A, Finished, S, Solver, Stitch, solved
from volmorph.graph.passes.streams import decoded, is_stream
from volmorph.graph.passes.write import is_cheap, stage, store_dask, well_chunked
from volmorph.graph.planning.block_shape import computed_voxels, default_chunks, plan_blocks, plan_pieces
from volmorph.kernels.core.blocks import DType
from volmorph.storage import Source
from volmorph.windows import Shape

_FINISHING_REPEATS = 2


@dataclass(frozen=True, eq=False)
class Deferred(Node):
    name: str
    solve: Callable[..., Node]
    """From a `Run` and the inputs, which hold nothing deferred, to ordinary steps of this shape and dtype.
    It can be pickled, and is called once in each run."""
    finds: tuple[str, ...] = field(default=(), kw_only=True)
    """The entries of `Run.found` that it depends on."""
    is_local = False

    @classmethod
    def of(cls, name: str, solve: Callable[..., Node], dtype: DType, inputs: Sequence[Node]) -> "Deferred":
        chunks = next((node.chunks for node in inputs if node.chunks), None)
        return cls(inputs[0].shape, dtype, chunks, tuple(inputs), name, solve)


@dataclass(frozen=True, eq=False)
class Foreign(Deferred):
    """A dask array. It cannot give arbitrary windows cheaply, so it is first copied to scratch."""

    array: Any

    @classmethod
    def of_array(cls, array: Any) -> "Foreign":
        dtype, chunks = array.dtype.newbyteorder("="), tuple(max(n, 1) for n in array.chunksize)
        return cls(array.shape, dtype, chunks, (), "dask array", functools.partial(_copied, array), array)


class Wide(Applied):
    """A stencil whose halo was chosen for large blocks. It is stored if smaller ones would repeat it."""

    REPEATS = 4


def needs_passes(node: Node) -> bool:
    """Whether `resolve` may have work to do."""
    return any(isinstance(step, Deferred | Finished) or is_stream(step) for step in in_order(node))


def stays_local(node: Node) -> bool:
    """Arrays that are in memory here are not sent to a cluster by themselves."""
    return not any(isinstance(step, Stored | Foreign) for step in in_order(node))


def workers_for(node: Node) -> Workers:
    return current_workers(local=stays_local(node))


@contextlib.contextmanager
def resolved(node: Node, unit_of: Callable[[Node], Shape] = reading_unit) -> Iterator[tuple[Node, Run]]:
    """`resolve` in a run, for a pass that only reads. The steps last only as long as its scratch."""
    with running(workers_for(node), node) as run:
        ready = resolve(node, run)
        # A source by itself is read in its own chunks.
        is_fine = isinstance(ready, Stored) or stays_local(ready)
        yield (ready if is_fine else well_chunked(ready, unit_of(ready), run)), run


def resolve(node: Node, run: Run, unit: Shape | None = None, grow: bool = True) -> Node:
    """Run the passes that come before a last one in blocks of `unit`, or of multiples if they may `grow`."""
    return settled(solve_all([node], run)[0], run, unit, grow) if needs_passes(node) else node


def solved_now(stitch: Stitch[S, A], inputs: Sequence[Node]) -> tuple[Shape, Solver[S, A]]:
    """`stitch.solved` in a run of its own, for an operator that must know its answers at the call."""
    both = stand_in(stitch.name, inputs)
    with running(workers_for(both), both) as run:
        return solved(stitch, run, *resolve(both, run).inputs)


def solve_all(roots: Sequence[Node], run: Run) -> list[Node]:
    """The chains with no stream or deferred step. What several passes would compute is stored instead."""
    shared, new = shared_steps(roots), dict[Node, Node]()
    copies: dict[Source, Node] = {}
    for node in in_order(*roots):
        inputs = tuple(new[source] for source in node.inputs)
        if isinstance(node, Deferred):
            inputs = tuple(_readable(source, run) for source in inputs)
            with run.serving(node.label):
                step = replace(node.solve(run, *inputs), label=node.label)
        elif isinstance(node, Stored) and is_stream(node):
            if node.source not in copies:
                with run.serving(node.label):
                    copies[node.source] = decoded(node, run)
            step = copies[node.source]
        else:
            step = node if inputs == node.inputs else replace(node, inputs=inputs)
        new[node] = _readable(step, run) if node in shared else step
    return [new[root] for root in roots]


def _readable(node: Node, run: Run) -> Node:
    """A node of which any window is cheap, for several passes to read."""
    if 0 in node.shape or is_cheap(node):
        return node
    block = node.block if isinstance(node, Finished) else None
    with run.serving(node.label):
        ready = settled(node, run, block or default_chunks(node.shape, node.dtype.itemsize))
        return replace(
            ready if is_cheap(ready) else stage("computing", ready, run, block), chunks=node.chunks
        )


def settled(node: Node, run: Run, unit: Shape | None, grow: bool = True) -> Node:
    """With each stitched or wide step stored, if the blocks of the last pass would compute it repeatedly."""
    budget, threads = run.budget.block, run.workers.count
    while 0 not in node.shape and any(isinstance(step, Finished | Wide) for step in in_order(node)):
        least = unit or reading_unit(node)
        plan = plan_blocks(node, least, budget, threads) if grow else plan_pieces(node, least, budget)
        repeated = [
            step
            for step, voxels in computed_voxels(node, plan).items()
            if voxels > _repeats_allowed(step) * math.prod(step.shape)
        ]
        if not repeated:
            break
        last = repeated[-1]
        block = last.block if isinstance(last, Finished) else None
        with run.serving(last.label):
            ready = rewrite(last, {source: settled(source, run, block, not block) for source in last.inputs})
            copy = stage("computing", ready, run, block)
        node = rewrite(node, {last: copy})
    return node


def _repeats_allowed(step: Node) -> float:
    if isinstance(step, Finished):
        return _FINISHING_REPEATS
    return Wide.REPEATS if isinstance(step, Wide) else math.inf


def _copied(array: Any, run: Run) -> Node:
    chunks = default_chunks(array.shape, array.dtype.itemsize)
    if math.prod(array.chunksize) >= math.prod(chunks) // 64:
        chunks = tuple(min(c, max(n, 1)) for c, n in zip(chunks, array.chunksize, strict=True))
    return run.staged(array, chunks, lambda writer: store_dask(array, writer, run))
