"""A film of nuclei in which spots appear, as a confocal microscope would save it to OME-Zarr.

The channel "DAPI" shows the nuclei, and fades with time. Some touch, two are cut by the side of the field,
and bright debris lies between them. The channel "foci" shows spots, both inside the nuclei and outside.
"""

import math
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray

Array = NDArray[Any]

SHAPE = (18, 128, 128)
SPACING = np.array([0.8, 0.4, 0.4])
"""Along z, y and x, in micrometres, as are all lengths here."""
MINUTES = 10
"""From one time point to the next."""
CENTROID = ["centroid_z_um", "centroid_y_um", "centroid_x_um"]

# The centre and the half axes of each whole nucleus, and its spots at each time. Three pairs touch.
_NUCLEI = (
    ((6.5, 8.5, 9.0), (3.4, 4.2, 4.0), (0, 2, 5)),
    ((7.0, 9.5, 16.4), (3.3, 3.9, 3.9), (1, 3, 4)),
    ((7.2, 9.0, 31.0), (3.6, 4.4, 5.0), (0, 0, 0)),
    ((6.4, 22.5, 12.0), (3.2, 4.6, 3.8), (2, 4, 6)),
    ((6.8, 22.0, 27.0), (3.5, 4.0, 4.2), (0, 1, 3)),
    ((7.4, 29.4, 28.5), (3.4, 4.1, 4.0), (1, 1, 2)),
    ((6.6, 21.0, 41.0), (3.7, 4.8, 4.3), (0, 3, 7)),
    ((7.0, 39.0, 14.0), (3.3, 4.0, 4.0), (0, 2, 3)),
    ((6.6, 42.5, 20.6), (3.4, 4.0, 4.0), (1, 0, 4)),
    ((7.1, 41.0, 38.5), (3.5, 4.3, 4.7), (2, 5, 6)),
)
_CUT = (((7.0, 6.0, 48.5), (3.5, 4.2, 4.2), (1, 2, 2)), ((6.8, 33.0, 0.5), (3.4, 4.0, 4.0), (1, 1, 3)))
_DEBRIS = ((5.0, 16.0, 22.5), (9.0, 32.0, 43.0), (6.0, 32.0, 19.0))
_DRIFT = np.array([0.0, 0.5, 0.7])
_OUTSIDE = 12
"""How many spots lie between the nuclei at each time."""
_APART = 2.2
"""The least distance between two spots."""
_BLUR = np.array([0.6, 0.3, 0.3])
"""The standard deviations of the microscope's point spread function."""
_CHANNELS = (("DAPI", "3C78FF", 1000), ("foci", "FFD200", 700))


class Known(NamedTuple):
    nuclei: pd.DataFrame
    """A row for each time and whole nucleus, with its centroid, its volume and the number of its spots."""
    spots: pd.DataFrame
    """A row for each spot, inside a nucleus or not."""


def make(folder: str | os.PathLike[str], seed: int = 0) -> Known:
    """Write cells.ome.zarr into the folder, and return what was put in it."""
    random, frames, nuclei, spots = np.random.default_rng(seed), [], [], []
    grid = np.moveaxis(np.indices(SHAPE), 0, -1) * SPACING
    for time in range(3):
        bodies = [(centre + time * _DRIFT, np.array(axes), n[time]) for centre, axes, n in _NUCLEI + _CUT]
        stain, places = np.zeros(SHAPE), _spots(bodies, random)
        for centre, axes, _ in bodies:
            stain[_radius(grid, centre, axes) <= 1] = random.uniform(0.9, 1.1)
        is_nucleus = stain > 0
        for centre in _DEBRIS:
            stain[_radius(grid, centre, 1.3) <= 1] = 1.3
        foci = sum(random.uniform(400, 700) * _glow(place) for place in places)
        photons = [_blurred(20 + 700 * 0.7**time * stain), _blurred(30.0 + 60 * is_nucleus) + foci]
        frames.append(100 + random.poisson(photons))  # the camera adds an offset
        for number, (centre, axes, count) in enumerate(bodies[: len(_NUCLEI)]):
            nuclei.append((time, number, *centre, 4 / 3 * math.pi * axes.prod(), count))
        spots += [(time, *place) for place in places]
    _write(Path(folder) / "cells.ome.zarr", np.array(frames, np.uint16))
    return Known(
        pd.DataFrame(nuclei, columns=["index_t", "nucleus", *CENTROID, "volume_um3", "spots"]),
        pd.DataFrame(spots, columns=["index_t", "position_z_um", "position_y_um", "position_x_um"]),
    )


