"""Runs a stencil on dask arrays through `map_overlap`.

dask's boundary modes are not SciPy's, so it supplies real neighbours only, and the kernel applies the
border at each stage. Only `wrap` needs dask to fetch from the other side.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph import config
from volmorph.graph.chain import device_for_task
from volmorph.graph.stencil import Stencil
from volmorph.kernels.blocks import Block, on_gpu
from volmorph.kernels.devices import gpu, to_device, to_gpu, to_host, working_on


def map_stencil(stencil: Stencil, arrays: Sequence[Any]) -> Any:
    """The result has the chunks of the first array, whatever the reach."""
    import dask.array as da
    from dask.array.overlap import ensure_minimum_chunksize

    first = arrays[0]
    meta = first._meta.astype(stencil.dtype)
    if first.size == 0:
        return da.empty_like(first, dtype=stencil.dtype)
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
    task = functools.partial(_apply, stencil, config.get("device"))
    arrays = [array.rechunk(tuple(chunks)) for array in arrays]
    result = da.map_overlap(
        task, *arrays, depth=depth, boundary=boundary, meta=meta, token=stencil.name, allow_rechunk=False
    )
    return result.rechunk(first.chunks)


def _apply(stencil: Stencil, device: str, *blocks: Block) -> Block:
    if on_gpu(blocks[0]):
        with gpu().device_of(blocks[0]):
            return stencil.function(*map(to_gpu, blocks))
    with working_on(device_for_task(device) if stencil.place == "device" else "cpu") as use_gpu:
        result = stencil.function(*(to_device(block, use_gpu) for block in blocks))
        return np.array(to_host(result)) if use_gpu else result
