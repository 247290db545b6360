"""Keeps or drops whole components by a *weight*, which adds up across blocks: their size, or their marks.

A block decides on its closed components by itself. The solver sees only the open ones.
"""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volmorph.graph.passes.stitches.dissection import Dissection, Tier
from volmorph.graph.passes.stitches.stitch import require_unchanged
from volmorph.graph.passes.stitches.tree_stitch import (
    Constants,
    Solved,
    TreeStitch,
    Values,
    stitched_in_tree,
)
from volmorph.graph.passes.survey import one_voxel
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, DType, empty_like
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.labels.components import Components, packed
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.labels.faces import Array, narrow, outer_sides, surface_of
from volmorph.ops.labels.merge_faces import (
    EXTRA_BYTES,
    EXTRA_BYTES_FOR_IDS,
    AcrossFaces,
    Memo,
    Part,
    Seas,
    Summary,
    handed_down,
)
from volmorph.windows import Reach, Shape, Window, size_of, whole

Weighed = tuple[Components, Block, list[Block]]
"""Components, their weights, and any packed words besides their own that those depend on."""


class Note(NamedTuple):
    """The numbers of a block's open components, and in its answer whether each is kept."""

    fingerprint: Shape
    open: Array
    kept: Array | None = None


@dataclass(frozen=True)
class Filter(TreeStitch):
    """A stitch that serves whole arrays too. For those, `finish` gets None as its answer."""

    name: str
    shape: Shape
    dtype: DType
    extra_bytes = EXTRA_BYTES

    def __post_init__(self) -> None:
        object.__setattr__(self, "reach", Reach.none(len(self.shape)))

    def whole(self, *blocks: Block) -> Block:
        if blocks[0].size == 0:
            return empty_like(blocks[0], self.dtype)
        return self.finish(whole(self.shape), None, *blocks)

    def apply(self, inputs: Sequence[Any], out: Any = None) -> Any:
        return run_global(
            self.name, self.whole, functools.partial(stitched_in_tree, self), self.dtype, inputs, out
        )


@dataclass(frozen=True)
class Selection(Filter, AcrossFaces):
    """Keeps the components whose weight passes a test."""

    connectivity: Connectivity

    @abstractmethod
    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        """Find the components of a block, and their weights within it."""

    @abstractmethod
    def keeps(self, weights: Block) -> Block:
        """Return whether objects of these weights are kept."""

    @abstractmethod
    def result(self, components: Components, kept: Block, x: Block) -> Block:
        """Make the block of the result, from the components that are kept and the first input."""

    def is_blank(self, window: Window, *blocks: Block) -> bool:
        return not self.weigh(window, *blocks)[0].count

    def takes_constant(self, values: Values) -> bool:
        """Constant blocks need not be read if they can form seas. NaN equals nothing, so it is read."""
        return Seas.can_lie_in(self.shape, self.connectivity) and all(value == value for value in values)

    def summarise(self, window: Window, *blocks: Block) -> Summary | None:
        components, weights, others = self.weigh(window, *blocks)
        if not components.count:
            return None
        surface, numbers = surface_of(components, window, self.shape, self.connectivity)
        part = Part(surface, narrow(to_host(weights)[numbers])[None])
        return Summary(part, Note(components.fingerprint(*others), numbers))

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        seas, answers, weights = None, [], np.zeros(0, np.int64)
        if constants.regions:
            own = list(map(self._weight_of, *constants))
            seas = Seas.of(constants.regions, own, self.shape, on.block, self.connectivity, self.reducers[0])
            weights = seas.weights[seas.numbers]
        if summaries:
            merged = self.merged(on, bricks, summaries, seas)
            jobs = list(zip(merged.memos, merged.traits, merged.notes, strict=True))
            answers, weights = on.each(self._answers, jobs, are_answers=True), merged.weights
        return Solved(answers, (self.keeps(weights) != bool(self.blank_result)).tolist())

    def _weight_of(self, region: Window, values: Values) -> int:
        """Weigh a constant region as one voxel that lies in its place, times its number of voxels."""
        return int(self.weigh(region, *one_voxel(values, len(region)))[1][1]) * size_of(region)

    def _answers(self, memo: Memo, traits: Array, notes: list[Note]) -> list[Note]:
        weights = handed_down(memo, traits)
        return [note._replace(kept=self.keeps(own[0])) for note, own in zip(notes, weights, strict=True)]

    def finish(self, window: Window, answer: Note | None, *blocks: Block) -> Block:
        components, weights, others = self.weigh(window, *blocks)
        kept = self.keeps(weights)
        if answer is not None:
            require_unchanged(components.fingerprint(*others), answer.fingerprint, self.name, window)
            kept = np.array(to_host(kept))
            kept[answer.open] = answer.kept
            kept = components.beside(kept)
        return self.result(components, kept, blocks[0])


