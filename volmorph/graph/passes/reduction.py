"""Summarises each block where it lies, and combines the summaries in a tree."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from volmorph.graph.executors.tree_reduce import Combine, Tree
from volmorph.graph.memory.malloc import return_free_memory
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.graph.passes.deferred import resolved
from volmorph.graph.passes.loop import ToDo, chain_for, plan_for, reading_unit, stand_in
from volmorph.graph.passes.run import NotRun, Run
from volmorph.graph.planning.block_shape import Plan
from volmorph.graph.reporting.pass_report import Pass
from volmorph.windows import Shape, Window, corner_of

T = TypeVar("T")

_BATCH = 16
"""Blocks for each thread."""


@dataclass(frozen=True)
class Reduction(Generic[T]):
    name: str
    summarise: Callable[..., T]
    """From one block of each input to something small on the host."""
    combine: Combine[T]
    """Summaries come to it in any order and grouping."""
    located: bool = False
    """Whether `summarise` is told where a block starts, by the keyword `origin`. A whole array gets none."""
    scratch: int = 0
    """Bytes a voxel that the planner allows for a summary and its making."""

    def at(self, origin: Shape) -> Callable[..., T]:
        return functools.partial(self.summarise, origin=origin) if self.located else self.summarise


def reduce_nodes(reduction: Reduction[T], inputs: Sequence[Node]) -> T:
    """The inputs are evaluated together, so a step that they share is computed once."""
    with resolved(stand_in(reduction.name, inputs, scratch=reduction.scratch), _unit) as (node, run):
        plan = plan_for(node, _unit(node), run)
        with run.passing(reduction.name, node, plan) as entry:
            if run.is_dry:
                raise NotRun
            return _reduce(reduction, node, plan, run, entry)


def _unit(node: Node) -> Shape:
    return reading_unit(node.inputs[0])


def _reduce(reduction: Reduction[T], node: Node, plan: Plan, run: Run, entry: Pass) -> T:
    to_do, tree = ToDo(node.shape, plan.block), Tree(reduction.combine)
    with run.records(node, plan.block, reduction) as records, chain_for(node, plan, run) as (chain, workers):
        for windows, summary in records.earlier():
            if to_do.take(windows):
                tree.add(summary)
        left, advance = to_do.start(entry, node.inputs[0].dtype.itemsize)
        if all(x.shape == node.shape and _reads_whole_chunks(x, plan) for x in node.inputs):
            chain = replace(chain, cache=None)  # it would fill up with what is never read again
        task: Callable[[Window], T] = functools.partial(_summarise_window, reduction, chain)
        # Only the sum of a batch comes to the client, so that is what can be recorded.
        size = _BATCH * workers.count if records.are_kept else max(len(left), 1)
        for batch in (left[start : start + size] for start in range(0, len(left), size)):
            summary = workers.reduce(task, batch, reduction.combine, advance)
            records.add(batch, summary)
            tree.add(summary)
    return tree.result()


def _reads_whole_chunks(node: Node, plan: Plan) -> bool:
    """Whether a node is a source whose chunks each belong to one task."""
    if not isinstance(node, Stored) or plan.piece != plan.block:
        return False
    axes = zip(plan.block, node.source.chunks, node.shape, strict=True)
    return all(block >= length or block % chunk == 0 for block, chunk, length in axes)


def _summarise_window(reduction: Reduction[T], chain: Chain, window: Window) -> T:
    parts = [chain.summary(reduction.at(corner_of(piece)), piece) for piece in chain.pieces(window)]
    return_free_memory()
    return reduction.combine(parts)
