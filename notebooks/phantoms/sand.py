"""A bed of sand in a tube, which repeats along it. Lengths are in voxels.

A grain is a random polyhedron with rounded edges. Grains are dropped at random, and pushed apart until they
press lightly on each other. Then a plane is laid between any two that are close. Either they meet on it in a
small disc, or both are cut back from it, so that no blur or noise leaves a doubt about which grains touch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

PERIOD = 139
"""The slices after which the bed repeats. It is prime, so each repeat lies differently in the blocks."""
ALONG = np.array([PERIOD, 0, 0])
_GAP, _DISC = 3.0, 2.5
"""The least gap between grains that do not touch, and the greatest radius of a contact."""
_THINNEST, _LEAST_TOUCHING = 8.5, 6.0
"""The least distance from a grain's centre to its faces: at first, and after the cuts if it has contacts."""
_PRESSED, _WALL = 1.6, 7
"""The mean overlap at which the bed is at rest, and the distance of the tube from the edge of a slice."""
_FACES, _DIRECTIONS = 14, 300
_GRID = np.indices((25, 25)).reshape(2, -1).T - 12.0


class Sand(NamedTuple):
    diameter: float
    """Roughly the median, before the grains are cut."""
    spread: float
    """The standard deviation of the logarithm of the diameter."""
    elongation: float
    """The mean ratio by which a grain is stretched."""
    sharpness: int
    """From 1, which gives nearly ellipsoids, to 4, which gives sharp edges."""
    seed: int


class Grain(NamedTuple):
    corner: list[int]
    bits: Array
    """Its voxels from the corner on, packed along rows of `width`."""
    width: int
    voxels: int
    centroid: Array
    axes: Array
    long_axis: Array


class Contact(NamedTuple):
    first: int
    second: int
    repeats_apart: int
    place: Array
    normal: Array


class Bed(NamedTuple):
    grains: list[Grain]
    contacts: list[Contact]


class _Cut(NamedTuple):
    """A plane, seen from a grain's centre. `disc` is where the grain still reaches it, if anywhere."""

    normal: Array
    distance: float
    disc: Array | None = None


def pack(sand: Sand, side: int) -> Bed:
    """Fill a tube that stands in the middle of square slices."""
    random, radius = np.random.default_rng(sand.seed), side / 2 - _WALL
    faces, reaches = _shapes(sand, np.pi * radius**2 * PERIOD, random)
    centres, scale = _settle(reaches, radius, random)
    faces, reaches = faces / scale, reaches * scale
    centres[:, 1:] += (side - 1) / 2

    first, second, repeats = _neighbours(centres, reaches, _GAP)
    apart = centres[second] - centres[first] + np.outer(repeats, ALONG)
    overlaps, best = _overlaps(reaches[first] + reaches[second][:, _OPPOSITE], apart)
    cuts: list[dict[int, _Cut]] = [{} for _ in centres]
    close = np.flatnonzero(overlaps > -_GAP)
    for pair in close:
        normal, distance = _NORMALS[best[pair]], reaches[first[pair], best[pair]] - overlaps[pair] / 2
        cuts[first[pair]][pair] = _Cut(normal, distance)
        cuts[second[pair]][pair] = _Cut(-normal, normal @ apart[pair] - distance)

    contacts = []
    is_thick = [all(cut.distance - _GAP / 2 >= _LEAST_TOUCHING for cut in own.values()) for own in cuts]
    for pair in close[overlaps[close] > 0]:
        a, b = first[pair], second[pair]
        points = _on_plane(cuts[a][pair], apart[pair])
        for grain, offset in ((a, 0), (b, apart[pair])):
            others = [_Cut(*cut[:2]) for key, cut in cuts[grain].items() if key != pair]
            points = _inside(points - offset, faces[grain], sand.sharpness, others) + offset
        if len(points) >= 2 * _DISC**2 and is_thick[a] and is_thick[b]:
            disc = points.mean(axis=0)
            cuts[a][pair] = cuts[a][pair]._replace(disc=disc)
            cuts[b][pair] = cuts[b][pair]._replace(disc=disc - apart[pair])
            contacts.append(Contact(a, b, repeats[pair], centres[a] + disc, cuts[a][pair].normal))
    grains = [
        _drawn(centres[k], faces[k], reaches[k], [*own.values()], sand.sharpness)
        for k, own in enumerate(cuts)
    ]
    return Bed(grains, contacts)


