"""Sums a run of floats and their squares into the digits of `core/digit_sums.py`, four voxels at a time.

Adding a large constant rounds a value to a digit's place and leaves the digit in the lowest bits. Subtracting
it again gives the rounded value, and what that leaves over goes on to the next digit (Demmel and Nguyen,
2015). Each digit has a vector of partial sums, whose lanes are added when the run ends. The digits are those
of `core/cpu/digits.py`, which cuts one value at a time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined
from volmorph.kernels.core.cpu.simd import (
    Vector,
    any_less,
    load,
    multiply_add,
    scaled,
    splat,
    splat_llvm,
    store,
)
from volmorph.kernels.core.digit_sums import DIGIT, FLOAT_DIGITS

LANES = 4
"""A run is read up to a multiple of this, so its array must go on for so many more elements."""
_BYTES, _TOTAL_BYTES, _SQUARES_BYTES = 8 * LANES, 8 * FLOAT_DIGITS, 16 * FLOAT_DIGITS
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_REALS, _WORDS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(_I64, LANES)


@inlined
def add_floats(words: Block, first: int, bits: Block, scale: float) -> None:
    """Add a run of float64, times `scale`, to the sum at `words[first]`, and its squares to the next sum."""
    total, squares = load(words, first, _TOTAL_BYTES), load(words, first + FLOAT_DIGITS, _SQUARES_BYTES)
    total_lanes, squares_lanes = _zero_lanes(total), _zero_lanes(squares)
    for at in range(0, len(bits), LANES):
        values = scaled(_first_floats(load(bits, at, _BYTES), len(bits) - at), scale)
        lowered, zero = scaled(values, 2.0**-DIGIT), splat(0.0, values)  # a square's first digit counts 2**32
        square = multiply_add(lowered, values, zero)
        total_lanes, squares_lanes = _with_digits(total_lanes, values), _with_digits(squares_lanes, square)
        error = multiply_add(lowered, values, scaled(square, -1.0))  # float32 squares have none
        if any_less(error, zero) | any_less(zero, error):
            squares_lanes = _with_digits(squares_lanes, error)
    store(words, first, _plus_lanes(total, total_lanes))
    store(words, first + FLOAT_DIGITS, _plus_lanes(squares, squares_lanes))


@intrinsic
def _first_floats(_: Any, bits: Any, count: Any) -> Any:
    """The floats with these bits in the first `count` lanes, and zeros in the others."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        inside = builder.icmp_signed("<", _WORDS(list(range(LANES))), splat_llvm(builder, args[1], LANES))
        return builder.bitcast(builder.select(inside, args[0], _WORDS(None)), _REALS)

    return Vector(types.float64, LANES)(bits, types.int64), generate


@intrinsic
def _zero_lanes(_: Any, sums: Any) -> Any:
    """A tuple with a vector of zeros for each digit of `sums`."""
    lanes = types.UniTuple(Vector(types.int64, LANES), sums.lanes)
    return lanes(sums), lambda context, *_: context.get_constant_null(lanes)


@intrinsic
def _with_digits(_: Any, lanes: Any, values: Any) -> Any:
    """Add to each vector its digit of some floats under 2**31. The first digit counts ones."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums, rest = args
        for digit in range(lanes.count):
            rounder = _REALS([1.5 * 2.0 ** (52 - DIGIT * digit)] * LANES)
            rounded = builder.fadd(rest, rounder)
            digits = builder.sub(builder.bitcast(rounded, _WORDS), builder.bitcast(rounder, _WORDS))
            sums = builder.insert_value(sums, builder.add(builder.extract_value(sums, digit), digits), digit)
            rest = builder.fsub(rest, builder.fsub(rounded, rounder))
        return sums

    return lanes(lanes, values), generate


@intrinsic
def _plus_lanes(_: Any, sums: Any, lanes: Any) -> Any:
    """Add to each digit of `sums` the lanes of its vector."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def lanes_of(a: Any, b: Any, *numbers: int) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(numbers))(list(numbers)))

        def added(a: Any, b: Any, some: tuple[int, ...], others: tuple[int, ...]) -> Any:
            return builder.add(lanes_of(a, b, *some), lanes_of(a, b, *others))

        # A transposition of each four vectors, with an addition after each of its two steps.
        rows = [builder.extract_value(args[1], k) if k < sums.lanes else _WORDS(None) for k in range(8)]
        pairs = [added(rows[k], rows[k + 1], (0, 4, 2, 6), (1, 5, 3, 7)) for k in range(0, 8, 2)]
        fours = [added(pairs[k], pairs[k + 1], (0, 1, 4, 5), (2, 3, 6, 7)) for k in (0, 2)]
        return builder.add(args[0], lanes_of(fours[0], fours[1], *range(sums.lanes)))

    return sums(sums, lanes), generate
