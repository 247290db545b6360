"""What each grey operator does to one block, and how far it reads."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import add, cast, saturate, subtract
from volmorph.kernels.morphology.grey import extremum
from volmorph.ops.core.arguments import border_in, check_input, check_output
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.neighbourhood import Neighbourhood, neighbourhood
from volmorph.warning import warn
from volmorph.windows import Reach


def erosion(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return _stage(x, around.footprint.negated(), around, False, dtype)


def dilation(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return _stage(x, around.footprint.mirrored, around, True, dtype)


def maximum(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return _stage(x, around.footprint, around, True, dtype)


def opening(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return dilation(erosion(x, around, _between_stages(x.dtype, around)), around, dtype)


def closing(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return erosion(dilation(x, around, _between_stages(x.dtype, around)), around, dtype)


def gradient(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return subtract(dilation(x, around, dtype), erosion(x, around, dtype))


def laplace(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    centre = cast(x, dtype)
    return subtract(subtract(add(dilation(x, around, dtype), erosion(x, around, dtype)), centre), centre)


def white_tophat(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return subtract(cast(x, dtype), opening(x, around, dtype))


def black_tophat(x: Block, around: Neighbourhood, dtype: DType) -> Block:
    return subtract(closing(x, around, dtype), cast(x, dtype))


@dataclass(frozen=True)
class Definition:
    function: Callable[[Block, Neighbourhood, DType], Block]
    reach: Callable[[Reach], Reach]
    """From that of an erosion."""
    temporaries: int
    """Blocks alive besides the input and the result."""
    subtracts: bool = False


def _there_and_back(reach: Reach) -> Reach:
    return reach + reach.mirrored()


EROSION = Definition(erosion, lambda reach: reach, 0)
DILATION = Definition(dilation, Reach.mirrored, 0)
MAXIMUM = Definition(maximum, lambda reach: reach, 0)
OPENING = Definition(opening, _there_and_back, 1)
CLOSING = Definition(closing, _there_and_back, 1)
GRADIENT = Definition(gradient, Reach.symmetric, 2, subtracts=True)
LAPLACE = Definition(laplace, Reach.symmetric, 2, subtracts=True)
WHITE_TOPHAT = Definition(white_tophat, _there_and_back, 1, subtracts=True)
BLACK_TOPHAT = Definition(black_tophat, _there_and_back, 1, subtracts=True)


def apply(
    definition: Definition,
    input: Any,
    size: Any,
    footprint: Any,
    structure: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Any:
    x, source = check_input(input)
    around = neighbourhood(x.ndim, source, size, footprint, structure, mode, cval, origin, axes)
    dtype, out = check_output(output, source, x.shape)
    if definition is LAPLACE and dtype.kind in "ub":
        message = f"the Laplacian's negative values wrap around in {dtype}; pass a signed or float output"
        warn(message, RuntimeWarning)
    # Integer arithmetic wraps, so it may as well be done in the result's dtype; but heights saturate.
    wraps = source.kind != "f" and dtype.kind in "iu"
    if around.footprint.heights is not None and np.promote_types(source, dtype).kind != "f":
        wraps = False
    working = np.promote_types(source, dtype) if definition.subtracts and not wraps else dtype
    function = functools.partial(_in_dtype, definition.function, around, working, dtype)
    # One more block is for a transposed, padded or converted copy inside a stage.
    scratch = (definition.temporaries + 1) * max(source.itemsize, working.itemsize)
    if source == np.float16 or around.footprint.heights is not None:
        scratch += 4 * max(source.itemsize, 4)
    reach = definition.reach(around.reach)
    return run(
        Stencil(definition.function.__name__, function, dtype, reach, around.periodic, scratch), [x], out
    )


def _in_dtype(
    function: Callable[..., Block], around: Neighbourhood, working: DType, dtype: DType, x: Block
) -> Block:
    return cast(function(x, around, working), dtype)


def _stage(x: Block, footprint: Footprint, around: Neighbourhood, greatest: bool, dtype: DType) -> Block:
    """One extremum. Where `dtype` can hold more of the exact result than the input's can, it does."""
    if dtype != x.dtype and _gains_from_widening(x.dtype, footprint, around):
        wide = np.promote_types(x.dtype, dtype)
        # uint64 and a signed integer have no common one.
        if wide.kind != "f" or "f" in (x.dtype.kind, dtype.kind):
            x = cast(x, wide)
    for mode, axes in around.modes:
        part = footprint if len(around.modes) == 1 else footprint.along(axes)
        x = extremum(x, part, border_in(x.dtype, mode, around.cval), greatest)
    return cast(x, dtype) if footprint.heights is None else saturate(x, dtype)


def _between_stages(dtype: DType, around: Neighbourhood) -> DType:
    """Saturating between the stages would make an opening of dark voxels brighter than they are."""
    heights = around.footprint.heights
    if heights is None or dtype.kind == "f" or dtype.itemsize == 8:
        return dtype
    small = dtype.itemsize <= 2 and all(abs(height) < 2**30 for height in heights)
    return np.dtype(np.int32 if small else np.int64)


def _gains_from_widening(dtype: DType, footprint: Footprint, around: Neighbourhood) -> bool:
    if footprint.heights is not None:
        return dtype.kind != "f"
    # SciPy keeps cval in double precision for a box, but rounds it to the input's dtype otherwise.
    return footprint.is_box and border_in(dtype, Mode.CONSTANT, around.cval).value != around.cval
