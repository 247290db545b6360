"""What the CPU and CUDA back ends each provide for linear filters and rank filters."""

import enum
from typing import Protocol

from volmorph.kernels.core.blocks import Block, DType, Indices, on_gpu
from volmorph.kernels.core.border import Border
from volmorph.windows import Shape

Bounds = tuple[float, float]
"""The least and the greatest result of an integer dtype, from `float_limits`."""


class Merge(enum.IntFlag):
    """What becomes of a result, in this order, once it has its dtype. `correlate.cu` has a twin."""

    NONE = 0
    CUT = 1
    """A float64 is cut toward zero, as if its dtype were an integer."""
    SQUARE = 2
    ADD = 4
    """It is added to what the output holds. Integers wrap around, and take no other step."""
    ROOT = 8


class FilterKernels(Protocol):
    def correlate(
        self,
        block: Block,
        out: Block,
        weights: Block,
        odd: bool,
        border: Border,
        bounds: Bounds,
        divisor: int = 1,
        merge: Merge = Merge.NONE,
    ) -> None:
        """Correlate along the middle one of three axes into `out`, keeping integers within `bounds`.

        `weights`, on the host, go from the centre backward. The other half is the same, negated if `odd`.
        """

    def weighted_sums(
        self,
        padded: Block,
        offsets: Indices,
        weights: Block,
        divisor: int,
        out: Block,
        strides: Shape,
        bounds: Bounds,
    ) -> None:
        """Set each voxel of `out` to the sum of `padded[i + offsets] * weights`, over the divisor.

        `out` has three axes, along which `i` grows by the two `strides` and by 1. The tables are on the host.
        """

    def most_in_network(self, dtype: DType) -> int:
        """Return the most cells for a selection network, whose values must fit in registers."""

    def rank_by_network(self, padded: Block, offsets: Indices, rank: int, out: Block, steps: Shape) -> None:
        """Set `out[i]` to `sorted(padded[i + offsets])[rank]`, by a selection network for a few offsets.

        `steps` are the strides of the axes that have several results. A result is needed only if it has a
        neighbour in `out` at each of these steps, before or after it.
        """

    def rank_by_bits(self, padded: Block, offsets: Indices, rank: int, out: Block) -> None:
        """Do the same by a radix search, for an unsigned dtype that can count the offsets."""


def kernels_for(block: Block) -> FilterKernels:
    if on_gpu(block):
        from volmorph.kernels.filters.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.filters.cpu import kernels as cpu

    return cpu
