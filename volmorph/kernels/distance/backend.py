"""What the CPU and CUDA back ends each provide for distance fields, brute force and local thickness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.distance.metric import Ending, Kind, Metric
from volmorph.windows import Shape

if TYPE_CHECKING:
    from volmorph.kernels.distance.thickness import Tree


class DistanceKernels(Protocol):
    """A pass works along the middle one of three contiguous axes, which is `axis` of the metric.

    Between ids it gets `joined`, a boolean block that is False where a voxel's id differs from that of the
    one before it on the line. The two voxels at each such change are sites for the other's side.
    """

    ROWS_FIRST: bool
    """Whether passes are quicker from the last axis to the first, where the order is free."""

    def first_pass(self, x: Block, metric: Metric, axis: int, *, joined: Block | None = None) -> Block:
        """Return the field along one axis of a boolean mask, whose zeros are the sites."""

    def next_pass(
        self,
        field: Block,
        metric: Metric,
        axis: int,
        ending: Ending | None = None,
        *,
        joined: Block | None = None,
    ) -> Block:
        """Extend a field along one more axis, and `finish` it if there is an `ending`. May overwrite it."""

    def carried(
        self, field: Block, load: Block, metric: Metric, axes: Sequence[int], missing: Any
    ) -> tuple[Block, Block]:
        """Return a field extended along `axes`, and the `load` of each voxel's nearest site, or `missing`.

        A *load* is an unsigned block of what sites hand on, such as labels or positions. Here and in the next
        three methods, blocks have any shape and layout, and are only read.
        """

    def carried_from_mask(self, x: Block, load: Block, metric: Metric, missing: Any) -> Block:
        """Return the unsigned `load` of each voxel's nearest zero in a boolean mask, or `missing`."""

    def nearest(self, x: Block, metric: Metric, ending: Ending | None) -> tuple[Block | None, Block]:
        """Return a boolean mask's distances if there is an `ending`, and its nearest zeros' `coordinates`."""

    def coordinates(self, shape: Shape, flat: Block) -> Block:
        """Return positions in C order as int32 indices along a new first axis. -1 stays -1."""

    def finish(self, field: Block, metric: Metric, ending: Ending) -> Block:
        """Convert a contiguous field to distances, in a new block."""

    def brute_force(
        self,
        mask: Block,
        sites: Block,
        columns: Block,
        kind: Kind,
        spacing: tuple[float, ...],
        distances: Block,
        found: Block,
    ) -> None:
        """Write each voxel's distance to its nearest site to `distances`, and that site to `found`.

        `sites` are flat indices, and `columns` their float64 coordinates, with a row for each axis.
        """

    def cover(self, best: Block, offset: Block, tree: Tree, weights: Block) -> None:
        """Raise each non-zero voxel of `best` to the largest ball in `tree` that covers it, in place.

        `offset` is where `best` starts in the tree's field. It and the axes' `weights` are host arrays.
        """


def kernels_for(block: Block) -> DistanceKernels:
    if on_gpu(block):
        from volmorph.kernels.distance.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.distance.cpu import kernels as cpu

    return cpu
