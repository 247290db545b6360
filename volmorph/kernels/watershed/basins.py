"""Floods one block from its own markers and from the faces of its neighbours, on either back end."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import (
    Block,
    Indices,
    array_module,
    backend_named,
    contiguous,
    crop,
    index_dtype,
    strides_of,
)
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.nan import refuse_nan
from volmorph.kernels.reconstruction.seed_and_mask import Frame, read
from volmorph.kernels.watershed.backend import kernels_for
from volmorph.kernels.watershed.costs import (
    CLOSED,
    FREE,
    GAP,
    MARKER,
    SEED,
    UNREACHED,
    Face,
    Forest,
    Given,
    Nodes,
    levels_of,
)
from volmorph.kernels.watershed.frames import frame_for, places_of
from volmorph.windows import Shape, Window

MOST_STEPS = 2**32 - 2
"""The steps that a path may take on one level."""
FORESTS = "watershed.cpu.forests"
_NONE = np.empty(0, np.int64)


class Terrain:
    """A non-empty block, or a window of a volume. The mask is of bool, and may be None."""

    def __init__(
        self, image: Block, markers: Block, mask: Block | None, connectivity: Connectivity, corner: Shape
    ) -> None:
        self._image, self._dtype, self._corner = contiguous(image), markers.dtype, corner
        self._markers = contiguous(markers).view(f"u{markers.itemsize}")
        self._frame = frame = frame_for(image.shape, connectivity)
        xp = array_module(image)
        refuse_nan(self._image, mask, corner)
        kinds = (self._markers != 0).view(np.uint8)
        kinds += np.uint8(FREE)
        if mask is not None:
            kinds *= mask
        self._kinds = xp.full(frame.size, GAP, np.uint8)
        frame.voxels(self._kinds)[...] = kinds
        kernels_for(image).mark_seeds(self._kinds, frame)
        self._seeds = xp.flatnonzero(self._kinds == np.uint8(SEED))

    def flood(self) -> Block:
        """The labels of a volume that has no other blocks."""
        xp, count = array_module(self._image), len(self._seeds)
        levels, labels = self._at_seeds()
        nodes = Nodes(levels, xp.zeros(count, np.uint32), xp.arange(-2, -2 - count, -1))
        given = Given(nodes, self._seeds, xp.concatenate([xp.zeros(1, labels.dtype), labels]))
        return self._flood(given, _NONE)[0]

    def flood_among(
        self, shape: Shape, ring: Sequence[tuple[Window, Face]], outer: Mapping[Shape, Window]
    ) -> tuple[Block, dict[Shape, Face]]:
        """The labels, and a face for each of the `outer` windows, in a volume of this shape.

        The `ring` holds the faces of the neighbours, and where they lie. Windows count from the corner.
        """
        given, origins = self._given(shape, ring)
        places = {direction: places_of(self._frame, window) for direction, window in outer.items()}
        wanted = np.sort(np.concatenate([_NONE, *(each.reshape(-1) for each in places.values())]))
        kinds = read(self._kinds, wanted)
        wanted = wanted[((kinds == FREE) | (kinds == SEED)) & (np.diff(wanted, prepend=-1) > 0)]
        labels, found, nodes = self._flood(given, wanted)
        forest, found = Forest(nodes, origins, given.labels), np.append(found, CLOSED)
        spare, wanted, faces = np.full_like(nodes.anchors, -1), np.append(wanted, -1), {}
        for direction, window in outer.items():
            at = wanted[:-1].searchsorted(places[direction])
            voxels = np.where(wanted[at] == places[direction], found[at], CLOSED)
            heights = levels_of(np.array(to_host(crop(self._image, window)), order="C"))
            faces[direction] = compact(voxels, heights, forest, spare)
        return labels, faces

    def _flood(self, given: Given, wanted: Indices) -> tuple[Block, NDArray[Any], Nodes]:
        if not len(given.places):
            labels = self._markers * (self._frame.voxels(self._kinds) == np.uint8(MARKER))
            return labels.view(self._dtype), np.full(len(wanted), UNREACHED), given.nodes
        if int(given.nodes.steps.max() if len(wanted) else 0) + self._image.size > MOST_STEPS:
            raise ValueError(
                f"a path of the watershed could pass the limit of {MOST_STEPS:,} steps on one level; pass a "
                "large array as a Volume, and add markers to a maze"
            )
        labels, found, nodes = kernels_for(self._image).flood(
            self._image, self._markers, self._kinds, self._frame, given, wanted
        )
        return labels.view(self._dtype), found, nodes

    def _at_seeds(self) -> tuple[Block, Block]:
        """Return the levels and the labels of the seeds."""
        flat = _moved(self._seeds, self._frame, (0,) * len(self._corner), self._frame.shape)
        return levels_of(self._image.reshape(-1)[flat]), self._markers.reshape(-1)[flat]

    def _given(self, shape: Shape, ring: Sequence[tuple[Window, Face]]) -> tuple[Given, Indices]:
        """The seeds and the ring's forests as one, on the host, and the origins of its roots."""
        seeds, levels, labels = (np.array(to_host(x)) for x in (self._seeds, *self._at_seeds()))
        own = Forest(
            Nodes(levels, np.zeros(len(seeds), np.uint32), ~np.arange(len(seeds))),
            _moved(seeds, self._frame, self._corner, shape),
            labels,
        )
        forests, places = [own, *(face.forest for _, face in ring)], [seeds]
        for window, face in ring:
            places.append(np.full(len(face.forest.nodes.anchors), -1, np.int64))
            is_reached = face.voxels >= 0
            places[-1][face.voxels[is_reached]] = places_of(self._frame, window)[is_reached]
        firsts = np.cumsum([0, *map(len, places)])
        anchors = np.concatenate([f.nodes.anchors + first for f, first in zip(forests, firsts, strict=False)])
        roots = [(f, ~f.nodes.anchors[f.nodes.anchors < 0]) for f in forests]
        origins = np.concatenate([[-1], *(f.origins[numbers] for f, numbers in roots)])
        labels = np.concatenate([np.zeros(1, labels.dtype), *(f.labels[numbers] for f, numbers in roots)])
        origins, unique, numbers = np.unique(origins, return_index=True, return_inverse=True)
        levels, steps = (np.concatenate([f.nodes[k] for f in forests]) for k in range(2))
        anchors[steps == 0] = ~numbers[1:]
        return Given(Nodes(levels, steps, anchors), np.concatenate(places), labels[unique]), origins


