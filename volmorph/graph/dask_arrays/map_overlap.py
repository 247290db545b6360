"""Runs a stencil on dask arrays through `map_overlap`.

dask's boundary modes are not SciPy's, so it supplies real neighbours only, and the kernel applies the
border at each stage. Only `wrap` needs dask to fetch from the other side.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from volmorph import config
from volmorph.graph.nodes.evaluate import device_for_task
from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.devices import gpu, to_device, to_host, working_on
from volmorph.windows import Reach, Shape, grow, within


def map_stencil(stencil: Stencil, arrays: Sequence[Any]) -> Any:
    """The result has the chunks of the first array, whatever the reach."""
    import dask.array as da
    from dask.array.overlap import ensure_minimum_chunksize

    first = arrays[0]
    meta = first._meta.astype(stencil.dtype)
    if first.size == 0:
        return da.empty_like(first, dtype=stencil.dtype)
    task = functools.partial(_apply, stencil.function, stencil.runs_on, config.get("device"))
    if not stencil.located and not any(stencil.reach.before + stencil.reach.after):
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
    if stencil.located:
        edges = [np.cumsum((0, *lengths)).tolist() for lengths in chunks]
        task = functools.partial(_apply_located, stencil, config.get("device"), edges, reach, boundary)
    arrays = [array.rechunk(tuple(chunks)) for array in arrays]
    result = da.map_overlap(
        task, *arrays, depth=depth, boundary=boundary, meta=meta, token=stencil.name, allow_rechunk=False
    )
    return result.rechunk(first.chunks)


def map_broadcast(task: Callable[..., Any], arrays: Sequence[Any], meta: Block, name: str) -> Any:
    """`task` on matching blocks of arrays that broadcast to the first. None of them is expanded."""
    import dask.array as da

    ndim = arrays[0].ndim
    indexed = [entry for array in arrays for entry in (array, tuple(range(ndim - array.ndim, ndim)))]
    return da.blockwise(task, tuple(range(ndim)), *indexed, meta=meta, token=name)


def _apply_located(
    stencil: Stencil,
    device: str,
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
    function = functools.partial(stencil.function, tuple(window), within(tuple(window), own))
    return _apply(function, stencil.runs_on, device, *blocks)


def _apply(function: Callable[..., Block], runs_on: str | None, device: str, *blocks: Block) -> Block:
    with placed(blocks, device, runs_on) as moved:
        result = function(*moved)
        return np.array(to_host(result)) if on_gpu(result) and not on_gpu(blocks[0]) else result


@contextlib.contextmanager
def placed(blocks: Sequence[Block], device: str, runs_on: str | None = "device") -> Iterator[list[Block]]:
    """The blocks of a dask task on its device, or on the GPU where the first one lies already."""
    if on_gpu(blocks[0]):
        with gpu().device_of(blocks[0]):
            yield [to_device(block, True) for block in blocks]
    else:
        with working_on(device_for_task(device, [runs_on])) as use_gpu:
            yield [to_device(block, use_gpu) for block in blocks]
