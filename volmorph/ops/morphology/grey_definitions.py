"""Grey operators as expressions, such as ``x - opening(x)``, from which their reach and memory follow."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import add, cast, kernel_dtype, saturate, subtract
from volmorph.kernels.morphology.grey import extremum
from volmorph.kernels.morphology.tables import table_bytes
from volmorph.ops.core.arguments import border_in, check_input, check_output
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.neighbourhood import Neighbourhood, neighbourhood
from volmorph.warning import warn
from volmorph.windows import Reach

Casts = dict[DType, Block]


class Term:
    """An expression in the input. This class is the input itself; the subclasses are built on it."""

    temporaries = 0
    """The number of blocks that are alive at once, besides the input and the result."""
    is_computed = has_arithmetic = False

    def reach(self, erosion: Reach) -> Reach:
        """Return how far the term reads, given how far one erosion does."""
        return Reach.none(len(erosion.before))

    def evaluate(self, x: Block, casts: Casts, around: Neighbourhood, dtype: DType) -> Block:
        """Return the term's value on a block. `casts` keeps the block in other dtypes, for later terms."""
        if dtype not in casts:
            casts[dtype] = cast(x, dtype)
        return casts[dtype]

    def __add__(self, other: "Term") -> "Term":
        return _Arithmetic(add, self, other)

    def __sub__(self, other: "Term") -> "Term":
        return _Arithmetic(subtract, self, other)


class _Extremum(Term):
    """The least or the greatest of a term's values under the element."""

    is_computed = True

    def __init__(self, inner: Term, greatest: bool, mirrored: bool) -> None:
        self.inner, self.greatest, self.mirrored = inner, greatest, mirrored
        self.temporaries = inner.temporaries + inner.is_computed
        self.has_arithmetic = inner.has_arithmetic

    def reach(self, erosion: Reach) -> Reach:
        own = erosion.mirrored() if self.mirrored else erosion
        return self.inner.reach(erosion) + own if self.inner.is_computed else own

    def evaluate(self, x: Block, casts: Casts, around: Neighbourhood, dtype: DType) -> Block:
        if self.inner.is_computed:
            x = self.inner.evaluate(x, casts, around, _between_stages(x.dtype, around))
        footprint = around.footprint.mirrored if self.mirrored else around.footprint
        return _stage(x, footprint if self.greatest else footprint.negated(), around, self.greatest, dtype)


class _Arithmetic(Term):
    """The sum or the difference of two terms."""

    is_computed = has_arithmetic = True

    def __init__(self, function: Callable[[Block, Block], Block], left: Term, right: Term) -> None:
        self.function, self.left, self.right = function, left, right
        held = left.is_computed
        self.temporaries = max(left.temporaries, held + right.temporaries, held + right.is_computed)

    def reach(self, erosion: Reach) -> Reach:
        if self.left.is_computed and self.right.is_computed:
            return self.left.reach(erosion) | self.right.reach(erosion)
        return (self.left if self.left.is_computed else self.right).reach(erosion)

    def evaluate(self, x: Block, casts: Casts, around: Neighbourhood, dtype: DType) -> Block:
        left = self.left.evaluate(x, casts, around, dtype)
        return self.function(left, self.right.evaluate(x, casts, around, dtype))


INPUT = Term()


def erosion(x: Term) -> Term:
    return _Extremum(x, greatest=False, mirrored=False)


def dilation(x: Term) -> Term:
    return _Extremum(x, greatest=True, mirrored=True)


def maximum(x: Term) -> Term:
    return _Extremum(x, greatest=True, mirrored=False)


def opening(x: Term) -> Term:
    return dilation(erosion(x))


def closing(x: Term) -> Term:
    return erosion(dilation(x))


def apply(
    name: str,
    definition: Term,
    input: Any,
    size: Any,
    footprint: Any,
    structure: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    if_unsigned: str | None = None,
) -> Any:
    """Run a definition with SciPy's arguments. `if_unsigned` is a warning for an unsigned result."""
    x, source = check_input(input)
    around = neighbourhood(x.ndim, source, size, footprint, structure, mode, cval, origin, axes)
    dtype, out = check_output(output, source, x.shape)
    if if_unsigned and dtype.kind in "ub":
        warn(if_unsigned.format(dtype=dtype), RuntimeWarning)
    # Integer arithmetic wraps, so it may as well be done in the result's dtype; but heights saturate.
    wraps = source.kind != "f" and dtype.kind in "iu"
    if around.footprint.heights is not None and np.promote_types(source, dtype).kind != "f":
        wraps = False
    working = np.promote_types(source, dtype) if definition.has_arithmetic and not wraps else dtype
    function = functools.partial(_in_dtype, definition, around, working, dtype)
    # One more block is for a transposed, padded or converted copy inside a stage.
    extra_bytes = (definition.temporaries + 1) * max(source.itemsize, working.itemsize)
    if source == np.float16 or around.footprint.heights is not None:
        extra_bytes += 4 * max(source.itemsize, 4)
    reach = definition.reach(around.reach)
    mode = next((mode for mode, _ in around.modes if mode == Mode.WRAP), around.modes[0][0])
    itemsize = max(kernel_dtype(source).itemsize, working.itemsize)
    tables = functools.partial(table_bytes, around.footprint, mode, itemsize)
    return run(
        Stencil(name, function, dtype, reach, around.periodic, extra_bytes, table_bytes=tables), [x], out
    )


def _in_dtype(definition: Term, around: Neighbourhood, working: DType, dtype: DType, x: Block) -> Block:
    return cast(definition.evaluate(x, {}, around, working), dtype)


def _stage(x: Block, footprint: Footprint, around: Neighbourhood, greatest: bool, dtype: DType) -> Block:
    """Apply one minimum or maximum filter. The input is widened first if `dtype` gains precision by it."""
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
    """Return the dtype between two stages. With heights it is wider, so that only the end saturates."""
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
