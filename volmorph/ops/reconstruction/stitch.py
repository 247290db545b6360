"""Runs a reconstruction on a whole array, or in two passes over blocks.

The first pass reconstructs each window by itself, and reduces what could still rise to a forest on the
window's gates. The solver finds their final levels, and the second pass reconstructs again from those.
"""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stitches.dissection import Dissection, Tier
from volmorph.graph.passes.stitches.stitch import require_unchanged
from volmorph.graph.passes.stitches.tree_stitch import (
    Constants,
    Solved,
    TreeStitch,
    Values,
    stitched_in_tree,
)
from volmorph.graph.passes.survey import Later, one_voxel
from volmorph.graph.passes.work import Passes
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.blocks import Block, DType, crop, empty_like, on_gpu, strides_of
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.reconstruction.face_maxima import find_gates
from volmorph.kernels.reconstruction.seed_and_mask import Relief, read
from volmorph.ops.reconstruction.solver import Answer, Extremes, GateSolver, Region, Summary
from volmorph.windows import Reach, Shape, Window, corner_of, shape_of, whole


@dataclass(frozen=True)
class Problem(ABC):
    """An operator that is a reconstruction between two pointwise steps."""

    name: str
    shape: Shape
    dtype: DType
    """The dtype of the result."""
    footprint: Footprint
    erode: bool
    batch: Shape = field(default=(), kw_only=True)
    """The axes along which `conclude` gets the extremes of each entry."""
    is_located: ClassVar[bool] = False
    """Whether `pose` looks at its `corner`."""

    @abstractmethod
    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        """The seed and the mask, in one dtype, for windows of the inputs that start at `corner`."""

    def conclude(self, result: Block, extremes: NDArray[Any], *blocks: Block) -> Block:
        """The operator's result, from the reconstruction and the extremes of the mask or of each entry."""
        return result

    def relief(self, corner: Shape, *blocks: Block) -> Relief:
        return Relief.of(*self.pose(corner, *blocks), self.footprint, self.erode)

    def on_whole(self, *blocks: Block) -> Block:
        if not blocks[0].size:
            return empty_like(blocks[0], self.dtype)
        relief = self.relief((0,) * len(self.shape), *blocks)
        relief.spread()
        return self.conclude(relief.result(), relief.extremes_by_entry(self.batch), *blocks)

    def in_blocks(self, run: Run, *inputs: Node) -> Passes[Node]:
        itemsize = max(self.dtype.itemsize, *(node.dtype.itemsize for node in inputs))
        return stitched_in_tree(_InBlocks(self, itemsize), run, *inputs)


class _InBlocks(TreeStitch):
    """The stitch of a reconstruction. It keeps the shape of the blocks, so each run needs its own."""

    block: Shape
    """The shape of a block, which `on_grid` sets, since the gates depend on it."""

    def __init__(self, problem: Problem, itemsize: int) -> None:
        self.problem = self.tagged_by = problem
        self.name, self.dtype, self.extra_bytes = problem.name, problem.dtype, 5 * itemsize + 12
        self.reach = Reach((0,) * len(problem.shape), problem.footprint.reach.after)

    def joins(self, axis: int) -> bool:
        return self.problem.footprint.active[axis]

    def on_grid(self, block: Shape) -> None:
        self.block = block

    def takes_constant(self, values: Values) -> bool:
        """Where the seed equals the mask nothing rises, and the neighbours see that seed for themselves."""
        if self.problem.is_located or self.problem.batch or any(value != value for value in values):
            return False
        relief = self._of_constant(values)
        return bool(relief.frame.voxels(relief.level) == relief.frame.voxels(relief.ceiling))

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        problem, reliefs = self.problem, list(map(self._of_constant, constants.values))
        others: Extremes = [((), relief.extremes) for relief in reliefs]
        answers, extremes = GateSolver(problem.shape, self.reach.after).solve(
            on, bricks, summaries, self.rank, others
        )
        results = [
            problem.conclude(relief.result(), extremes[()], *one_voxel(values, len(problem.shape))).flat[0]
            for relief, values in zip(reliefs, constants.values, strict=True)
        ]
        return Solved(answers, results)

    def summarise(self, window: Window, *blocks: Block) -> Later[Summary]:
        relief, gates, digest = self._posed(window, blocks)
        places = relief.frame.places(gates)
        graph = relief.spread_and_link(places)
        in_volume = (gates + np.array(corner_of(window), int)) @ strides_of(self.problem.shape)
        levels, extremes = read(relief.level, places), relief.extremes_by_entry(self.problem.batch)
        notes = (digest, len(gates)), tuple(window[axis].start for axis in self.problem.batch), extremes
        return Later(lambda: Summary(Region.reduced(in_volume, levels, *graph), *notes))

    def finish(self, window: Window, answer: Answer, *blocks: Block) -> Block:
        relief, gates, digest = self._posed(window, blocks)
        require_unchanged((digest, len(gates)), answer.fingerprint, self.name, window)
        places, levels = (
            to_device(x, on_gpu(relief.level)) for x in (relief.frame.places(gates), answer.levels)
        )
        relief.level[places] = levels
        relief.spread()
        return crop(self.problem.conclude(relief.result(), answer.extremes, *blocks), whole(shape_of(window)))

    def _of_constant(self, values: Values) -> Relief:
        ndim = len(self.problem.shape)
        return self.problem.relief((0,) * ndim, *one_voxel(values, ndim))

    def _posed(self, window: Window, blocks: tuple[Block, ...]) -> tuple[Relief, NDArray[np.int64], int]:
        relief = self.problem.relief(corner_of(window), *blocks)
        gates = find_gates(relief.frame.voxels(relief.ceiling), window, self.block, self.problem.footprint)
        return relief, gates, zlib.crc32(gates.tobytes(), relief.checksum)
