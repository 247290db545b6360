"""Joins the pieces that neighbouring windows found into objects, and numbers those as `label` does.

Two windows are compared in their seam, where an instance may fall into several connected *parts*. Two pieces
*match* if their intersection over union there is at least `min_overlap`, and a part of each has more voxels
in common with the other than with any third, or as many and the earlier ones. So a piece that covers two
touching ones matches one of them at most. Pieces that match are joined if they share a voxel in one of the
two blocks, which slivers at the corners of a seam do not.

One window may see an object whole, and the other only its arms. Two further rules keep that one object:

- If a part of each piece shares voxels with the other in both blocks, as stray specks do not, the union takes
  only the parts that meet the other piece. It is never less than the smaller piece.
- Pieces that overlap also match if the other window has the very same parts for each.

The links go through the merge across faces as if they were runs of touching voxels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from volmorph.graph.nodes.grid import blocks_meeting
from volmorph.graph.nodes.nodes import Setting
from volmorph.graph.passes.stitches.stitch import Finished
from volmorph.graph.passes.stitches.tree_stitch import Fill
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.labels.run_length import Array, Runs, overlaps
from volmorph.ops.labels.faces import Joiner, Surface, narrow
from volmorph.ops.labels.merge_faces import Memo, Part, Summary
from volmorph.ops.labels.numbering import Groups, Numbering, summary_of
from volmorph.ops.segmentation.segmenting import WindowCache
from volmorph.ops.segmentation.window_files import WindowFiles
from volmorph.windows import Shape, Window, corner_of, overlap, shape_of, within

COMPARING_BYTES = 24
"""Bytes a voxel of a window for the runs of a block and of one seam, unless most are single voxels."""
_PAINTING_BYTES = 12


def links(ours: Runs, theirs: Runs, blocks: tuple[Window, Window], min_overlap: float) -> tuple[Array, Array]:
    """The pairs of instances that match, in the order of `theirs`. `blocks` are boxes in the seam."""
    found = overlaps(ours, theirs, blocks)
    (a, b), (part, other), voxels = found.parts, found.numbers, found.voxels
    base = int(a.ids.max()) + 1
    keys, pair = np.unique(b.ids[other] * base + a.ids[part], return_inverse=True)
    their_ids, our_ids = np.divmod(keys, base)
    in_equal_parts = voxels * ((voxels == a.sizes[part]) & (voxels == b.sizes[other]))
    by_size, is_best = np.argsort(-voxels, kind="stable"), np.ones(len(pair), bool)

    sizes, meeting, is_same = [], [], np.ones(len(keys), bool)
    for parts, numbers, ids in zip(found.parts, found.numbers, (our_ids, their_ids), strict=True):
        sizes.append(np.bincount(parts.ids, parts.sizes)[ids])
        pairs, own = np.divmod(np.unique(pair * len(parts.ids) + numbers), len(parts.ids))
        meeting.append(np.bincount(pairs, parts.sizes[own]))
        is_same &= np.bincount(parts.ids[numbers], in_equal_parts)[ids] == sizes[-1]
        is_best &= np.isin(np.arange(len(pair)), by_size[np.unique(numbers[by_size], return_index=True)[1]])

    shared, crosses = np.bincount(pair, voxels), np.bincount(pair, found.boxes == 2) > 0
    union = np.where(crosses, np.maximum(sum(meeting) - shared, np.minimum(*sizes)), sum(sizes) - shared)
    is_close = (shared / union >= min_overlap) & (np.bincount(pair, is_best) > 0)
    is_link = (is_close | is_same) & (np.bincount(pair, found.boxes) > 0)
    return our_ids[is_link], their_ids[is_link]


@dataclass(frozen=True, kw_only=True)
class Joining(Numbering):
    """The stitch that joins and numbers the pieces. It reads the files of the windows, and has no input."""

    files: WindowFiles
    min_overlap: float

    def is_blank(self, window: Window, *blocks: Block) -> bool:
        return not self.files.pieces(window)

    def summarise(self, window: Window, *blocks: Block) -> Summary | None:
        if self.is_blank(window):
            return None
        contacts, lists = [], [np.empty((0, 3), np.int64)]
        for direction, runs in self._contacts(window):
            if len(runs):
                contacts.append((*corner_of(window), *direction, len(runs)))
                lists.append(runs)
        runs = np.concatenate(lists)
        numbers, runs[:, 2] = np.unique(runs[:, 2], return_inverse=True)
        surface = Surface(np.array(contacts, np.int64).reshape(-1, 2 * len(window) + 1), narrow(runs), None)
        firsts = _first_voxels(self.files.own(window))
        return summary_of(surface, numbers, firsts, (self.files.checksum(window),), window, self.shape)

    def finish(self, window: Window, answer: Groups, *blocks: Block) -> Block:
        return self.files.own(window).painted(answer.table().astype(self.dtype))

    def _contacts(self, block: Window) -> Iterator[tuple[Shape, Array]]:
        """Yield the links to each neighbour as runs, with the neighbour's direction.

        Of two neighbours, the later has a run for each of its pieces in their seam, at a place that follows
        the piece's number. The earlier compares them, and has a shorter run there for each link.
        """
        files = self.files
        others = {way: other for way, other in files.grid.neighbours(block) if files.pieces(other)}
        for (direction, other), ours in zip(others.items(), files.read(block, list(others)), strict=True):
            opposite = tuple(-step for step in direction)
            if direction < opposite:
                pieces = places = 1 + np.flatnonzero(np.bincount(ours.ids)[1 : 1 + files.pieces(block)])
            else:
                (theirs,), seam = files.read(other, [opposite]), files.grid.seam(block, other)
                boxes = within(seam, overlap(seam, block)), within(seam, overlap(seam, other))
                pieces, places = links(ours, theirs, boxes, self.min_overlap)
                are_pieces = (pieces <= files.pieces(block)) & (places <= files.pieces(other))
                pieces, places = pieces[are_pieces], places[are_pieces]
            yield direction, np.stack([2 * places, 2 * places + 1 + (direction < opposite), pieces], axis=1)

    def _merge(self, joiner: Joiner, window: Window, parts: list[Part]) -> tuple[Part, Memo]:
        return super()._merge(_LinkJoiner(joiner.shape, joiner.block, joiner.connectivity), window, parts)


class _LinkJoiner(Joiner):
    def _pairs(self, contacts: Array, there: Array, inner: Array) -> Iterator[tuple[int, int, Array]]:
        """Links have no diagonal neighbours."""
        return ((a, b, np.zeros(1, np.int64)) for a, b, _ in super()._pairs(contacts, there, inner))


@dataclass(frozen=True, eq=False)
class Painted(Finished):
    """The labels, from the files of the windows. It has no inputs."""

    stitch: Joining
    cache: WindowCache = field(compare=False)
    """It is held here because the files may lie in its folder, which is removed with it."""

    @property
    def extra_bytes(self) -> int:
        return self.dtype.itemsize + _PAINTING_BYTES

    @property
    def runs_on(self) -> str:
        return "host"

    @property
    def premise(self) -> Any:
        """A segmenter that ran again may have found something else."""
        return self.stitch.files

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        blocks = list(blocks_meeting(window, self.shape, self.block))
        if blocks == [window]:
            return to_device(self._labels(window), setting.on_gpu)
        out = np.empty(shape_of(window), self.dtype)
        for block in blocks:
            both = overlap(block, window)
            out[within(window, both)] = self._labels(block)[within(block, both)]
        return to_device(out, setting.on_gpu)

    def _labels(self, block: Window) -> Block:
        answer = self.answers[self.stitch.files.grid.number(block)]
        if isinstance(answer, Fill):
            return np.zeros(shape_of(block), self.dtype)
        return self.stitch.finish(block, answer)


def _first_voxels(runs: Runs) -> Array:
    """For each piece its first voxel, as a flat index into the block, after an entry for the background."""
    lengths = runs.lengths()
    heads = np.flatnonzero(np.diff(np.maximum.accumulate(runs.ids), prepend=0))
    return np.concatenate([[-1], lengths.cumsum()[heads] - lengths[heads]])
