"""Keeps or drops whole components by a *weight*, which adds up across blocks: their size, or their marks.

A block decides on its closed components by itself. The solver sees only the open ones.
"""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volmorph.graph.passes.stitch import Stitch, require_unchanged, stitched
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, DType, empty_like
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.labels.components import Components, packed
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.labels.merge_faces import (
    EXTRA_BYTES,
    EXTRA_BYTES_FOR_IDS,
    AcrossFaces,
    Array,
    Merged,
    Rim,
    narrow,
    outer_sides,
)
from volmorph.windows import Reach, Shape, Window, whole

Weighed = tuple[Components, Block, list[Block]]
"""Components, their weights, and any packed words besides their own that those depend on."""


class Note(NamedTuple):
    """Something about each open component of a block: its weight in a summary, and its fate in an answer."""

    fingerprint: Shape
    open: Array
    entries: Array


@dataclass(frozen=True)
class Filter(Stitch[Any, Any]):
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
        return run_global(self.name, self.whole, functools.partial(stitched, self), self.dtype, inputs, out)


@dataclass(frozen=True)
class Selection(Filter, AcrossFaces[Any]):
    """Keeps the components whose weight passes a test."""

    connectivity: Connectivity

    @abstractmethod
    def weigh(self, window: Window, *blocks: Block) -> Weighed: ...

    @abstractmethod
    def keeps(self, weights: Block) -> Block: ...

    @abstractmethod
    def result(self, components: Components, kept: Block, x: Block) -> Block: ...

    def summarise(self, window: Window, *blocks: Block) -> tuple[Rim, Note, None]:
        components, weights, others = self.weigh(window, *blocks)
        rim = Rim.of(components, window, self.shape, self.connectivity)
        return rim, Note(components.fingerprint(*others), rim.open, narrow(to_host(weights)[rim.open])), None

    def answers(self, merged: Merged) -> Sequence[Note]:
        kept = self.keeps(total_weights(merged.notes, merged))
        return [merged.notes.pop(k)._replace(entries=kept[found]) for k, found in enumerate(merged.objects)]

    def finish(self, window: Window, answer: Note | None, *blocks: Block) -> Block:
        components, weights, others = self.weigh(window, *blocks)
        kept = self.keeps(weights)
        if answer is not None:
            require_unchanged(components.fingerprint(*others), answer.fingerprint, self.name, window)
            kept = np.array(to_host(kept))
            kept[answer.open] = answer.entries
            kept = components.beside(kept)
        return self.result(components, kept, blocks[0])


def total_weights(notes: dict[int, Note], merged: Merged) -> Array:
    """The weight of each object that spans blocks."""
    totals = np.zeros(merged.count + 1, np.int64)
    for number, found in enumerate(merged.objects):
        np.add.at(totals, found, notes[number].entries.astype(np.int64))
    return totals


@dataclass(frozen=True)
class AtLeast(Selection):
    """The components of at least `size` voxels."""

    size: int
    background: bool
    """Whether these are components of the zeros, which then stay False while all else becomes True."""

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
    """What can be reached from seeds, or from the border."""

    regions: Callable[..., tuple[Block, Block | None]]
    """From blocks to packed words: where the flood may go, and its seeds if it has any."""
    border: bool = False
    """Whether it also comes in from outside, along the axes on which voxels are joined."""
    invert: bool = False
    """Whether the result is what stays dry."""

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        room, seeds = self.regions(*blocks)
        components = Components.of(room, blocks[0].shape, self.connectivity)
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
class Interior(Selection):
    """The components that touch no side of their entry."""

    batch: Batch
    labels: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "extra_bytes", EXTRA_BYTES_FOR_IDS if self.labels else EXTRA_BYTES)

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        (x,) = blocks
        if self.labels:
            components = Components.of_equal(x, self.connectivity)
        else:
            components = Components.of(packed(x), x.shape, self.connectivity)
        sides = [side for side in outer_sides(window, self.shape) if side[0] not in self.batch.axes]
        return components, components.marked(components.on_sides(sides)), []

    def keeps(self, weights: Block) -> Block:
        return weights < 1

    def result(self, components: Components, kept: Block, x: Block) -> Block:
        return kept_labels(components, kept, x) if self.labels else components.select(kept)


def kept_labels(components: Components, kept: Block, x: Block) -> Block:
    out = cast(components.select(kept), x.dtype)
    out *= x
    return out
