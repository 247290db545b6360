"""Numbers the components of all blocks by their first voxel in C order.

A block's components are in that order already, and boxes take turns in it *line* by line: a line is as much
of a box as is contiguous in the volume. So closed components that follow each other in a line need only be
counted. They form one *group*, and each open component is a group of its own.

Three trees lead to the labels. The first finds the first voxel of each object, which tells the component
that *leads* it. The second is a prefix sum: it counts the objects that begin in each line, on boxes that
grow along the last axis first, so that their lines get fewer. The third hands each leader's label to the rest
of its object, through the boxes of the first.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.graph.passes.stitches.dissection import Dissection, Tier
from volmorph.graph.passes.stitches.stitch import require_unchanged
from volmorph.graph.passes.stitches.tree_stitch import Constants, Solved
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.labels.components import Components, packed
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.labels.faces import Array, Surface, cut_axes, in_volume, narrow, surface_of
from volmorph.ops.labels.merge_faces import (
    EXTRA_BYTES,
    EXTRA_BYTES_FOR_IDS,
    AcrossFaces,
    Memo,
    Part,
    Summary,
    handed_down,
    handed_up,
)
from volmorph.windows import Reach, Shape, Window, shape_of

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)


class Groups(NamedTuple):
    """A block's answer: the size and the first label of each of its groups."""

    fingerprint: Shape
    sizes: Array
    """How many components each group has; 0 marks an open component."""
    labels: Array
    """The label of the first component of each group."""

    def table(self) -> Array:
        """The label of the background, and of each component."""
        sizes = np.maximum(self.sizes.astype(np.int64), 1)
        table = np.arange(sizes.sum() + 1)
        table[1:] += np.repeat(self.labels.astype(np.int64) - (np.cumsum(sizes) - sizes + 1), sizes)
        return table


class Note(NamedTuple):
    """What a block keeps of its groups between the two passes."""

    fingerprint: Shape
    window: Window
    sizes: Array
    """As in `Groups`."""
    lines: Array
    """The line of each group in its block."""
    firsts: Array
    """The first voxel of each open component, as a flat index into the volume."""


class Lines(NamedTuple):
    """Those lines of a box in which components begin, in order."""

    voxels: Array
    """A voxel of each line, as a flat index into the volume."""
    counts: Array
    """How many objects begin in each."""


class Turns(NamedTuple):
    """Where the lines of a box's members lie in the box's own."""

    lines: Array
    before: Array
    """How many objects begin earlier in that line."""
    ends: Array
    """Where each member's entries end."""


@dataclass(frozen=True)
class Numbering(AcrossFaces):
    """The stitch that labels components. Its caller checks that the dtype holds the labels."""

    shape: Shape
    connectivity: Connectivity
    dtype: DType
    reach: Reach
    by_id: bool = False
    """Whether only neighbours with the same id are joined."""
    name: str = "labelling"
    reducers = (np.minimum,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "extra_bytes", EXTRA_BYTES_FOR_IDS if self.by_id else EXTRA_BYTES)

    def components(self, x: Block) -> Components:
        if self.by_id:
            return Components.of_equal(x, self.connectivity)
        return Components.of(packed(x), x.shape, self.connectivity)

    def is_blank(self, window: Window, *blocks: Block) -> bool:
        return not self.components(*blocks).count

    def summarise(self, window: Window, *blocks: Block) -> Summary | None:
        if not (components := self.components(*blocks)).count:
            return None
        surface, numbers = surface_of(components, window, self.shape, self.connectivity)
        return summary_of(surface, numbers, components.firsts(), components.fingerprint(), window, self.shape)

    def finish(self, window: Window, answer: Groups, *blocks: Block) -> Block:
        components = self.components(*blocks)
        require_unchanged(components.fingerprint(), answer.fingerprint, self.name, window)
        return painted(components, self.dtype, answer.table())

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        if not summaries:
            return Solved([])
        merged, windows = self.merged(on, bricks, summaries), [box.window for box in bricks.boxes]
        jobs = list(zip(windows, merged.memos, merged.traits, merged.notes, strict=True))
        lines, counted = zip(*on.each(functools.partial(_counted, self.shape), jobs), strict=True)

        tree = on.up(functools.partial(_in_turn, self.shape), bricks, lines, _last_axis_first)
        [[top, count]] = on.each(_from_one, [(tree.root,)])
        starts = on.down(_starts_of_members, tree, top)

        led, numbered = zip(
            *on.each(_numbered, list(zip(counted, starts, merged.memos, strict=True))), strict=True
        )
        tree = on.up_again(functools.partial(handed_up, (np.maximum,)), merged.tree, led)
        labels = on.down(handed_down, tree, tree.root)
        answers = on.each(_answers, list(zip(numbered, labels, merged.notes, strict=True)), are_answers=True)
        return Solved(answers, objects=on.depot.unpack(count))


def summary_of(
    surface: Surface, numbers: Array, firsts: Array, fingerprint: Shape, window: Window, shape: Shape
) -> Summary:
    """Summarise a block, from the `numbers` of its open components and the first voxel of every component.

    `firsts` starts with an entry for the background.
    """
    lines = firsts // math.prod(shape_of(window)[_line_axis(window, shape) :])
    is_open = np.zeros(len(lines), bool)
    is_open[numbers] = True
    heads = 1 + np.flatnonzero((lines[1:] != lines[:-1]) | is_open[1:] | is_open[:-1])
    sizes = np.diff(heads, append=len(lines)) * ~is_open[heads]
    firsts = narrow(in_volume(firsts[numbers], window, shape))
    note = Note(fingerprint, window, narrow(sizes), narrow(lines[heads]), firsts)
    return Summary(Part(surface, firsts[None]), note)


