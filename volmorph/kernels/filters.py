"""Linear and median filters on one block, for every dtype, from the kernels of either back end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volmorph.kernels.blocks import Block, DType, array_module, backend, contiguous, crop, on_gpu
from volmorph.kernels.border import Border, Mode, limits, source_indices
from volmorph.kernels.devices import to_device
from volmorph.kernels.footprint import Footprint
from volmorph.kernels.grey import extremum
from volmorph.kernels.keys import signed, swap_keys
from volmorph.kernels.pointwise import cast
from volmorph.kernels.threads import allow_threads, over_range
from volmorph.windows import Reach, Shape, whole

MOST_IN_NETWORK = 32
"""Cells whose values still fit in registers."""
_SLAB = 2**19
"""Voxels."""

_STAND_INS: dict[DType, DType] = {
    np.dtype(bool): np.dtype(np.uint8),
    np.dtype(np.float16): np.dtype(np.float32),
}
"""What kernels compute in, for the dtypes that they lack."""


@dataclass(frozen=True)
class Taps:
    """Weights along one axis."""

    axis: int
    weights: tuple[float, ...]
    """For the voxel itself and those before it. The ones after it have the same, negated if `odd`."""
    odd: bool
    border: Border


def correlate(block: Block, passes: Sequence[Taps], dtype: DType) -> Block:
    """As in SciPy, the result of each pass is rounded to `dtype`, or cut toward zero."""
    if not passes or not block.size:
        return cast(block, dtype).copy()
    working = _STAND_INS.get(dtype, dtype)
    low, high = limits(working)
    bounds = float(low), float(high) if float(high) == high else math.nextafter(float(high), 0)
    block = contiguous(cast(block, _STAND_INS.get(block.dtype, block.dtype)))
    xp, first = array_module(block), min(taps.axis for taps in passes[-2:])

    def apply(taps: Taps, source: Block, out: Block, axis: int) -> Block:
        lines = math.prod(source.shape[:axis]), source.shape[axis], -1
        weights = np.array(taps.weights)
        backend(source).correlate(
            source.reshape(lines), out.reshape(lines), weights, taps.odd, taps.border, bounds
        )
        return out

    slab = _SLAB // math.prod(block.shape[first:])
    in_slabs = not on_gpu(block) and len(passes) > 1 and slab > 0
    entire = passes[:-2] if in_slabs else passes
    buffers = [xp.empty(block.shape, working) for _ in entire[:2] or passes[:1]]
    for turn, taps in enumerate(entire):
        block = apply(taps, block, buffers[turn % 2], taps.axis)
    if not in_slabs:
        return cast(block, dtype)

    # The last two passes go a few planes at a time, through the cache, and may end where they began.
    result, (one, other) = block if entire else buffers[0], passes[-2:]
    source, out = (x.reshape(-1, *block.shape[first:]) for x in (block, result))

    def run(start: int, stop: int) -> None:
        between = np.empty((min(slab, stop - start), *source.shape[1:]), working)
        with allow_threads(1):
            for at in range(start, stop, slab):
                part = slice(at, min(at + slab, stop))
                half = apply(one, source[part], between[: part.stop - at], one.axis - first + 1)
                apply(other, half, out[part], other.axis - first + 1)

    over_range(run, len(source), 4 * block.nbytes)
    return cast(result, dtype)


def median(block: Block, footprint: Footprint, border: Border) -> Block:
    """Of an even number of cells, the upper of the middle two. NaN if any is NaN."""
    if not block.size or not any(footprint.active):
        return block.copy()
    if block.dtype in _STAND_INS:
        return cast(median(cast(block, _STAND_INS[block.dtype]), footprint, border), block.dtype)
    reach = footprint.reach
    padded = _padded(block, reach, border)
    strides = [math.prod(padded.shape[axis + 1 :]) for axis in range(block.ndim)]
    offsets = (footprint.offsets + reach.before) @ np.array(strides, np.int64)
    # Taken flat, the results lie where the block would if it were moved into the padded one's corner.
    count = int(np.dot(np.subtract(block.shape, 1), strides)) + 1
    if len(offsets) <= MOST_IN_NETWORK:
        out = array_module(block).empty(padded.shape, block.dtype)
        backend(block).median_by_network(padded.reshape(-1), offsets, out.reshape(-1)[:count])
        return _corner(out, block.shape)
    result = _corner(_median_of_keys(padded, offsets, count), block.shape)
    if block.dtype.kind == "f":
        xp = array_module(block)
        spoilt = extremum(xp.isnan(block), footprint, Border(border.mode, math.isnan(border.value)), True)
        result = xp.where(spoilt, block.dtype.type(np.nan), result)
    return result


def _median_of_keys(padded: Block, offsets: Block, count: int) -> Block:
    dtype, unsigned = padded.dtype, np.dtype(f"u{padded.itemsize}")
    keys = (
        padded if dtype == unsigned else swap_keys(swap_keys(signed(padded), dtype), unsigned).view(unsigned)
    )
    keys = cast(keys, np.promote_types(unsigned, np.min_scalar_type(len(offsets))))
    out = array_module(padded).empty(padded.shape, keys.dtype)
    backend(padded).median_by_bits(keys.reshape(-1), offsets, out.reshape(-1)[:count])
    out = cast(out, unsigned)
    return out if dtype == unsigned else swap_keys(swap_keys(signed(out), unsigned), dtype).view(dtype)


def _padded(block: Block, reach: Reach, border: Border) -> Block:
    shape = tuple(b + n + a for b, n, a in zip(reach.before, block.shape, reach.after, strict=True))
    if on_gpu(block) and block.ndim <= 3:
        return _reframed(block, tuple(-b for b in reach.before), shape, border)
    padded: Block = array_module(block).empty(shape, block.dtype)
    padded[tuple(slice(b, b + n) for b, n in zip(reach.before, block.shape, strict=True))] = block
    for axis, (before, length) in enumerate(zip(reach.before, block.shape, strict=True)):
        lines = padded.swapaxes(0, axis)
        for start, stop in ((0, before), (before + length, shape[axis])):
            if border.mode == Mode.CONSTANT:
                lines[start:stop] = block.dtype.type(border.value)
            elif start < stop:
                sources = before + source_indices(start - before, stop - before, length, border.mode)
                lines[start:stop] = lines[to_device(sources, on_gpu(block))]
    return padded


def _corner(padded: Block, shape: Shape) -> Block:
    if on_gpu(padded) and padded.ndim <= 3:
        return _reframed(padded, (0,) * padded.ndim, shape, Border(Mode.IGNORE))
    return contiguous(crop(padded, whole(shape)))


def _reframed(block: Block, corner: Shape, shape: Shape, border: Border) -> Block:
    ones = (1,) * (4 - block.ndim)
    source, start = contiguous(block).reshape(ones + block.shape), (0,) * (3 - block.ndim) + corner
    framed: Block = backend(block).reframe(source, start, ones + shape, border.mode, border.value)
    return framed.reshape(shape)
