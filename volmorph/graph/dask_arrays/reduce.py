"""Runs a reduction on dask arrays, as dask tasks."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from volmorph import config
from volmorph.graph.dask_arrays.map_overlap import map_broadcast, placed
from volmorph.graph.executors.tree_reduce import Tree
from volmorph.graph.passes.summaries import Reduction
from volmorph.kernels.core.blocks import Block
from volmorph.windows import Shape

T = TypeVar("T")


def reduce_dask(reduction: Reduction[T], arrays: Sequence[Any]) -> T:
    """The arrays of a `located` reduction have one shape."""
    import dask
    import dask.array as da

    device, ndim = config.get("device"), arrays[0].ndim
    meta, name = np.empty((0,) * ndim, object), reduction.name.replace(" ", "-")
    if reduction.located:
        _, arrays = da.unify_chunks(*(entry for array in arrays for entry in (array, tuple(range(ndim)))))
        starts = [np.cumsum((0, *lengths)) for lengths in arrays[0].chunks]
        task = functools.partial(_summarise_located, reduction, device, starts)
        summaries = da.map_blocks(task, *arrays, meta=meta, name=f"{name}-{secrets.token_hex(8)}")
    else:
        task = functools.partial(_summarise_blocks, reduction.summarise, device)
        summaries = map_broadcast(task, arrays, meta, name)
    tree: Tree[Any] = Tree(dask.delayed(reduction.combine))
    for summary in summaries.to_delayed().flat:
        tree.add(summary)
    result: T = tree.result().compute()
    return result


def _summarise_located(
    reduction: Reduction[T], device: str, starts: Sequence[Block], *blocks: Block, block_id: Shape = ()
) -> T:
    origin = tuple(int(along[index]) for along, index in zip(starts, block_id, strict=True))
    return _summarise_blocks(reduction.at(origin), device, *blocks)


def _summarise_blocks(summarise: Callable[..., T], device: str, *blocks: Block) -> T:
    with placed(blocks, device) as moved:
        return summarise(*moved)