class _Counted(NamedTuple):
    """Where the groups of a brick's blocks lie in its lines, and which of them are open."""

    turns: Turns
    is_open: Array
    leads: Array
    """Whether each of the open ones holds the first voxel of its object."""


def _counted(
    shape: Shape, window: Window, memo: Memo, traits: Array, notes: list[Note]
) -> tuple[Lines, _Counted]:
    """Count the objects that begin in each line of a brick."""
    firsts = np.concatenate([note.firsts for note in notes], dtype=np.int64)
    leads = np.concatenate(handed_down(memo, traits), axis=1)[0] == firsts
    counts = np.concatenate([note.sizes for note in notes], dtype=np.int64)
    counts[is_open := counts == 0] = leads
    axis, members, start = _line_axis(notes[0].window, shape), [], 0
    for note in notes:
        voxels = note.lines.astype(np.int64) * math.prod(shape_of(note.window)[axis:])
        members.append(
            Lines(in_volume(voxels, note.window, shape), counts[start : (start := start + len(voxels))])
        )
    lines, turns = _in_turn(shape, window, members)
    return lines, _Counted(turns, is_open, leads)


def _in_turn(shape: Shape, window: Window, members: Sequence[Lines]) -> tuple[Lines, Turns]:
    """Merge the lines of a box's members into its own, and note where each one went."""
    voxels, counts = (np.concatenate(column, dtype=np.int64) for column in zip(*members, strict=True))
    order = voxels.argsort(kind="stable")  # which merges the sorted runs, and keeps a line's groups in order
    voxels, counts = voxels[order], counts[order]
    is_head = np.diff(voxels // math.prod(shape[_line_axis(window, shape) :]), prepend=-1) != 0
    heads, line, before = np.flatnonzero(is_head), is_head.cumsum() - 1, counts.cumsum() - counts
    before -= before[heads][line]
    turns = []
    for column in map(narrow, (line, before)):
        turns.append(np.empty_like(column))
        turns[-1][order] = column
    ends = np.cumsum([len(member.voxels) for member in members])
    return Lines(narrow(voxels[heads]), narrow(np.add.reduceat(counts, heads))), Turns(
        turns[0], turns[1], ends
    )


def _last_axis_first(cell: Shape, axis: int) -> int:
    return -axis


def _from_one(lines: Lines) -> tuple[Array, int]:
    """The first label in each line, and the number of all objects."""
    counts = lines.counts.astype(np.int64)
    return counts.cumsum() - counts + 1, int(counts.sum())


def _starts(turns: Turns, starts: Array) -> Array:
    found: Array = starts[turns.lines] + turns.before.astype(np.int64)
    return found


def _starts_of_members(turns: Turns, starts: Array) -> list[Array]:
    return np.split(_starts(turns, starts), turns.ends[:-1])


def _numbered(counted: _Counted, starts: Array, memo: Memo) -> tuple[Array, tuple[Array, Array, Memo]]:
    """Return the labels of the brick's open objects, and what `_answers` needs later.

    An object whose first voxel lies outside the brick gets 0.
    """
    labels = _starts(counted.turns, starts)
    led, memo = handed_up((np.maximum,), memo, [(labels[counted.is_open] * counted.leads)[None]])
    return led, (narrow(labels), counted.is_open, memo)


def _answers(numbered: tuple[Array, Array, Memo], outer: Array, notes: list[Note]) -> list[Groups]:
    own, is_open, memo = numbered
    labels = own.astype(np.int64)
    labels[is_open] = np.concatenate(handed_down(memo, outer), axis=1)[0]
    parts = np.split(labels, np.cumsum([len(note.sizes) for note in notes[:-1]], dtype=int))
    return [
        Groups(note.fingerprint, note.sizes, narrow(part)) for note, part in zip(notes, parts, strict=True)
    ]


def painted(components: Components, dtype: DType, table: Array | None = None) -> Block:
    """Return the labels as a block of `dtype`, which must hold them."""
    return cast(
        components.labels(INT32 if largest_label(dtype) <= largest_label(INT32) else INT64, table), dtype
    )


def largest_label(dtype: DType) -> int:
    """Return the number up to which the dtype holds every whole number."""
    if dtype.kind == "f":
        return int(2 ** (np.finfo(dtype).nmant + 1))
    return 1 if dtype.kind == "b" else int(np.iinfo(dtype).max)


def dtype_for(count: int) -> DType:
    return INT32 if count <= largest_label(INT32) else INT64


def require_fit(count: int, dtype: DType) -> None:
    if count > largest_label(dtype):
        raise ArgumentValueError(
            f"output of dtype {dtype} is too small: it holds labels up to {largest_label(dtype):,}, "
            f"but there are {count:,} objects; use output={dtype_for(count)}"
        )


def _line_axis(window: Window, shape: Shape) -> int:
    return max(cut_axes(window, shape), default=0)
