"""Numbers the components of all blocks by their first voxel in C order.

A block's components are in that order already, and blocks take turns in it *line* by line: a line is as much
of a block as is contiguous in the volume. So closed components that follow each other in a line need only be
counted. They form one *group*, and each open component is a group of its own.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.graph.passes.stitch import require_unchanged
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.labels.components import Components, packed
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.labels.merge_faces import (
    EXTRA_BYTES,
    AcrossFaces,
    Array,
    Merged,
    Rim,
    cut_axes,
    forest,
    in_volume,
    narrow,
)
from volmorph.windows import Reach, Shape, Window, shape_of, tiles

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)


class Groups(NamedTuple):
    fingerprint: Shape
    sizes: Array
    """0 for an open component."""
    places: Array
    """In a summary each group's line, and in an answer its first label."""


@dataclass(frozen=True)
class Numbering(AcrossFaces[Groups]):
    shape: Shape
    connectivity: Connectivity
    dtype: DType
    reach: Reach
    name: str = "labelling"
    extra_bytes: int = EXTRA_BYTES

    def components(self, x: Block) -> Components:
        return Components.of(packed(x), x.shape, self.connectivity)

    def summarise(self, window: Window, *blocks: Block) -> tuple[Rim, Groups, None]:
        components = self.components(*blocks)
        rim = Rim.of(components, window, self.shape, self.connectivity)
        lines = components.firsts() // math.prod(shape_of(window)[_line_axis(window, self.shape) :])
        is_open = np.zeros(len(lines), bool)
        is_open[rim.open] = True
        heads = 1 + np.flatnonzero((lines[1:] != lines[:-1]) | is_open[1:] | is_open[:-1])
        sizes = np.diff(heads, append=len(lines)) * ~is_open[heads]
        return rim, Groups(components.fingerprint(), narrow(sizes), narrow(lines[heads])), None

    def finish(self, window: Window, answer: Groups, *blocks: Block) -> Block:
        components = self.components(*blocks)
        require_unchanged(components.fingerprint(), answer.fingerprint, self.name, window)
        sizes = np.maximum(answer.sizes.astype(np.int64), 1)
        table = np.arange(components.count + 1)
        table[1:] += np.repeat(answer.places.astype(np.int64) - (np.cumsum(sizes) - sizes + 1), sizes)
        return painted(components, self.dtype, table)

    def answers(self, merged: Merged) -> Sequence[Groups]:
        """Whether the dtype has room for them is for the caller to check, by `count_in`."""
        given, count, answers = np.zeros(merged.count + 1, np.int64), 0, []
        # No line of one layer of blocks lies between those of another, so each is sorted by itself.
        first = next((axis for axis, n in enumerate(self.shape) if n > 1), 0)
        blocks = enumerate(tiles(self.shape, merged.block))
        for _, layer in itertools.groupby(blocks, lambda block: block[1][: first + 1]):
            numbers, windows = zip(*layer, strict=True)
            groups, axis = [merged.notes.pop(k) for k in numbers], _line_axis(windows[0], self.shape)
            lines = [
                in_volume(g.places, w[:axis], self.shape[:axis]) for g, w in zip(groups, windows, strict=True)
            ]
            entries = np.concatenate([g.sizes for g in groups], dtype=np.int64)
            entries[entries == 0] = -np.concatenate([merged.objects[k] for k in numbers])
            count = forest().hand_out(np.argsort(np.concatenate(lines), kind="stable"), entries, given, count)
            parts = np.split(entries, np.cumsum([len(g.sizes) for g in groups[:-1]], dtype=int))
            answers += [g._replace(places=narrow(part)) for g, part in zip(groups, parts, strict=True)]
        return answers


def count_in(answers: Sequence[Groups]) -> int:
    """The number of objects, which is the greatest label."""
    lasts = (
        groups.places.astype(np.int64) + np.maximum(groups.sizes, 1).astype(np.int64) - 1
        for groups in answers
    )
    return max((int(last.max(initial=0)) for last in lasts), default=0)


def painted(components: Components, dtype: DType, table: Array | None = None) -> Block:
    """The labels in any dtype that has room for them."""
    return cast(components.labels(INT32 if room_in(dtype) <= room_in(INT32) else INT64, table), dtype)


def room_in(dtype: DType) -> int:
    if dtype.kind == "f":
        return int(2 ** (np.finfo(dtype).nmant + 1))
    return 1 if dtype.kind == "b" else int(np.iinfo(dtype).max)


def dtype_for(count: int) -> DType:
    return INT32 if count <= room_in(INT32) else INT64


def require_room(count: int, dtype: DType) -> None:
    if count > room_in(dtype):
        raise ArgumentValueError(
            f"output of dtype {dtype} is too small: it holds labels up to {room_in(dtype):,}, "
            f"but there are {count:,} objects; use output={dtype_for(count)}"
        )


def _line_axis(window: Window, shape: Shape) -> int:
    return max(cut_axes(window, shape), default=0)
