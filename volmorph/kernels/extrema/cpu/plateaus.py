"""The codes of plateaus, in two sweeps that compare 64 voxels with a neighbour each at once.

The first sweep finds the candidates, and leaves a word as soon as all its voxels are beaten. The second
compares only where a candidate touches a beaten voxel. Both cost at most one vector comparison for each word
and neighbour. Words run on across the ends of rows, so rows may be short.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import gather_64, multiply_add, splat, spread_64, store, trailing_zeros
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.extrema.plateaus import BEATEN, CANDIDATE, LEAKS, STANDS_OUT, Neighbours
from volmorph.windows import ceil_div

_NONE, _ONE, _ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)


def classify(values: Block, mask: Block | None, neighbours: Neighbours, minima: bool, codes: Block) -> bool:
    values, inside = read_only(values), read_only(np.empty(0, np.uint8) if mask is None else mask)
    words = ceil_div(len(values), 64)

    def sweep(function: Any, *leading: Block) -> list[Any]:
        arguments = *leading, *neighbours, minima, codes
        return over_range(
            lambda first, last: function(*arguments, np.empty(64, np.uint64), first, last),
            words,
            values.nbytes,
        )

    if any(sweep(_find_candidates, values, inside)):
        return True
    sweep(_find_leaks, values)
    return False


@intrinsic(prefer_literal=True)
def _compare_64(_: Any, array: Any, first: Any, second: Any, order: Any) -> Any:
    """A word whose bit k tells whether `array[first + k]` and `array[second + k]` are in a constant order."""
    if not isinstance(order, types.StringLiteral):
        return None
    dtype = array.dtype

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(dtype), 64)
        data = context.make_array(array)(context, builder, args[0]).data
        places = (builder.bitcast(builder.gep(data, [at]), vector.as_pointer()) for at in args[1:3])
        lanes = [builder.load(place, align=1, typ=vector) for place in places]
        is_float = isinstance(dtype, types.Float)
        name = "fcmp_unordered" if is_float else "icmp_signed" if dtype.signed else "icmp_unsigned"
        return builder.bitcast(getattr(builder, name)(order.literal_value, *lanes), ir.IntType(64))

    return types.uint64(array, types.intp, types.intp, order), generate


@inlined
def _beaten(values: Block, own: int, other: int, minima: bool, wanted: Any) -> Any:
    """Those of the `wanted` voxels from `own` on that lose against the voxels from `other` on."""
    low, high = (other, own) if minima else (own, other)
    if min(low, high) >= 0 and max(low, high) + 64 <= len(values):
        return _compare_64(values, low, high, "<") & wanted
    word = _NONE
    while wanted:
        bit = trailing_zeros(wanted)
        word |= np.uint64(values[low + np.int64(bit)] < values[high + np.int64(bit)]) << bit
        wanted &= wanted - _ONE
    return word


@inlined
def _having(codes: Block, at: int, bits: int, wanted: Any) -> Any:
    """Those of the `wanted` voxels from `at` on that have any of these bits."""
    if at >= 0 and at + 64 <= len(codes):
        return gather_64(codes, at, np.uint8(bits)) & wanted
    word = _NONE
    while wanted:
        bit = trailing_zeros(wanted)
        word |= np.uint64(codes[at + np.int64(bit)] & bits != 0) << bit
        wanted &= wanted - _ONE
    return word


@inlined
def _between(start: int, stop: int) -> Any:
    """The bits from `start` to before `stop` that a word has."""
    start, stop = max(start, 0), min(stop, 64)
    return _ALL >> np.uint64(64 - stop + start) << np.uint64(start) if start < stop else _NONE


@inlined
def _find_sides(axes: Block, at: int, sides: Block) -> Any:
    """Note which of the voxels from `at` on lie on each side. Returns a bit for each side that has any."""
    touched = np.int64(0)
    for k in range(len(axes)):
        stride, period = axes[k, 0], axes[k, 0] * axes[k, 1]
        near = far = _NONE
        start = -np.int64(np.uint64(at) % np.uint64(period))
        while start < 64:
            near |= _between(start, start + stride)
            start += period
            far |= _between(start - stride, start)
        sides[2 * k], sides[2 * k + 1] = near, far
        touched |= (np.int64(near != 0) + 2 * np.int64(far != 0)) << 2 * k
    return touched


@inlined
def _off_sides(word: int, sides: Block, chosen: int) -> Any:
    while chosen:
        word &= ~sides[trailing_zeros(chosen)]
        chosen &= chosen - 1
    return word


@inlined
def _write(codes: Block, at: int, candidates: int, standing: int, leaking: int, beaten: int) -> None:
    if at + 64 <= len(codes):
        lanes = spread_64(candidates)
        for word, bit in ((standing, STANDS_OUT), (leaking, LEAKS), (beaten, BEATEN)):
            lanes = multiply_add(spread_64(word), splat(bit, lanes), lanes)
        store(codes, at, lanes)
        return
    for k in range(len(codes) - at):
        code = 0
        for word, bit in (
            (candidates, CANDIDATE),
            (standing, STANDS_OUT),
            (leaking, LEAKS),
            (beaten, BEATEN),
        ):
            code += bit if word >> np.uint64(k) & _ONE else 0
        codes[at + k] = code


@kernel
def _find_candidates(
    values: Block,
    mask: Block,
    axes: Block,
    steps: Block,
    minima: bool,
    codes: Block,
    sides: Block,
    first: int,
    last: int,
) -> bool:
    for at in range(64 * first, 64 * last, 64):
        inside = _between(0, len(values) - at)
        if len(mask):
            inside = _having(mask, at, 255, inside)
        if at + 64 > len(values):
            for k in range(len(values) - at):
                if values[at + k] != values[at + k] and inside >> np.uint64(k) & _ONE:
                    return True
        elif _compare_64(values, at, at, "!=") & inside:
            return True
        left, touched = inside, _find_sides(axes, at, sides)
        for k in range(len(steps)):
            if not left:
                break
            other, wanted = at + steps[k, 0], _off_sides(left, sides, steps[k, 1] & touched)
            if len(mask):
                wanted = _having(mask, other, 255, wanted)
            left &= ~_beaten(values, at, other, minima, wanted)
        _write(codes, at, left, _NONE, _NONE, inside & ~left)
    return False


@kernel
def _find_leaks(
    values: Block, axes: Block, steps: Block, minima: bool, codes: Block, sides: Block, first: int, last: int
) -> None:
    """Mark the candidates that stand out or leak. Of each other's codes, threads read only `BEATEN`."""
    for at in range(64 * first, 64 * last, 64):
        inside = _between(0, len(values) - at)
        candidates = _having(codes, at, CANDIDATE, inside)
        if not candidates:
            continue
        standing, leaking, touched = _NONE, _NONE, _find_sides(axes, at, sides)
        for k in range(len(steps)):
            other, wanted = at + steps[k, 0], _off_sides(candidates, sides, steps[k, 1] & touched)
            wanted = _having(codes, other, BEATEN, wanted)
            if wanted:
                lower = _beaten(values, other, at, minima, wanted)
                standing |= lower
                leaking |= wanted & ~lower
        if standing | leaking:
            _write(codes, at, candidates, standing, leaking, _having(codes, at, BEATEN, inside))
