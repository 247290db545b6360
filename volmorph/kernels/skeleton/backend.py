"""What each back end provides for skeletons. Masks are the words of a `Grid`."""

from collections.abc import Sequence
from typing import Protocol

from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.skeleton.grid import Grid

Parities = tuple[int, int, int]
"""The parities of z, of y, and of the x that goes first. The other x of the same rows goes next."""

IN_JUNCTION = -(2**31)
"""The sign bit, which marks the code of a junction's voxel."""
EULER_BITS, EULER_OFFSET, ENDS_OFFSET = 5, 8, 2
"""The rest of that code is the voxel's share of the junction's Euler number, and above it the share of the
branches' ends. The offsets keep both positive."""
CENTRE = 13
"""A neighbourhood has a bit for each voxel of 3x3x3, in C order. This is the voxel's own."""


class SkeletonKernels(Protocol):
    def thin(
        self, voxels: Block, kept: Block, grid: Grid, classes: Sequence[Parities], most: int | None
    ) -> None:
        """Thin `voxels` in place, and add the isthmuses to `kept`, until nothing changes or `most` times."""

    def find_spurs(
        self, voxels: Block, grid: Grid, steps: Sequence[float], limit: float, spurs: Block, tips: Block
    ) -> None:
        """Add to `spurs` each branch from a free end to a junction that is shorter than `limit`, and to
        `tips` the other free ends. The length of a step is `steps[4 * abs(dz) + 2 * abs(dy) + abs(dx)]`."""

    def find_forks(self, voxels: Block, grid: Grid, forks: Block) -> None:
        """Add to `forks` the voxels with three or more neighbours, and those with two that touch.

        Three voxels that all touch enclose nothing, so as a branch they would be a false loop.
        """

    def link(self, voxels: Block, grid: Grid, ids: Block, codes: Block, first: Block, second: Block) -> None:
        """Describe each voxel of a skeleton, given the `ids` of its forks' junctions.

        The four arrays are arranged and not packed, and the last three hold zeros. The code of a branch's
        voxel is its neighbourhood, and `first` and `second` get the ids of its two neighbours, in C order. A
        junction's voxel gets a negative code, and its id in `first`.
        """


def kernels_for(block: Block) -> SkeletonKernels:
    if on_gpu(block):
        from volmorph.kernels.skeleton.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.skeleton.cpu import kernels as cpu

    return cpu
