"""Runs a stencil on dask arrays through `map_overlap`.

dask's boundary modes are not SciPy's, so it supplies real neighbours only, and the kernel applies the
border at each stage. Only `wrap` needs dask to fetch from the other side.

Halos are fetched along one axis after the other, so edges and corners come with the faces. In 3-D a block
then takes 6 slices of its neighbours instead of 26, but is copied once for each axis.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from volmorph.graph.dask_arrays.gpu_chunks import kept_on_their_gpu
from volmorph.graph.nodes.placement import Placement
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.planning.budget import unplanned_placement
from volmorph.kernels.core.blocks import Block, crop, on_gpu
from volmorph.kernels.core.devices import gpu, gpu_of, to_device, to_host, using_gpu, wait_for
from volmorph.windows import Reach, Shape, grow, within

T = TypeVar("T")

_WORTH_COPYING = 16 << 20
"""A larger block takes longer to copy than its tasks to schedule, and gets its whole halo at once."""


def map_stencil(stencil: Stencil, arrays: Sequence[Any]) -> Any:
    """The result has the chunks of the first array, whatever the reach."""
    with using_gpu(gpu_of(arrays[0]._meta)):  # dask tries its functions on empty arrays like the chunks.
        return kept_on_their_gpu(_mapped(stencil, arrays), arrays)


def _mapped(stencil: Stencil, arrays: Sequence[Any]) -> Any:
    import dask.array as da
    from dask.array.overlap import ensure_minimum_chunksize, overlap

    first = arrays[0]
    meta = first._meta.astype(stencil.dtype)
    if first.size == 0:
        return da.empty_like(first, dtype=stencil.dtype)
    placement = unplanned_placement()
    if not stencil.located and not any(stencil.reach.before + stencil.reach.after):
        task = functools.partial(_apply, stencil, placement, ())
        return map_broadcast(task, arrays, meta, stencil.name).rechunk(first.chunks)
    # dask takes uneven depths only without a boundary.
    reach = stencil.reach.symmetric() if stencil.periodic else stencil.reach
    chunks, depth, boundary = [], {}, {}
    for axis, (lengths, before, after) in enumerate(
        zip(first.chunks, reach.before, reach.after, strict=True)
    ):
        lengths = ensure_minimum_chunksize(
            min(max(before, after, 1), sum(lengths)), tuple(n for n in lengths if n)
        )
        chunks.append(lengths)
        depth[axis] = 0 if len(lengths) == 1 else before if before == after else (before, after)
        boundary[axis] = "periodic" if axis in stencil.periodic and depth[axis] else "none"
    edges = [np.cumsum((0, *lengths)).tolist() for lengths in chunks]
    task = functools.partial(_apply_with_halo, stencil, placement, edges, reach, boundary)
    arrays = [array.rechunk(tuple(chunks)) for array in arrays]
    left, is_small = dict(depth), math.prod(map(max, chunks)) * first.dtype.itemsize <= _WORTH_COPYING
    for axis in [axis for axis in depth if depth[axis] and is_small][:0:-1]:
        along = {axis: left.pop(axis)}, {k: boundary[k] if k == axis else "none" for k in depth}
        arrays = [overlap(array, *along, allow_rechunk=False) for array in arrays]
    result = da.map_overlap(
        task,
        *arrays,
        depth=left,
        boundary={k: boundary[k] if k in left else "none" for k in depth},
        trim=False,
        chunks=tuple(chunks),
        meta=meta,
        token=stencil.name,
        allow_rechunk=False,
    )
    return result.rechunk(first.chunks)


def map_broadcast(task: Callable[..., Any], arrays: Sequence[Any], meta: Block, name: str) -> Any:
    """`task` on matching blocks of arrays that broadcast to the first. None of them is expanded."""
    import dask.array as da

    ndim = arrays[0].ndim
    indexed = [entry for array in arrays for entry in (array, tuple(range(ndim - array.ndim, ndim)))]
    return da.blockwise(task, tuple(range(ndim)), *indexed, meta=meta, token=name)


def _apply_with_halo(
    stencil: Stencil,
    placement: Placement,
    edges: Sequence[Sequence[int]],
    reach: Reach,
    boundary: dict[int, str],
    *blocks: Block,
    block_id: Shape = (),
) -> Block:
    own = tuple(slice(e[k], e[k + 1]) for e, k in zip(edges, block_id, strict=True))
    window = list(grow(own, reach, tuple(e[-1] for e in edges)))
    for axis in (axis for axis, kind in boundary.items() if kind == "periodic"):
        window[axis] = slice(own[axis].start - reach.before[axis], own[axis].stop + reach.after[axis])
    inner = within(tuple(window), own)
    return crop(_apply(stencil, placement, (tuple(window), inner) if stencil.located else (), *blocks), inner)


def _apply(stencil: Stencil, placement: Placement, leading: Sequence[Any], *blocks: Block) -> Block:
    def computed(*moved: Block) -> Block:
        result: Block = stencil.function(*leading, *moved)
        return np.array(to_host(result)) if on_gpu(result) and not on_gpu(blocks[0]) else result

    more_bytes = stencil.dtype.itemsize + stencil.extra_bytes
    return run_placed(computed, blocks, placement, stencil.runs_on, more_bytes)


def run_placed(
    function: Callable[..., T],
    blocks: Sequence[Block],
    placement: Placement,
    runs_on: str | None,
    more_bytes: int,
) -> T:
    """Call `function` on the blocks of a dask task: on its device, or on the GPU where the first lies.

    It needs `more_bytes` a voxel besides the blocks.
    """

    def work(use_gpu: bool) -> T:
        return function(*(to_device(block, use_gpu) for block in blocks))

    if on_gpu(blocks[0]):
        with gpu().device_of(blocks[0]):
            return work(True)
    held = [block for block in blocks if on_gpu(block)]
    for block in held:
        wait_for(block)  # dask's own tasks wrote it on the default stream, for which a task's does not wait.
    demand = sum(block.nbytes for block in blocks) + more_bytes * blocks[0].size
    return placement.run(work, [runs_on], demand, gpu_of(held[0]) if held else None)
