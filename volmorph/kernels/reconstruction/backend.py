"""What the CPU and CUDA back ends each provide for grey reconstruction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, Indices, on_gpu
from volmorph.windows import Shape

if TYPE_CHECKING:
    from volmorph.kernels.reconstruction.seed_and_mask import Edges, Frame, Summary


class ReconstructionKernels(Protocol):
    """`level` and `ceiling` are the seed and the mask as sort keys, flat and padded as `frame` says."""

    def to_keys(
        self, seed: Block, mask: Block, frame: Frame, flip: int, bias: int
    ) -> tuple[Block, Block, Summary]:
        """Convert contiguous signed bits as `Keying` says. Returns the level, the ceiling and a summary."""

    def from_keys(self, level: Block, frame: Frame, flip: int, bias: int) -> Block:
        """Convert a level back to signed bits, in the block's own shape."""

    def key_ranges(self, ceiling: Block, frame: Frame, batch: Shape) -> NDArray[Any]:
        """Return the least and the greatest key of each entry along the `batch` axes, as two host rows."""

    def spread(self, level: Block, ceiling: Block, frame: Frame) -> None:
        """Raise the level in place until it is the reconstruction under the ceiling."""

    def spread_and_link(
        self, level: Block, ceiling: Block, frame: Frame, places: Indices
    ) -> tuple[int, NDArray[Any], Edges]:
        """Do `spread`, and return on the host a graph of the voxels that could rise further.

        The graph is its number of nodes, the node at each of the flat `places` or -1, and its edges.
        """


def kernels_for(block: Block) -> ReconstructionKernels:
    if on_gpu(block):
        from volmorph.kernels.reconstruction.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.reconstruction.cpu import kernels as cpu

    return cpu
