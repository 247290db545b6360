"""Runs a reduction on dask arrays, as dask tasks."""

import functools
import secrets
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from volmorph.graph.dask_arrays.gpu_chunks import kept_on_their_gpu
from volmorph.graph.dask_arrays.map_overlap import map_broadcast, run_placed
from volmorph.graph.executors.tree_reduce import Tree
from volmorph.graph.nodes.placement import Placement
from volmorph.graph.passes.summaries import Reduction
from volmorph.graph.planning.budget import unplanned_placement
from volmorph.kernels.core.blocks import Block
from volmorph.windows import Shape

T = TypeVar("T")


def reduce_dask(reduction: Reduction[T], arrays: Sequence[Any]) -> T:
    """The arrays of a `located` reduction have one shape."""
    import dask
    import dask.array as da

    placement, ndim = unplanned_placement(), arrays[0].ndim
    meta, name = np.empty((0,) * ndim, object), reduction.name.replace(" ", "-")
    if reduction.located:
        _, alike = da.unify_chunks(*(entry for array in arrays for entry in (array, tuple(range(ndim)))))
        starts = [np.cumsum((0, *lengths)) for lengths in alike[0].chunks]
        task = functools.partial(_summarise_located, reduction, placement, starts)
        summaries = da.map_blocks(task, *alike, meta=meta, name=f"{name}-{secrets.token_hex(8)}")
    else:
        task = functools.partial(_summarise_blocks, reduction, placement, None)
        summaries = map_broadcast(task, arrays, meta, name)
    tree: Tree[Any] = Tree(dask.delayed(reduction.combine))
    for summary in kept_on_their_gpu(summaries, arrays).to_delayed().flat:
        tree.add(summary)
    result: T = tree.result().compute()
    return result


def _summarise_located(
    reduction: Reduction[T],
    placement: Placement,
    starts: Sequence[Block],
    *blocks: Block,
    block_id: Shape = (),
) -> T:
    origin = tuple(int(along[index]) for along, index in zip(starts, block_id, strict=True))
    return _summarise_blocks(reduction, placement, origin, *blocks)


def _summarise_blocks(
    reduction: Reduction[T], placement: Placement, origin: Shape | None, *blocks: Block
) -> T:
    summarise = reduction.summarise if origin is None else reduction.at(origin)
    return run_placed(summarise, blocks, placement, "device", reduction.extra_bytes)
