"""Filling the holes of each object in a volume of ids."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from volmorph.graph.passes.stitches.dissection import Dissection, Tier
from volmorph.graph.passes.stitches.stitch import require_unchanged
from volmorph.graph.passes.stitches.tree_stitch import Constants, Solved, Values
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.blocks import Block, crop
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.label_volumes.holes import filled, sole_ids, walled
from volmorph.kernels.labels.components import Components, Side
from volmorph.ops.core import gives, takes
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.ids import check_ids
from volmorph.ops.label_volumes.ids import Ids, as_ids
from volmorph.ops.labels.faces import Array, narrow, outer_sides, surface_of
from volmorph.ops.labels.label import check_connectivity
from volmorph.ops.labels.merge_faces import (
    EXTRA_BYTES,
    AcrossFaces,
    Memo,
    Part,
    Seas,
    Summary,
    handed_down,
)
from volmorph.ops.labels.select_by_weight import Filter
from volmorph.windows import Reach, Shape, Window, grow, within

_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


def _pitted(x: Any) -> Any:
    """Make two ids side by side for the doctor's example, with specks of background in and between them."""
    return ((np.arange(x.shape[-1]) // 8 % 2 + 1) * (x % 7 > 0)).astype(np.uint16)


@operator(gives.LABELS, {"labels": _pitted})
def fill_label_holes(
    labels: Ids,
    structure: Annotated[
        takes.Element,
        """array or str, optional
    Which voxels are neighbours, as for `label`: it joins the background, and tells which ids a piece
    touches. By default the face neighbours.""",
    ] = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Give each hole the id of the object around it.

    A hole is a connected piece of background that touches just one id, and no side of the volume. So gaps
    between objects stay, which SciPy's `binary_fill_holes` would close, and no id is ever overwritten. On
    lazy input nothing is computed at the call, and the result takes two passes.

    {parameters}

    See Also
    --------
    binary_fill_holes : Fills the holes of a mask.
    expand_labels : Also fills the gaps between objects, up to a distance.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([0, 4, 0, 0, 4, 0, 9], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.fill_label_holes(labels)).tolist()
    [0, 4, 4, 4, 4, 0, 9]
    """
    x, dtype = check_ids(labels)
    connectivity = check_connectivity(structure, x.ndim, axes)
    return _Holes("filling the holes of labels", x.shape, dtype, connectivity).apply([x])


class _Note(NamedTuple):
    """The numbers of a block's open pieces, and in its answer the id that fills each, or 0."""

    fingerprint: Shape
    open: Array
    ids: Array | None = None


@dataclass(frozen=True)
class _Holes(Filter, AcrossFaces):
    """The stitch that fills holes. Its components are the pieces of background.

    The *walls* of a piece are two words: the OR of the ids beside it, and that of their complements. They
    share no bit as long as there is only one id. The traits of a piece are how many of its parts are known to
    be no hole, and then its walls. Traits must not be negative, so each word comes in two halves.
    """

    connectivity: Connectivity
    reducers = (np.add, *[np.bitwise_or] * 4)

    def __post_init__(self) -> None:
        reach = tuple(int(axis in self.connectivity.active) for axis in range(len(self.shape)))
        object.__setattr__(self, "reach", Reach(reach, reach))
        object.__setattr__(self, "extra_bytes", 2 * EXTRA_BYTES + 2 * self.dtype.itemsize)

    def takes_constant(self, values: Values) -> bool:
        """Empty blocks need not be read, since the blocks around them see the ids that they touch."""
        return not values[0] and Seas.can_lie_in(self.shape, self.connectivity)

    def summarise(self, window: Window, *blocks: Block) -> Summary:
        pieces, walls = self._walled(window, blocks[0])
        surface, numbers = surface_of(pieces, window, self.shape, self.connectivity)
        own = to_host(walls)[:, numbers]
        is_none = (own[0] & own[1]) != 0
        own[:, is_none] = 0
        traits = np.concatenate([is_none[None], own & _LOW, own >> _HALF], dtype=np.uint64)
        return Summary(Part(surface, narrow(traits)), _Note(_fingerprint(pieces, walls), numbers))

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        if not summaries:
            return Solved([], [0] * len(constants.regions))
        seas = None
        if constants.regions:
            outer = [len(self._sides(region)) for region in constants.regions]
            seas = Seas.of(constants.regions, outer, self.shape, on.block, self.connectivity)
        merged = self.merged(on, bricks, summaries, seas)
        jobs = list(zip(merged.memos, merged.traits, merged.notes, strict=True))
        return Solved(on.each(_answers, jobs, are_answers=True), list(merged.weights.astype(self.dtype)))

    def finish(self, window: Window, answer: _Note | None, *blocks: Block) -> Block:
        pieces, walls = self._walled(window, blocks[0])
        ids = sole_ids(walls)
        if answer is not None:
            require_unchanged(_fingerprint(pieces, walls), answer.fingerprint, self.name, window)
            ids = np.array(to_host(ids))
            ids[answer.open] = answer.ids
            ids = pieces.beside(ids)
        return filled(as_ids(crop(blocks[0], self._inner(window))), pieces, ids).view(self.dtype)

    def _top(self, root: Part, seas: Array) -> tuple[Array, Any, Array]:
        """In the place of its weight, each sea gets the id that fills it."""
        traits, total, _ = super()._top(root, seas)
        ids = np.zeros(len(seas), np.uint64)
        if root.surface.coasts is not None:
            numbers, pieces = root.surface.coasts.T
            ids[numbers] = _sole_ids(traits)[pieces]
        return traits, total, ids

    def _walled(self, window: Window, block: Block) -> tuple[Components, Block]:
        return walled(as_ids(block), self._inner(window), self._sides(window), self.connectivity)

    def _inner(self, window: Window) -> Window:
        return within(grow(window, self.reach, self.shape), window)

    def _sides(self, window: Window) -> list[Side]:
        return [side for side in outer_sides(window, self.shape) if self.joins(side[0])]


def _fingerprint(pieces: Components, walls: Block) -> Shape:
    """Sum up a block without the walls' own bits, which differ between back ends beyond the second id."""
    ids = sole_ids(walls)
    return *pieces.fingerprint(), int(ids.sum()), int(((walls[0] & walls[1]) != 0).sum())


def _answers(memo: Memo, traits: Array, notes: list[_Note]) -> list[_Note]:
    found = map(_sole_ids, handed_down(memo, traits))
    return [note._replace(ids=narrow(ids)) for note, ids in zip(notes, found, strict=True)]


def _sole_ids(traits: Array) -> Array:
    halves = traits[1:].astype(np.uint64)
    ids: Array = sole_ids(halves[:2] | halves[2:] << _HALF) * (traits[0] == 0)
    return ids
