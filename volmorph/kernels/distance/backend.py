"""What the CPU and CUDA back ends each provide for distance fields, brute force and local thickness."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.distance.metric import Ending, Kind, Metric

if TYPE_CHECKING:
    from volmorph.kernels.distance.thickness import Tree


class DistanceKernels(Protocol):
    """A pass works along the middle one of three contiguous axes, which is `axis` of the metric."""

    ROWS_FIRST: bool
    """Whether passes are quicker from the last axis to the first, where the order is free."""

    def first_pass(self, x: Block, metric: Metric, axis: int) -> Block:
        """Return the field along one axis of a boolean mask, whose zeros are the sites."""

    def next_pass(self, field: Block, metric: Metric, axis: int, ending: Ending | None = None) -> Block:
        """Extend a field along one more axis, and `finish` it if there is an `ending`. May overwrite it."""

    def feature_pass(
        self, field: Block, load: Block, metric: Metric, axis: int, missing: Any
    ) -> tuple[Block, Block]:
        """Do `next_pass`, and also give each voxel the unsigned `load` of its nearest site, or `missing`.

        Returns the field and the load, and may overwrite both.
        """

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