def near(points: Array, others: Array, limit: float) -> tuple[Array, Array]:
    """The indices of all pairs of a point and another that are closer than the limit."""
    strides, shifts = np.array([2**40, 2**20, 1]), np.indices((3, 3, 3)).reshape(3, -1).T - 1
    own, cells = ((at // limit).astype(np.int64) @ strides for at in (points, others))
    order, wanted = cells.argsort(kind="stable"), (own[:, None] + shifts @ strides).ravel()
    starts, stops = cells[order].searchsorted(wanted), cells[order].searchsorted(wanted, "right")
    counts = stops - starts
    i = np.repeat(np.arange(len(wanted)) // len(shifts), counts)
    j = order[np.repeat(stops - counts.cumsum(), counts) + np.arange(len(i))]
    is_near = np.linalg.norm(points[i] - others[j], axis=1) < limit
    return i[is_near], j[is_near]


def _spiral(count: int) -> Array:
    """Unit vectors that are spread evenly, the second half opposite the first."""
    z, turn = (np.arange(count // 2) + 0.5) / (count // 2), np.arange(count // 2) * np.pi * (3 - 5**0.5)
    half = np.stack([z, np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn)], axis=1)
    return np.concatenate([half, -half]).astype(np.float32)


_NORMALS, _OPPOSITE = _spiral(_DIRECTIONS), np.roll(np.arange(_DIRECTIONS), _DIRECTIONS // 2)


def _dots(first: Array, second: Array) -> Array:
    """Each row of one times each row of the other. BLAS would spend more on its threads than on these."""
    dots: Array = np.einsum("ik,kj", first.astype(np.float32), second.T.astype(np.float32, order="C"))
    return dots


def _gauge(points: Array, faces: Array, sharpness: int) -> Array:
    """By how much a grain must grow to reach each point. A face is its normal over its distance."""
    heights = _dots(faces, points)
    heights.clip(0.05, out=heights)
    for _ in range(sharpness):
        heights *= heights
    gauge: Array = heights.sum(axis=0) ** 0.5**sharpness
    return gauge


def _shapes(sand: Sand, room: float, random: np.random.Generator) -> tuple[Array, Array]:
    """Enough grains for a volume: their faces, and how far they reach in each direction."""
    all_faces, reaches, left, evenly, rays = [], [], 0.6 * room, _spiral(_FACES), _spiral(3 * _DIRECTIONS)
    while left > 0:
        normals = evenly + random.normal(0, 0.2, evenly.shape)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) * random.uniform(0.85, 1.15, (_FACES, 1))
        stretch = sand.elongation ** (random.uniform(0.5, 1.5) * np.array([1, random.uniform(0, 0.6), 0]))
        faces = (normals / stretch @ np.linalg.qr(random.normal(size=(3, 3)))[0]).astype(np.float32)
        radii = 1 / _gauge(rays, faces, sand.sharpness)
        wanted = sand.diameter / 2 * np.exp(sand.spread * np.clip(random.normal(), -2, 2))
        size = float(max(wanted / np.cbrt(np.mean(radii**3)), _THINNEST / radii.min()))
        all_faces.append(faces / size)
        reaches.append(_dots(_NORMALS, size * radii[:, None] * rays).max(axis=1))
        left -= 4 / 3 * np.pi * np.mean((size * radii) ** 3)
    return np.array(all_faces), np.array(reaches)


def _neighbours(centres: Array, reaches: Array, margin: float) -> tuple[Array, Array, Array]:
    """Each pair whose bounding balls are within the margin, and the repeats of the bed between the two."""
    radii, count = 1.02 * reaches.max(axis=1), len(centres)
    repeated = np.concatenate([centres + k * ALONG for k in (-1, 0, 1)])
    first, other = near(centres, repeated, 2 * radii.max() + margin)
    repeats, second = np.divmod(other, count)
    between = np.linalg.norm(repeated[other] - centres[first], axis=1) - radii[first] - radii[second]
    is_kept = (first < second) & (between < margin)
    return first[is_kept], second[is_kept], repeats[is_kept] - 1


def _overlaps(reaches: Array, apart: Array) -> tuple[Array, Array]:
    """The least push that parts each pair, which is negative for a gap, and the number of its direction."""
    pushes = reaches - _dots(apart, _NORMALS)
    best = pushes.argmin(axis=1)
    return pushes[np.arange(len(best)), best], best


def _settle(reaches: Array, radius: float, random: np.random.Generator) -> tuple[Array, float]:
    """The centres at rest, about the tube's axis, and the factor on all sizes at which they just press."""
    count, scale = len(reaches), 1.0
    out, turn = (radius - reaches.mean(axis=1)) * np.sqrt(random.random(count)), random.normal(0, 99, count)
    centres = np.stack([random.uniform(0, PERIOD, count), out * np.sin(turn), out * np.cos(turn)], axis=1)
    speeds = np.zeros_like(centres)
    for stage in range(12):
        centres[:, 0] %= PERIOD
        first, second, repeats = _neighbours(centres, scale * reaches, 1)
        both = scale * (reaches[first] + reaches[second][:, _OPPOSITE])
        for _ in range(12):
            apart = centres[second] - centres[first] + np.outer(repeats, ALONG)
            overlaps, best = _overlaps(both, apart)
            pushes = overlaps.clip(0)[:, None] * _NORMALS[best]
            out = np.hypot(centres[:, 1], centres[:, 2])
            outward = centres * [0, 1, 1] / out[:, None]
            beyond = out + scale * reaches[np.arange(count), _dots(outward, _NORMALS).argmax(axis=1)] - radius
            forces = -2 * beyond.clip(0)[:, None] * outward
            np.add.at(forces, first, -pushes)
            np.add.at(forces, second, pushes)
            speeds = 0.8 * speeds + 0.12 * forces
            centres += speeds
        if 2 <= stage < 10:
            scale *= 1 + 0.7 * (_PRESSED - float(overlaps[overlaps > 0].mean())) / float(both.mean())
    centres[:, 0] %= PERIOD
    return centres, scale


def _on_plane(cut: _Cut, toward: Array) -> Array:
    """Points one voxel apart, around where the line between two centres crosses their plane."""
    across = np.linalg.svd(cut.normal[None])[2][1:]
    points: Array = toward * cut.distance / (cut.normal @ toward) + _GRID @ across
    return points


def _inside(points: Array, faces: Array, sharpness: int, cuts: list[_Cut]) -> Array:
    """Those points that lie in a grain. Around its disc, a cut falls away from the plane as a cone."""
    points = points.compress(_gauge(points, faces, sharpness) <= 1, axis=0)
    normals = np.reshape([cut.normal for cut in cuts], (-1, 3))
    depths = np.array([cut.distance for cut in cuts], np.float32)[:, None] - _dots(normals, points)
    is_cut = depths < _GAP / 2
    for (normal, _, disc), depth, is_gone in zip(cuts, depths, is_cut, strict=True):
        if disc is not None:
            at = np.flatnonzero(is_gone)
            sideways = np.linalg.norm(points[at] + depth[at, None] * normal - disc, axis=1)
            is_gone[at] = depth[at] < (sideways - _DISC).clip(0) / 2
    return points.compress(~is_cut.any(axis=0), axis=0)


def _drawn(centre: Array, faces: Array, reaches: Array, cuts: list[_Cut], sharpness: int) -> Grain:
    """The voxels whose centres lie in a grain, and their moments."""
    low, high = (centre + 1.1 * sign * reaches[(sign * _NORMALS).argmax(axis=0)] for sign in (-1, 1))
    z, y, x = (np.arange(round(a), b + 1) - at for a, b, at in zip(low, high, centre, strict=True))
    # Each row of the box crosses the sharp polyhedron in one run, and only those voxels are tested.
    rows = np.stack(np.broadcast_arrays(z[:, None], y, x[0]), axis=-1).reshape(-1, 3)
    ends, is_upper = (1 - _dots(faces, rows)) / faces[:, 2:], faces[:, 2] > 0
    starts = np.ceil(ends[~is_upper].max(axis=0))
    counts = (np.floor(ends[is_upper].min(axis=0)) + 1 - starts).clip(0).astype(int)
    points = rows.astype(np.float32).repeat(counts, axis=0)
    points[:, 2] += np.repeat(starts + counts - counts.cumsum(), counts) + np.arange(len(points))
    voxels = np.rint(_inside(points, faces, sharpness, cuts).T.copy() + centre[:, None]).astype(int)
    corner = voxels.min(axis=1)
    solid = np.zeros(voxels.max(axis=1) + 1 - corner, bool)
    solid[tuple(voxels - corner[:, None])] = True
    variances, directions = np.linalg.eigh(np.cov(voxels, bias=True))
    moments = voxels.mean(axis=1), np.sqrt(20 * variances[::-1]), directions[:, -1]
    return Grain(corner.tolist(), np.packbits(solid, axis=2), solid.shape[2], voxels.shape[1], *moments)
