"""Writing an OME-Zarr image: the shape of its pyramid, a writer for each level, and the group around them."""

import math
from dataclasses import dataclass
from typing import Any

from volmorph.calibration import CHANNEL, TIME, Calibration
from volmorph.storage.base.fingerprint import PROVENANCE, digest
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, Staging, put, read, remove, remove_tree, sync_folder
from volmorph.storage.formats.zarr.ome_contents import holds_level, level_key
from volmorph.storage.formats.zarr.writer import Layout, ZarrWriter, put_metadata
from volmorph.units import exact
from volmorph.windows import Shape, ceil_div

ZARR_FORMATS = {"0.5": 3, "0.4": 2}
"""The zarr format of each version of OME-Zarr."""
_METHODS = {
    "mean": "The mean of each cell in the level before, without NaN; integers round half to even.",
    "mode": "The most frequent value of each cell in the level before; the largest wins a tie.",
}


@dataclass(frozen=True)
class Level:
    shape: Shape
    chunks: Shape
    shards: Shape | None
    halved: Shape
    """The axes along which it is half of the level before."""


@dataclass(frozen=True)
class Pyramid:
    """All that an image is besides its voxels. Its axes are in OME-Zarr's order."""

    levels: tuple[Level, ...]
    calibration: Calibration
    version: str
    is_mask: bool


def space_axes(calibration: Calibration) -> Shape:
    """Return the last three spatial axes, which are all that OME-Zarr allows. Any before have no type."""
    return calibration.spatial[-3:]


def plan_levels(first: Layout, calibration: Calibration, count: int) -> tuple[Level, ...]:
    """Up to `count` levels, or for 0 down to one with no more voxels in space than a chunk of the first."""
    space = space_axes(calibration)
    measured = [calibration.spacing[k] for k in space if calibration.units[k]]
    # A spacing without a unit cannot be compared with one that has a unit.
    spacing = {
        k: calibration.spacing[k] if calibration.units[k] or not measured else min(measured) for k in space
    }
    least = 1 if count else math.prod(min(first.chunks[k], first.shape[k]) for k in space)
    shape, levels = first.shape, [Level(first.shape, first.chunks, first.shards, ())]
    while len(levels) != count and math.prod(shape[k] for k in space) > least:
        finest = min(spacing[k] for k in space if shape[k] > 1)
        # Beyond the root of two, an axis is nearer to the finest if that alone is halved.
        halved = tuple(k for k in space if shape[k] > 1 and spacing[k] < math.sqrt(2) * finest)
        spacing |= {k: 2 * spacing[k] for k in halved}
        shape = tuple(ceil_div(n, 2) if k in halved else n for k, n in enumerate(shape))
        chunks = tuple(map(min, first.chunks, shape))
        shards = first.shards and tuple(
            ceil_div(min(s, n), c) * c for s, n, c in zip(first.shards, shape, chunks, strict=True)
        )
        levels.append(Level(shape, chunks, shards, halved))
    return tuple(levels)


class ImageWriter:
    """Writes an image into a folder from a `Publisher`, and goes on with what an earlier writer left there.

    The folder is no zarr group to anybody until `finish`.
    """

    def __init__(self, folder: Place, pyramid: Pyramid, dtype: Any, key: str | None) -> None:
        self.folder, self._pyramid, self._dtype, self._key = folder, pyramid, dtype, key
        home, prefix = (folder.chunks_in, folder.prefix) if isinstance(folder, Staging) else (folder, "")
        self.places: list[Place] = [home / f"{prefix}{k}" for k in range(len(pyramid.levels))]
        self.whole = next((k for k in range(len(self.places)) if not self.holds(k)), len(self.places))
        """How many levels earlier runs have left whole."""
        put(folder / UNFINISHED, b"", durable=True)
        remove(folder, ["zarr.json", ".zattrs", ".zgroup"])
        # These were made from a level that has been damaged since, perhaps while it was read.
        for place in reversed(self.places[self.whole + 1 :]):
            remove(place, [UNFINISHED, "zarr.json", ".zattrs"])
            remove_tree(place)

    def holds(self, number: int) -> bool:
        return holds_level(self.places[number], self._key, number)

    def start_level(self, number: int) -> ZarrWriter:
        level = self._pyramid.levels[number]
        return ZarrWriter(
            self.places[number],
            level.shape,
            self._dtype,
            level.chunks,
            level.shards,
            resume=True,
            zarr_format=ZARR_FORMATS[self._pyramid.version],
            names=self._pyramid.calibration.names,
            is_mask=self._pyramid.is_mask,
        )

    def finish_level(self, number: int, writer: ZarrWriter) -> None:
        writer.finish({"key": level_key(self._key, number)})

    def finish(self, name: str, method: str, provenance: dict[str, Any]) -> None:
        if read(self.folder / UNFINISHED) is None or not all(map(self.holds, range(len(self.places)))):
            raise OSError(f"part of {self.folder} was deleted or changed while it was written; run again")
        calibration, version = self._pyramid.calibration, self._pyramid.version
        image = {
            **({"version": version} if version == "0.4" else {}),
            "name": name,
            "axes": _axes(calibration),
            "datasets": _datasets(self._pyramid, [place.name for place in self.places]),
            "type": method,
            "metadata": {"description": _METHODS[method]},
        }
        ome: dict[str, Any] = {"multiscales": [image]}
        if calibration.is_labels and self._dtype.kind in "iu":  # the specification allows no other
            ome["image-label"] = {"version": version}
        own = {PROVENANCE: {**provenance, "multiscales": digest([image])}}
        if version == "0.4":
            put_metadata(self.folder, {"zarr_format": 2}, ome | own, True)
        else:
            group = {"zarr_format": 3, "node_type": "group"}
            put_metadata(self.folder, group, {"ome": {"version": version, **ome}, **own}, True)
        remove(self.folder, [UNFINISHED])
        sync_folder(self.folder)


def _axes(calibration: Calibration) -> list[dict[str, str]]:
    found, space = [], space_axes(calibration)
    for k, axis in enumerate(calibration.axes):
        kind = "space" if k in space else {TIME: "time", CHANNEL: "channel"}.get(axis.name)
        entry = {"name": axis.name, "type": kind, "unit": axis.unit}
        found.append({key: value for key, value in entry.items() if value})
    return found


def _datasets(pyramid: Pyramid, paths: list[str]) -> list[dict[str, Any]]:
    axes = pyramid.calibration.axes
    found, scale, origin = [], [exact(a.spacing) for a in axes], [exact(a.origin) for a in axes]
    for path, level in zip(paths, pyramid.levels, strict=True):
        for k in level.halved:
            origin[k] += scale[k] / 2  # a voxel's centre lies between those of the two that it stands for
            scale[k] *= 2
        transformations = [
            {"type": "scale", "scale": list(map(float, scale))},
            {"type": "translation", "translation": list(map(float, origin))},
        ]
        found.append({"path": path, "coordinateTransformations": transformations})
    return found
