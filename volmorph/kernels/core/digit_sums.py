"""Sums that are the same bit for bit in any order and grouping, because only integers are added.

A value is cut into digits of 32 bits, and each digit is summed by itself in an int64, the most significant
first. Integers lose nothing. Floats are cut on one fixed grid of powers of two, and a sum keeps the three
digits from its *level* down, which is the grid's place of its largest term. So each term is rounded to
2**-64 of that one or finer. No carry passes between digits, and a sum that meets a larger term can therefore
drop exactly those that it would never have had. This is the binned summation of Demmel and Nguyen (2015).

`cpu/digits.py` and `cuda/digits.cuh` cut the values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType

Integers = NDArray[np.int64]

DIGIT = 32
"""Bits in a digit."""
FLOAT_DIGITS = 3
ROUNDERS = tuple(1.5 * 2.0 ** (52 - DIGIT * digit) for digit in range(FLOAT_DIGITS))
"""Adding one of these to a scaled float rounds it to that digit, and leaves the digit in the lowest bits."""
MOST_TERMS = 2**29
"""A sum of more terms may overflow, and must be held `in_two_limbs`."""


def digit_count(dtype: DType) -> int:
    """The number of digits in a sum of this dtype. A sum of squares has twice as many."""
    return FLOAT_DIGITS if dtype.kind == "f" else 2 if dtype.itemsize == 8 else 1


def levels_of(values: NDArray[np.float64]) -> Integers:
    """The level of each value, which is the six highest bits of its exponent."""
    return (values.view(np.int64) >> 57) & 63


def last_exponent(levels: Any) -> Any:
    """The power of two that the last digit counts, in a sum of floats at these levels."""
    return DIGIT * (levels - FLOAT_DIGITS + 1) - 1022


def raised(sums: Integers, steps: Integers) -> Integers:
    """Move sums up by a number of digits each. The digits lie along the last axis but one."""
    if not len(moved := np.flatnonzero(steps)):
        return sums
    sources = np.arange(sums.shape[-2])[:, None] - steps[moved]
    result = sums.copy()
    result[..., moved] = np.where(sources >= 0, sums[..., sources.clip(0), moved], 0)
    return result


def in_two_limbs(sums: Integers) -> Integers:
    """Hold each digit's sum as ``result[0] + (result[1] << DIGIT)``. `sums` has one limb or two already."""
    return np.stack([sums[0] & (2**DIGIT - 1), (sums[0] >> DIGIT) + sums[1:].sum(axis=0)])
