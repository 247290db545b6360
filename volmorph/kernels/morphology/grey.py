"""The minimum or maximum over a footprint, for every dtype, from the kernels of either back end."""

import functools
import math
from dataclasses import replace

import numpy as np

from volmorph.kernels.core.arrangement import Arrangement, arrangement_for
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.border import Border, Mode, cheapest_mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import apply_ufunc, cast, saturate
from volmorph.kernels.morphology.backend import kernels_for
from volmorph.windows import Shape

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def extremum(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    """Return the minimum or maximum over a footprint, in the block's dtype. NaN wins every comparison."""
    if block.size == 0:
        return block.copy()
    if block.dtype == np.float16:
        return cast(extremum(cast(block, _FLOAT32), footprint, border, maximum), block.dtype)
    if block.dtype == bool:
        border = Border(border.mode, int(border.value))
        if footprint.heights is not None:
            return saturate(extremum(block.astype(np.uint8), footprint, border, maximum), block.dtype)
        if not cheapest_mode(footprint, border.mode).reads_block:
            border = Border(Mode.CONSTANT, border.fill(block.dtype, maximum))
        return extremum(block.view(np.uint8), footprint, border, maximum).view(bool)
    if footprint.heights is not None:
        return _with_heights(block, footprint, border, maximum)
    return _run(block, footprint, border, maximum)


def _run(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    arrangement, footprint, mode = _prepare(block.shape, footprint, border.mode)
    kernels = kernels_for(block)
    kernel = kernels.flat_extremum if footprint.heights is None else kernels.nonflat_extremum
    return arrangement.undo(kernel(arrangement.apply(block), footprint, Border(mode, border.value), maximum))


@functools.lru_cache(maxsize=256)
def _prepare(shape: Shape, footprint: Footprint, mode: Mode) -> tuple[Arrangement, Footprint, Mode]:
    arrangement = arrangement_for(shape, footprint.active)
    footprint = arrangement.footprint(footprint)
    return arrangement, footprint, cheapest_mode(footprint, mode)


def _with_heights(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    heights = footprint.heights or ()
    if block.dtype == _FLOAT32 and float(cast(np.array(float(heights[0])), _FLOAT32)) != heights[0]:
        return _first_height_in_double(block, footprint, border, maximum)
    if block.dtype.kind == "f" or all(math.isinf(h) or h == int(h) for h in heights):
        return _run(block, footprint, border, maximum)

    # The exact result is cut toward zero: its floor where that is not negative, else its ceiling.
    # Both commute with the extremum, so whole heights give them and 64-bit data stays exact.
    def rounded(step: np.ufunc) -> Block:
        whole = tuple(h if isinstance(h, int) else float(step(h)) for h in heights)
        return _run(block, replace(footprint, heights=whole), border, maximum)

    result = rounded(np.floor)
    if block.dtype.kind == "i":
        result += (result < 0) & (rounded(np.ceil) != result)
    return result


def _first_height_in_double(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    """On float32, SciPy adds the first height in double precision and the others in single."""
    heights = footprint.heights or ()
    first = Footprint((1,) * block.ndim, tuple(footprint.offsets[0].tolist()), b"\1", heights[:1])
    result = cast(_run(cast(block, _FLOAT64), first, border, maximum), _FLOAT32)
    if len(heights) == 1:
        return result
    others = replace(footprint, cells=footprint.mask.tobytes().replace(b"\1", b"\0", 1), heights=heights[1:])
    return apply_ufunc(np.maximum if maximum else np.minimum, result, _run(block, others, border, maximum))