def offer(source: Face, target: Face, direction: Shape, connectivity: Connectivity) -> tuple[int, int] | None:
    """The least level and steps with which a face lowers a cost in the one that lies in `direction`."""
    if not len(source.forest.nodes.anchors):
        return None
    offers = []
    for here, there in face_steps(source, direction, connectivity):
        targets = target.voxels[there].flatten(), target.heights[there].flatten(), target.forest
        offers.append(
            backend_named(FORESTS).least_offer(source.voxels[here].flatten(), source.forest, *targets)
        )
    return min(filter(None, offers), default=None)


def face_steps(face: Face, direction: Shape, connectivity: Connectivity) -> Iterator[tuple[Window, Window]]:
    """For each step into the face that lies in `direction`, the voxels where it starts and where it ends."""
    for step in connectivity.offsets:
        if all(s == d for s, d in zip(step, direction, strict=True) if d):
            yield shifted(face.voxels.shape, [0 if d else s for s, d in zip(step, direction, strict=True)])


def shifted(shape: Shape, step: Sequence[int]) -> tuple[Window, Window]:
    """The voxels from which a step stays within a shape, and those that it leads to."""
    spans = list(zip(step, shape, strict=True))
    here, there = (tuple(slice(max(k * s, 0), n + min(k * s, 0)) for s, n in spans) for k in (-1, 1))
    return here, there


def compact(voxels: NDArray[Any], heights: Block, forest: Forest, spare: Block | None = None) -> Face:
    """A face with only the nodes and roots that its voxels need. `spare` is as for `ancestry`."""
    spare = np.full_like(forest.nodes.anchors, -1) if spare is None else spare
    kept, anchors, voxels = backend_named(FORESTS).ancestry(forest.nodes.anchors, voxels, spare)
    roots, index = np.flatnonzero(anchors < 0), index_dtype(len(kept))
    numbers = np.append(0, ~anchors[roots])
    anchors[roots] = ~np.arange(1, len(numbers))
    nodes = Nodes(forest.nodes.levels[kept], forest.nodes.steps[kept], anchors.astype(index))
    return Face(voxels.astype(index), heights, Forest(nodes, forest.origins[numbers], forest.labels[numbers]))


def _moved(places: Block, frame: Frame, corner: Shape, shape: Shape) -> Block:
    """Places in a frame as flat indices into a volume of `shape`, in which the block starts at `corner`."""
    rest = places - frame.margin
    flat: Any = int(np.dot(corner, strides_of(shape)))
    for padded, stride in zip(strides_of(frame.padded).tolist(), strides_of(shape).tolist(), strict=True):
        flat, rest = flat + rest // padded * stride, rest % padded
    moved: Block = flat
    return moved
