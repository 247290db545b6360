"""What the CPU and CUDA back ends each provide for volumes of ids."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from volmorph.kernels.core.blocks import Block, Indices, on_gpu

if TYPE_CHECKING:
    from volmorph.kernels.label_volumes.uniform import Finding, Rows
    from volmorph.kernels.labels.components import Runs


class LabelVolumeKernels(Protocol):
    """Blocks are contiguous, unsigned and not empty. Ids are compared by their bits."""

    def compare(self, block: Block, rows: Rows, finding: Finding, out: Block) -> None:
        """Compare each voxel with its neighbours. `out` is of the block's dtype to erode, and else uint8."""

    def look_up(self, block: Block, ids: Block, values: Block, other: int | None, out: Block) -> None:
        """Write the value of each voxel's id. `ids` are sorted and begin with 0; they lie on the host.

        An id that is not among them gets `other`, or stays if that is None.
        """

    def look_up_all(self, block: Block, ids: Block, values: Block, out: Block) -> int:
        """As `look_up`, but return the greatest id that is not among them, or 0."""

    def new_ids(self, block: Block, width: int, plane: int) -> Block:
        """Return each id other than 0 at least once, and seldom more often than its objects have corners."""

    def note_walls(
        self, runs: Runs, numbers: Block, block: Block, placing: Indices, steps: Indices, walls: Block
    ) -> None:
        """Note which ids lie beside each component of the background. See `holes.py` for the arguments."""

    def fill(self, runs: Runs, numbers: Block, ids: Block, out: Block) -> None:
        """Write into the rows `out` the id of each component whose id is not 0."""


def kernels_for(block: Block) -> LabelVolumeKernels:
    if on_gpu(block):
        from volmorph.kernels.label_volumes.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.label_volumes.cpu import kernels as cpu

    return cpu


def as_bits(block: Block) -> Block:
    """Return an unsigned view of a block, in which ids are compared by their bits."""
    return block.view(f"u{block.itemsize}")
