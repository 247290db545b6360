"""Cuts floats into the digits of `digit_sums.py`, with a lane of a vector for each digit."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined
from volmorph.kernels.core.cpu.simd import call_llvm, splat_llvm
from volmorph.kernels.core.digit_sums import DIGIT

_ROUNDER = 1.5 * 2.0 ** (52 - DIGIT)
"""Added to a fraction, this rounds it to one digit, and leaves that in the lowest bits of the result."""


@inlined
def level_of(bits: int) -> int:
    """Return the level of the float64 with these bits."""
    return (bits >> 57) & 63


@inlined
def scale_at(level: int) -> Any:
    """Return the power of two that makes the first digit at a level count ones."""
    return np.int64((2045 - DIGIT * level) << 52).view(np.float64)


@inlined
def raise_sum(words: Block, first: int, digits: int, steps: int) -> None:
    """Move the sum that starts at `words[first]` up by `steps` digits."""
    for digit in range(digits - 1, -1, -1):
        words[first + digit] = words[first + digit - steps] if digit >= steps else 0


@inlined
def product_digits(a: int, b: int) -> tuple[int, int]:
    """Return the upper and the lower digit of a product from 0 to 2**64 - 1."""
    product = np.uint64(a) * np.uint64(b)  # LLVM assumes that signed products do not overflow
    return np.int64(product >> np.uint64(DIGIT)), np.int64(product) & (2**DIGIT - 1)  # type: ignore[return-value]


@intrinsic
def plus_digits(_: Any, sums: Any, value: Any) -> Any:
    """Add to a vector of int64 the digits of a float64 under 2**31, of which the first counts ones.

    Each digit is what rounding to the one before it leaves over, itself rounded to the nearest.
    """

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        reals, words = ir.VectorType(ir.DoubleType(), sums.lanes), args[0].type
        places = reals([2.0 ** (DIGIT * (lane - 1)) for lane in range(sums.lanes)])
        scaled = builder.fmul(splat_llvm(builder, args[1], sums.lanes), places)
        fractions = builder.fsub(scaled, call_llvm(builder, "rint", scaled))
        rounder = reals([_ROUNDER] * sums.lanes)
        rounded = builder.bitcast(builder.fadd(fractions, rounder), words)
        return builder.add(args[0], builder.sub(rounded, builder.bitcast(rounder, words)))

    return sums(sums, types.float64), generate