def _radius(points: Array, centre: Any, axes: Any) -> Array:
    """It is 1 on the surface of the ellipsoid."""
    return np.asarray(np.linalg.norm((points - centre) / axes, axis=-1))


def _spots(bodies: list[tuple[Array, Array, int]], random: np.random.Generator) -> Array:
    """No spot lies on a nucleus's surface, where it would be a matter of taste whose it is."""
    low, high = np.full(3, 2.0), np.multiply(SHAPE, SPACING) - 2.5
    places = np.empty((0, 3))
    for owner, count in [*enumerate(count for *_, count in bodies), (None, _OUTSIDE)]:
        box = (low, high) if owner is None else bodies[owner][0] + np.outer([-1, 1], bodies[owner][1])
        candidates = random.uniform(np.maximum(box[0], low), np.minimum(box[1], high), (3000, 3))
        radii = np.array([_radius(candidates, centre, axes) for centre, axes, _ in bodies])
        candidates = candidates[radii.min(axis=0) > 1.3 if owner is None else radii[owner] < 0.72]
        for _ in range(count):
            gaps = np.linalg.norm(candidates[:, None] - places, axis=-1).min(axis=1, initial=np.inf)
            places = np.vstack([places, candidates[gaps > _APART][0]])
    return places


def _glow(place: Array) -> Array:
    """The image of a point."""
    z, y, x = (
        np.exp(-(((index * step - at) / sigma) ** 2) / 2)
        for index, step, at, sigma in zip(np.indices(SHAPE, sparse=True), SPACING, place, _BLUR, strict=True)
    )
    return np.asarray(z * y * x)


def _blurred(volume: Array) -> Array:
    for axis, sigma in enumerate(_BLUR / SPACING):
        at = np.arange(volume.shape[axis])
        weights = np.exp(-(((at[:, None] - at) / sigma) ** 2) / 2) * (abs(at[:, None] - at) <= 4 * sigma)
        volume = np.moveaxis(
            np.tensordot(weights / weights.sum(1, keepdims=True), volume, (1, axis)), 0, axis
        )
    return volume


def _write(path: Path, voxels: Array) -> None:
    """The image has a second level with half the rows and columns, and a chunk for each time and channel."""
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group, datasets = zarr.create_group(path, overwrite=True), []
    for level, step in enumerate((1, 2)):
        data = voxels[..., ::step, ::step]
        group.create_array(str(level), data=data, chunks=(1, 1, *data.shape[2:]), dimension_names=[*"tczyx"])
        scale = {"type": "scale", "scale": [MINUTES, 1, *(SPACING * (1, step, step)).tolist()]}
        datasets.append({"path": str(level), "coordinateTransformations": [scale]})
    channels = [
        {"label": name, "color": color, "window": {"min": 0, "max": 65535, "start": 100, "end": end}}
        for name, color, end in _CHANNELS
    ]
    image = {"name": "cells", "axes": axes, "datasets": datasets}
    group.attrs["ome"] = {"version": "0.5", "multiscales": [image], "omero": {"channels": channels}}


if __name__ == "__main__":
    make(target := sys.argv[1] if sys.argv[1:] else ".")
    print(f"wrote {Path(target) / 'cells.ome.zarr'}, with {len(_NUCLEI)} whole nuclei at each of 3 times")
