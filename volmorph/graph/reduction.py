"""Summarises each block where it lies, and combines the summaries in a tree."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from volmorph import config
from volmorph.graph.chain import Chain
from volmorph.graph.nodes import Applied, Node
from volmorph.graph.overlap import map_broadcast, placed
from volmorph.graph.passes import chain_for, plan_for, reading_unit, workers_for
from volmorph.graph.progress import start_pass
from volmorph.graph.stencil import Stencil
from volmorph.graph.tree import Combine, Tree
from volmorph.kernels.blocks import Block
from volmorph.windows import Reach, Window, size_of, tiles

T = TypeVar("T")


@dataclass(frozen=True)
class Reduction(Generic[T]):
    name: str
    summarise: Callable[..., T]
    """From one block of each input to something small on the host."""
    combine: Combine[T]
    """Summaries come to it in any order and grouping."""


def reduce_nodes(reduction: Reduction[T], inputs: Sequence[Node]) -> T:
    """The inputs are evaluated together, so a step that they share is computed once."""
    first = inputs[0]
    # This node is never computed. It tells the planner what a block needs.
    node = Applied.of(
        Stencil(reduction.name, np.empty_like, np.dtype(bool), Reach.none(len(first.shape))), inputs
    )
    workers = workers_for(node)
    plan = plan_for(node, reading_unit(first), workers)
    advance = start_pass(reduction.name, math.prod(first.shape) * first.dtype.itemsize)
    with chain_for(node, plan, workers) as chain:
        task: Callable[[Window], T] = functools.partial(_summarise_window, reduction, chain)
        windows = tiles(node.shape, plan.block)
        return workers.holding(plan.memory).reduce(
            task, windows, plan.tasks, reduction.combine, lambda w: advance(size_of(w) * first.dtype.itemsize)
        )


def reduce_dask(reduction: Reduction[T], arrays: Sequence[Any]) -> T:
    import dask

    task = functools.partial(_summarise_blocks, reduction, config.get("device"))
    summaries = map_broadcast(
        task, arrays, np.empty((0,) * arrays[0].ndim, object), reduction.name.replace(" ", "-")
    )
    tree: Tree[Any] = Tree(dask.delayed(reduction.combine))
    for summary in summaries.to_delayed().flat:
        tree.add(summary)
    result: T = tree.result().compute()
    return result


def _summarise_window(reduction: Reduction[T], chain: Chain, window: Window) -> T:
    return reduction.combine(chain.summaries(reduction.summarise, window))


def _summarise_blocks(reduction: Reduction[T], device: str, *blocks: Block) -> T:
    with placed(blocks, device) as moved:
        return reduction.summarise(*moved)
