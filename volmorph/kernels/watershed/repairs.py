"""Brings a flooded block up to date with better faces of its neighbours, by flooding only a few basins again.

The best path to a voxel stays within its basin, so whole basins can be flooded without the others. A repair
takes those that hand on a better cost, those that receive one, and their neighbours. The rest keep their
labels and their costs. That is the answer of a whole flood if two things hold, which are checked:

- No cost on a face has risen. Then none has risen inside, so the rest cannot improve the repaired basins.
- No basin that handed on a better cost has grown to touch the rest. Only such basins hold lower costs than
  before, so the repaired ones cannot improve the rest.

All arrays are on the host.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import backend_named
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.label_volumes.lookup import Lookup
from volmorph.kernels.watershed.basins import FORESTS, Terrain, compact, face_steps, shifted
from volmorph.kernels.watershed.costs import CLOSED, Face, Forest, Nodes
from volmorph.windows import Shape, Window

Array = NDArray[Any]
Faces = dict[Shape, Face]

_MOST_OF_BLOCK = 0.75
"""Beyond this share of the voxels, a whole flood is as fast."""


def repaired(
    terrain_within: Callable[[Array], Terrain],
    mask: Array | None,
    connectivity: Connectivity,
    shape: Shape,
    ring: Mapping[Shape, tuple[Window, Face]],
    outer: Mapping[Shape, Window],
    labels: Array,
    faces: Faces,
) -> tuple[Array, Faces] | None:
    """Return as `Terrain.flood_among` does, or None if the whole block must be flooded.

    `labels` and `faces` are the block's earlier ones, and stay unchanged. The ring has a face for each.
    """
    ids, mask = labels.view(f"u{labels.itemsize}"), np.ones(labels.shape, bool) if mask is None else mask
    theirs = {direction: _labels_of(face) for direction, (_, face) in ring.items()}
    giving, receiving = _improvements(ring, theirs, faces, connectivity)
    chosen, most = np.union1d(giving, receiving), _MOST_OF_BLOCK * np.count_nonzero(mask)
    if np.count_nonzero(is_chosen := _among(ids, chosen) & mask) > most:
        return None
    chosen = np.union1d(chosen, ids[_beside(is_chosen, connectivity) & mask])
    if np.count_nonzero(is_chosen := _among(ids, chosen) & mask) > most:
        return None

    entries = [(w, face, np.isin(theirs[direction], chosen)) for direction, (w, face) in ring.items()]
    found, parts = terrain_within(is_chosen).flood_among(
        shape,
        [(window, _only(face, is_kept)) for window, face, is_kept in entries if is_kept.any()],
        {direction: window for direction, window in outer.items() if is_chosen[window].any()},
    )
    if any(backend_named(FORESTS).has_risen(faces[direction], part) for direction, part in parts.items()):
        return None
    if (_beside(_among(found.view(ids.dtype), giving), connectivity) & (mask > is_chosen)).any():
        return None
    np.copyto(found, labels, where=~is_chosen)
    return found, faces | {direction: _merged(faces[direction], part) for direction, part in parts.items()}


def _improvements(
    ring: Mapping[Shape, tuple[Window, Face]],
    theirs: Mapping[Shape, Array],
    faces: Faces,
    connectivity: Connectivity,
) -> tuple[Array, Array]:
    """The labels of the ring's voxels that lower a cost, and those of the voxels whose cost they lower."""
    giving, receiving = [], []
    for direction, (_, source) in ring.items():
        target, ours = faces[direction], _labels_of(faces[direction])
        for here, there in face_steps(source, tuple(-d for d in direction), connectivity):
            targets = target.voxels[there].flatten(), target.heights[there].flatten(), target.forest
            lowers = backend_named(FORESTS).lowering(source.voxels[here].flatten(), source.forest, *targets)
            giving.append(theirs[direction][here].ravel()[lowers])
            receiving.append(ours[there].ravel()[lowers])
    return np.unique(np.concatenate(giving)), np.unique(np.concatenate(receiving))


def _labels_of(face: Face) -> Array:
    """The label of each voxel, or 0 if it has no node."""
    roots = backend_named(FORESTS).roots_of(face.forest.nodes.anchors)
    labels: Array = face.forest.labels[np.append(roots, [0, 0])[face.voxels]]
    return labels


def _among(ids: Array, wanted: Array) -> Array:
    found: Array = Lookup.of(wanted, np.ones(len(wanted), bool), np.False_)(ids)
    return found


def _beside(region: Array, connectivity: Connectivity) -> Array:
    """The voxels that have a neighbour in the region, and are not in it."""
    reached = np.zeros_like(region)
    for step in connectivity.offsets:
        here, there = shifted(region.shape, step)
        reached[there] |= region[here]
    return reached > region


def _only(face: Face, is_kept: Array) -> Face:
    return compact(np.where(is_kept, face.voxels, CLOSED), face.heights, face.forest)


def _merged(earlier: Face, part: Face) -> Face:
    """The earlier face, but for the voxels that are not closed in `part`."""
    first, second = earlier.forest, part.forest
    count, later = len(first.nodes.anchors), second.nodes.anchors.astype(np.int64)
    later += np.where(later < 0, -len(first.origins), count)
    nodes = Nodes(*map(np.concatenate, zip(first.nodes, second.nodes._replace(anchors=later), strict=True)))
    forest = Forest(nodes, np.append(first.origins, second.origins), np.append(first.labels, second.labels))
    voxels = np.where(
        part.voxels == CLOSED, earlier.voxels, part.voxels + np.int64(count) * (part.voxels >= 0)
    )
    return compact(voxels, earlier.heights, forest)
