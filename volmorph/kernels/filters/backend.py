"""What the CPU and CUDA back ends each provide for separable filters and medians."""

from typing import Protocol

from volmorph.kernels.core.blocks import Block, DType, Indices, on_gpu
from volmorph.kernels.core.border import Border
from volmorph.windows import Shape


class FilterKernels(Protocol):
    def correlate(
        self, block: Block, out: Block, weights: Block, odd: bool, border: Border, bounds: tuple[float, float]
    ) -> None:
        """Correlate along the middle one of three axes into `out`, keeping integers within `bounds`.

        `weights`, on the host, go from the centre backward. The other half is the same, negated if `odd`.
        """

    def most_in_network(self, dtype: DType) -> int:
        """Return the most cells for a selection network, whose values must fit in registers."""

    def median_by_network(self, padded: Block, offsets: Indices, out: Block, steps: Shape) -> None:
        """Set `out[i]` to the median of `padded[i + offsets]`, by a selection network for a few offsets.

        `steps` are the strides of the axes that have several results. A result is needed only if it has a
        neighbour in `out` at each of these steps, before or after it.
        """

    def median_by_bits(self, padded: Block, offsets: Indices, out: Block) -> None:
        """Do the same by a radix search, for an unsigned dtype that can count the offsets."""


def kernels_for(block: Block) -> FilterKernels:
    if on_gpu(block):
        from volmorph.kernels.filters.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.filters.cpu import kernels as cpu

    return cpu
