"""Sums of one block's voxels by their distance from an axis, and the removal of a profile along it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volmorph.kernels.core import digit_sums
from volmorph.kernels.core.blocks import Block, DType, array_module, empty_like
from volmorph.kernels.core.border import float_limits
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.filters.batch_first import batch_first, restored
from volmorph.kernels.filters.feature_backend import RINGS, Rings, kernels_for
from volmorph.windows import Shape

_INTEGER_LEVEL = 33
"""The level at which three digits hold any integer of 64 bits."""
SUMS_BYTES = 8 * RINGS * 4
"""The size of one batch entry's sums in a kernel."""


class RingSums(NamedTuple):
    """The exact sums of one batch entry."""

    level: int
    limbs: Block
    """Its axes are the two limbs of `digit_sums.py`, three digits and the count, and the rings."""

    @classmethod
    def total(cls, parts: Sequence["RingSums"]) -> "RingSums":
        level = max(part.level for part in parts)
        limbs = np.zeros((2, digit_sums.FLOAT_DIGITS + 1, RINGS), np.int64)
        for part in parts:
            # A part at a lower level loses its last digits.
            kept = max(digit_sums.FLOAT_DIGITS - (level - part.level), 0)
            limbs[:, digit_sums.FLOAT_DIGITS - kept : -1] += part.limbs[:, :kept]
            limbs[:, -1] += part.limbs[:, -1]
        return cls(level, digit_sums.in_two_limbs(limbs))

    def means(self) -> tuple[Block, Block]:
        """Return each ring's mean, which is 0 if it is empty, and its count."""
        *digits, counts = self.limbs[0] + np.ldexp(self.limbs[1], digit_sums.DIGIT)
        sums = sum(np.ldexp(digit, digit_sums.DIGIT * place) for place, digit in enumerate(digits[::-1]))
        return np.ldexp(sums / np.maximum(counts, 1), digit_sums.last_exponent(self.level)), counts


def ring_sums(block: Block, mask: Block | None, axes: Shape, rings: Rings) -> list[RingSums]:
    """Return the sums of each batch entry. `axes` are the axis, if there is one, and the two across it."""
    xp, kernels = array_module(block), kernels_for(block)
    values, inside = _arranged(block, mask, axes)
    is_float = values.dtype.kind == "f"
    levels = xp.full(len(values), 0 if is_float else _INTEGER_LEVEL, np.int32)
    if is_float:
        kernels.find_levels(values, inside, levels)
    sums = xp.zeros((len(values), RINGS, digit_sums.FLOAT_DIGITS + 1), np.int64)
    kernels.sum_rings(values, inside, levels, rings, sums)
    found = to_host(levels).tolist() if is_float else [_INTEGER_LEVEL] * len(values)
    pairs = zip(found, to_host(sums), strict=True)
    return [RingSums(level, digit_sums.in_two_limbs(words.T[None])) for level, words in pairs]


def corrected(
    block: Block,
    mask: Block | None,
    axes: Shape,
    rings: Rings,
    profiles: Block,
    multiplies: bool,
    dtype: DType,
) -> Block:
    """Add each batch entry's profile to the masked voxels, or multiply them by it. Integers are rounded."""
    values, inside = _arranged(block, mask, axes)
    out = empty_like(values, kernel_dtype(dtype))
    bounds = None if dtype.kind == "f" else float_limits(out.dtype)
    kernels_for(block).correct_rings(values, inside, out, rings, profiles, multiplies, bounds)
    return restored(cast(out, dtype), block.shape, axes)


def _arranged(block: Block, mask: Block | None, axes: Shape) -> tuple[Block, Block | None]:
    values = batch_first(cast(block, kernel_dtype(block.dtype.newbyteorder("="))), axes)
    values = values.reshape(len(values), -1, *values.shape[-2:])
    if mask is None:
        return values, None
    inside = batch_first(array_module(block).broadcast_to(mask, block.shape), axes)
    return values, inside.view(np.uint8).reshape(values.shape)
