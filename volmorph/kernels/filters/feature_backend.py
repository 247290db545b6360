"""What the CPU and CUDA back ends each provide for Hessians, non-local means and radial profiles."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.windows import Shape

RINGS = 4096
"""The rings of equal width into which a slice is cut. A profile has a value on the inner edge of each."""
EXP_SLOPE, EXP_OFFSET = 1512775.3951951856938, -60801
"""Schraudolph's constants for an exponential that counts in units of 2**-20."""
FARTHEST = 5 * EXP_SLOPE
"""In those units, the distance beyond which a patch gets no weight."""


class Measure(enum.IntEnum):
    """What is made of a Hessian. The numbers are shared with `hessian.cu`."""

    EIGENVALUES = 0
    NORM = 1
    """The root of the sum of the squared eigenvalues, or 0 where that is not finite."""
    FRANGI = 2
    SATO = 3


class Response(NamedTuple):
    """A `Measure` and its constants."""

    measure: Measure
    sign: float = 1.0
    """It multiplies the Hessian for the ridge filters, which look for dark ridges."""
    plate: float = 0.0
    """Frangi's ``1 / (2 * alpha**2)``."""
    blob: float = 0.0
    """Frangi's ``1 / (2 * beta**2)``."""


class Search(NamedTuple):
    """The sizes and constants of non-local means along three axes."""

    cells: Shape
    """The sides of a patch. One of `n` cells starts ``(n - 1) // 2`` before its voxel."""
    distances: Shape
    bias: float
    """What noise adds to the summed squared differences of two patches."""
    slope: float
    """It turns that sum into the units of `EXP_SLOPE`."""


class Rings(NamedTuple):
    """Where a block's voxels lie across the axis, in widths of a ring."""

    first_row: int
    first_column: int
    """The indices in the volume of the block's first voxel."""
    centre_row: float
    centre_column: float
    row_step: float
    column_step: float


class FeatureKernels(Protocol):
    def respond(self, parts: Sequence[Block], outs: Block, factors: Block, response: Response) -> None:
        """Make a measure of Hessians, whose upper triangles are the `parts`: contiguous planes of floats.

        The results lie along the first axis of `outs`, which on a GPU is contiguous. A ridge filter keeps
        the greater of its response and what `outs` holds. `factors`, on the host, has a float64 for each
        plane: Frangi's ``1 / (2 * gamma**2)``, or else a factor of the result.
        """

    def nl_means(self, block: Block, out: Block, search: Search) -> None:
        """Denoise contiguous floats, whose first of four axes is a batch. The border is a mirror."""

    def find_levels(self, block: Block, mask: Block | None, levels: Block) -> None:
        """Raise each batch entry's int32 to the level, as in `digit_sums.py`, of its finite masked voxels.

        Here and below, a block has the axes (batch, along the axis, row, column), and a mask holds bytes.
        """

    def sum_rings(self, block: Block, mask: Block | None, levels: Block, rings: Rings, sums: Block) -> None:
        """Add to int64 (batch, ring, 4) the three digits of the finite masked voxels, and their count."""

    def correct_rings(
        self,
        block: Block,
        mask: Block | None,
        out: Block,
        rings: Rings,
        profiles: Block,
        multiplies: bool,
        bounds: tuple[float, float] | None,
    ) -> None:
        """Add each entry's profile, which is on the host, to the masked voxels, or multiply them by it.

        With `bounds`, results are rounded and kept within them, and NaN becomes 0.
        """


def kernels_for(block: Block) -> FeatureKernels:
    if on_gpu(block):
        from volmorph.kernels.filters.cuda import features as cuda

        return cuda
    from volmorph.kernels.filters.cpu import features as cpu

    return cpu
