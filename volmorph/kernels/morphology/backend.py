"""What the CPU and CUDA back ends each provide for erosion and dilation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from volmorph.kernels.core.blocks import Block, Indices, on_gpu
from volmorph.kernels.core.border import Border
from volmorph.kernels.core.footprint import Footprint

if TYPE_CHECKING:
    from volmorph.kernels.morphology.arg_extremum import Winners


class MorphologyKernels(Protocol):
    """Blocks are contiguous, and start with a batch axis along which the footprint does not reach."""

    def flat_extremum(
        self, block: Block, footprint: Footprint, border: Border, maximum: bool, packed: bool = False
    ) -> Block:
        """Return the minimum or maximum over a flat footprint. If `packed`, rows are words of 64 voxels."""

    def nonflat_extremum(self, block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
        """Return the minimum or maximum of value plus height, which saturates for integers."""

    def arg_extremum(
        self, images: Block, offsets: Indices, heights: Block, border: Border, maximum: bool, out: Winners
    ) -> None:
        """Write to `out` each window's extremum and where it came from, for float images of three axes.

        `offsets` and `heights` are host arrays with a row for each cell.
        """


def kernels_for(block: Block) -> MorphologyKernels:
    if on_gpu(block):
        from volmorph.kernels.morphology.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.morphology.cpu import kernels as cpu

    return cpu
