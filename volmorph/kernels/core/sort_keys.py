"""Integers that sort as the values of another dtype do, so that one kernel serves all of a size."""

from typing import NamedTuple

import numpy as np

from volmorph.kernels.core.blocks import Block, DType


class Keying(NamedTuple):
    """How a dtype maps to sort keys: `bits ^ bias ^ (flip if bits < 0 else 0)`, with signed `bits`."""

    flip: int
    bias: int
    exponent: int
    """A value is not finite if it has all these bits. Zero for integers."""

    @classmethod
    def of(cls, dtype: DType) -> "Keying":
        sign = 2 ** (8 * dtype.itemsize - 1)
        if dtype.kind == "f":
            return cls(sign - 1, 0, sign - 2 ** int(np.finfo(dtype).nmant))
        return cls(0, 0 if dtype.kind == "i" else -sign, 0)


def signed(block: Block) -> Block:
    """Return a view of a block's bits as signed integers."""
    return block.view(f"i{block.itemsize}")


def swap_keys(bits: Block, dtype: DType) -> Block:
    """Convert the signed `bits` of `dtype` to sort keys, or keys back to bits: it is its own inverse."""
    flip, bias, _ = map(bits.dtype.type, Keying.of(dtype))
    result: Block = bits ^ ((bits >> (8 * bits.itemsize - 1)) & flip) if flip else bits ^ bias
    return result
