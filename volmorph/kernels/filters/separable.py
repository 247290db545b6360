"""Separable linear filters on one block, for every dtype, from the kernels of either back end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, as_lines, contiguous, empty_like, on_gpu
from volmorph.kernels.core.border import Border, limits
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.core.threads import allow_threads, over_range
from volmorph.kernels.filters.backend import kernels_for

_SLAB = 2**20
"""Voxels that go through two passes while they are in the cache."""


@dataclass(frozen=True)
class Taps:
    """Weights along one axis."""

    axis: int
    weights: tuple[float, ...]
    """For the voxel itself and those before it. The ones after it have the same, negated if `odd`."""
    odd: bool
    border: Border


def correlate(block: Block, passes: Sequence[Taps], dtype: DType) -> Block:
    """Apply the passes in turn. As in SciPy, each result is rounded to `dtype`, or cut toward zero."""
    if not passes or not block.size:
        return cast(block, dtype).copy()
    block, working = contiguous(cast(block, kernel_dtype(block.dtype))), kernel_dtype(dtype)
    first = min(taps.axis for taps in passes[-2:])
    if on_gpu(block) or len(passes) == 1 or math.prod(block.shape[first:]) > _SLAB:
        return cast(_one_by_one(block, passes, working), dtype)
    block = _one_by_one(block, passes[:-2], working)
    out = block if passes[:-2] else empty_like(block, working)
    source, target = (x.reshape(-1, *block.shape[first:]) for x in (block, out))
    _two_in_slabs(source, target, *(replace(taps, axis=taps.axis - first + 1) for taps in passes[-2:]))
    return cast(out, dtype)


def _one_by_one(block: Block, passes: Sequence[Taps], dtype: DType) -> Block:
    buffers = [empty_like(block, dtype) for _ in passes[:2]]
    for turn, taps in enumerate(passes):
        block = _apply(taps, block, buffers[turn % 2])
    return block


def _two_in_slabs(source: Block, out: Block, one: Taps, other: Taps) -> None:
    """Apply two passes to one cached slab of the first axis at a time. `out` may be `source`."""
    slab = _SLAB // source[0].size

    def run(start: int, stop: int) -> None:
        between = np.empty((min(slab, stop - start), *source.shape[1:]), out.dtype)
        with allow_threads(1):
            for at in range(start, stop, slab):
                part = slice(at, min(at + slab, stop))
                _apply(other, _apply(one, source[part], between[: part.stop - at]), out[part])

    over_range(run, len(source), 4 * source.nbytes)


def _apply(taps: Taps, source: Block, out: Block) -> Block:
    low, high = limits(out.dtype)
    bounds = float(low), float(high) if float(high) == high else math.nextafter(float(high), 0)
    lines = as_lines(source, taps.axis), as_lines(out, taps.axis)
    kernels_for(source).correlate(*lines, np.array(taps.weights), taps.odd, taps.border, bounds)
    return out
