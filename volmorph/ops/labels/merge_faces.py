"""The stitch of connected components: it joins them across the faces of blocks, in a tree.

An operator notes some *traits* of each open component, such as its size. They are reduced over each object
on the way up. An object is put aside in the first box that encloses it, and on the way down each component
learns the traits of its whole object.
"""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from volmorph.graph.nodes.grid import block_index, blocks_per_axis
from volmorph.graph.passes.stitches.dissection import Dissection, Hierarchy, Tier
from volmorph.graph.passes.stitches.tree_stitch import TreeStitch
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.labels.components import Components, packed
from volmorph.ops.labels.faces import Array, Joiner, Surface, narrow
from volmorph.windows import Shape, Window, coarser

EXTRA_BYTES = 8
"""Bytes a voxel for the runs of a block and its tables of components. A checkerboard needs more."""
EXTRA_BYTES_FOR_IDS = 40
"""The same where each change of id starts a run."""


class Part(NamedTuple):
    """What the merge needs of a block or a box."""

    surface: Surface
    traits: Array
    """A row for each trait, and a column for each open component."""
    total: Any = None
    """What the operator keeps of the closed objects, if anything."""


class Summary(NamedTuple):
    part: Part
    note: Any
    """What the block's answer is made from. It has a `fingerprint`."""

    @property
    def fingerprint(self) -> Shape:
        return tuple(self.note.fingerprint)


class Memo(NamedTuple):
    """How the open components of a box's members were joined."""

    objects: Array
    """The object of each component. The objects that are still open have the lowest numbers."""
    counts: Array
    """How many of the components each member has."""
    still_open: int
    closed: Array
    """The traits of the other objects."""


class Merged(NamedTuple):
    """The components of all blocks, once they have been joined into objects. Lists have an entry a brick."""

    tree: Hierarchy
    memos: list[Parcel]
    notes: list[Parcel]
    """Each holds a list of the notes of the brick's blocks."""
    traits: list[Parcel]
    """The traits of the brick's open objects, taken over the whole volume."""
    total: Parcel
    weights: Array
    """For each constant region, the first trait of its object."""


class AcrossFaces(TreeStitch):
    """A stitch whose summaries are the surfaces of components, each with its traits."""

    shape: Shape
    connectivity: Connectivity
    reducers: ClassVar[tuple[np.ufunc, ...]] = (np.add,)
    """How each trait is reduced over an object: by `add`, `bitwise_or`, `minimum` or `maximum`."""

    def joins(self, axis: int) -> bool:
        return axis in self.connectivity.active

    def fold(self, totals: Sequence[Any], traits: Array) -> Any:
        """One total from several, and from the traits of the objects that have just been closed."""
        return None

    def merged(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], seas: "Seas | None" = None
    ) -> Merged:
        """Join the components of all blocks into objects. There must be at least one brick."""
        joiner = Joiner(self.shape, on.block, self.connectivity, seas and seas.grid)
        jobs = [(box.window, parcels) for box, parcels in zip(bricks.boxes, summaries, strict=True)]
        parts, memos, notes = zip(*on.each(functools.partial(self._brick, joiner), jobs), strict=True)
        tree = on.up(functools.partial(self._merge, joiner), bricks, parts, self.rank)
        own = seas.weights if seas else np.zeros(1, np.int64)
        [[top, total, weights]] = on.each(self._top, [(tree.root, own)])
        by_region = on.depot.unpack(weights)[seas.numbers if seas else []]
        return Merged(tree, list(memos), list(notes), on.down(handed_down, tree, top), total, by_region)

    def _brick(
        self, joiner: Joiner, window: Window, summaries: list[Summary]
    ) -> tuple[Part, Memo, list[Any]]:
        part, memo = self._merge(joiner, window, [summary.part for summary in summaries])
        return part, memo, [summary.note for summary in summaries]

    def _merge(self, joiner: Joiner, window: Window, parts: list[Part]) -> tuple[Part, Memo]:
        counts = [part.traits.shape[1] for part in parts]
        surface, objects, still_open = joiner.join(window, [part.surface for part in parts], counts)
        memo = Memo(objects, np.array(counts), still_open, objects[:0])
        traits, memo = handed_up(self.reducers, memo, [part.traits for part in parts])
        return Part(surface, traits, self.fold([part.total for part in parts], memo.closed)), memo

    def _top(self, root: Part, seas: Array) -> tuple[Array, Any, Array]:
        """Close the objects that are still open at the root, and add each sea's weight to its object once."""
        traits, seas = root.traits.astype(np.int64), seas.copy()
        if root.surface.coasts is not None:
            numbers, objects = root.surface.coasts.T
            self.reducers[0].at(traits[0], objects, seas[numbers])
            seas[numbers] = traits[0, objects]
        return traits, self.fold([root.total], traits), seas


class Seas(NamedTuple):
    """The connected sets of constant blocks, numbered from 1."""

    grid: Array
    """The sea of each block, or 0."""
    numbers: Array
    """The sea of each constant region."""
    weights: Array
    """The first trait, reduced over each sea."""

    @staticmethod
    def can_lie_in(shape: Shape, connectivity: Connectivity) -> bool:
        """Whether any box of voxels is one component, which is joined to each voxel that touches it in a
        direction of the connectivity, and to no other. Blocks are then joined just as voxels are."""
        steps = connectivity.offsets | {(0,) * len(shape)}
        return all(n == 1 or axis in connectivity.active for axis, n in enumerate(shape)) and all(
            (*step[:axis], 0, *step[axis + 1 :]) in steps for step in steps for axis in range(len(shape))
        )

    @classmethod
    def of(
        cls,
        regions: Sequence[Window],
        weights: Sequence[int],
        shape: Shape,
        block: Shape,
        connectivity: Connectivity,
        reducer: np.ufunc = np.add,
    ) -> "Seas":
        is_sea = np.zeros(blocks_per_axis(shape, block), bool)
        for region in regions:
            is_sea[coarser(region, block)] = True
        components = Components.of(packed(is_sea), is_sea.shape, connectivity)
        grid, totals = components.labels(np.dtype(np.int32)), np.zeros(components.count + 1, np.int64)
        numbers = np.array([grid[block_index(region, block)] for region in regions])
        reducer.at(totals, numbers, weights)
        return cls(narrow(grid), numbers, totals)


def handed_up(reducers: Sequence[np.ufunc], memo: Memo, members: Sequence[Array]) -> tuple[Array, Memo]:
    """The traits of a box's open objects, and its memo with those of the closed ones."""
    own, objects = np.concatenate(members, axis=1, dtype=np.int64), memo.objects.astype(np.intp)
    traits = np.zeros((len(reducers), objects.max(initial=-1) + 1), np.int64)
    for reducer, row, entries in zip(reducers, traits, own, strict=True):
        if reducer.identity is None:
            row[objects] = entries
        reducer.at(row, objects, entries)
    return narrow(traits[:, : memo.still_open]), memo._replace(closed=narrow(traits[:, memo.still_open :]))


def handed_down(memo: Memo, traits: Array) -> list[Array]:
    """Turn the final traits of a box's open objects into those of each member's open components."""
    found = np.concatenate([traits, memo.closed], axis=1, dtype=np.int64).take(memo.objects, axis=1)
    ends = memo.counts.cumsum().tolist()
    return [found[:, start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