@dataclass(frozen=True)
class AtLeast(Selection):
    """Keeps the components of at least `size` voxels."""

    size: int
    background: bool
    """Whether these are components of the zeros, which then stay False while all else becomes True."""

    @property
    def blank_result(self) -> int:
        return self.background

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        words = packed(blocks[0])
        components = Components.of(~words if self.background else words, blocks[0].shape, self.connectivity)
        return components, components.sizes(), []

    def keeps(self, weights: Block) -> Block:
        return weights >= self.size

    def result(self, components: Components, kept: Block, x: Block) -> Block:
        return components.select(kept, self.background)


@dataclass(frozen=True)
class Flood(Selection):
    """Keeps the components that can be reached from seeds, or from the border."""

    regions: Callable[..., tuple[Block, Block | None]]
    """From blocks to packed words: where the flood may go, and its seeds if it has any."""
    border: bool = False
    """Whether it also comes in from outside, along the axes on which voxels are joined."""
    invert: bool = False
    """Whether the result is what the flood does not reach."""

    @property
    def blank_result(self) -> int:
        return self.invert

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        allowed, seeds = self.regions(*blocks)
        components = Components.of(allowed, blocks[0].shape, self.connectivity)
        if seeds is not None and not self.border:
            marks = seeds
        else:
            axes = self.connectivity.active if self.border else ()
            marks = components.on_sides([side for side in outer_sides(window, self.shape) if side[0] in axes])
            marks = marks if seeds is None else marks | seeds
        # The bits after a row's end are arbitrary in the seeds, and clear in the components.
        others = [] if seeds is None else [seeds & components.runs.words]
        return components, components.marked(marks), others

    def keeps(self, weights: Block) -> Block:
        return weights > 0

    def result(self, components: Components, kept: Block, x: Block) -> Block:
        return cast(components.select(kept, self.invert), self.dtype)


@dataclass(frozen=True)
class PieceSelection(Selection):
    """Selects among the components of a mask, or with `labels` among the connected pieces of each id."""

    labels: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "extra_bytes", EXTRA_BYTES_FOR_IDS if self.labels else EXTRA_BYTES)

    def takes_constant(self, values: Values) -> bool:
        return not self.labels and super().takes_constant(values)

    def pieces(self, x: Block) -> Components:
        if self.labels:
            return Components.of_equal(x, self.connectivity)
        return Components.of(packed(x), x.shape, self.connectivity)

    def result(self, components: Components, kept: Block, x: Block) -> Block:
        return kept_labels(components, kept, x) if self.labels else components.select(kept)


@dataclass(frozen=True)
class Interior(PieceSelection):
    """Keeps the components that touch no side of their entry."""

    batch: Batch

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        components = self.pieces(*blocks)
        sides = [side for side in outer_sides(window, self.shape) if side[0] not in self.batch.axes]
        return components, components.marked(components.on_sides(sides)), []

    def keeps(self, weights: Block) -> Block:
        return weights < 1


def kept_labels(components: Components, kept: Block, x: Block) -> Block:
    """Return the ids of `x` in the components that are kept, and 0 elsewhere."""
    out = cast(components.select(kept), x.dtype)
    out *= x
    return out
