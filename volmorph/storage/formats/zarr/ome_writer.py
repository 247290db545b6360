"""Writing an OME-Zarr image: the shape of its pyramid, a writer for each level, and the group around them."""

import json
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from operator import le
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, TIME, Calibration
from volmorph.reshapes import Binning
from volmorph.storage.base.fingerprint import (
    PROVENANCE,
    attributes_of,
    digest,
    is_signed,
    levels_of,
    multiscales_of,
    provenance_of,
    signed,
)
from volmorph.storage.files.litter import remove_drafts
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, Staging, put, read, remove, remove_tree, sync_folder
from volmorph.storage.formats.zarr.ome_contents import holds_image, holds_level, level_key
from volmorph.storage.formats.zarr.ome_frame import Frame
from volmorph.storage.formats.zarr.ome_geometry import HOLDS
from volmorph.storage.formats.zarr.omero_writer import omero_of
from volmorph.storage.formats.zarr.writer import Layout, ZarrWriter, put_metadata
from volmorph.windows import Shape, ceil_div

ZARR_FORMATS = {"0.5": 3, "0.4": 2}
"""The zarr format of each version of OME-Zarr."""
_GROUP = {"zarr_format": 3, "node_type": "group"}
_ADDED = {"attributes", "consolidated_metadata"}
"""The other fields that a group's file may have."""
_LARGEST_CELL = 2**12
"""The most voxels in a cell whose mode is taken. Larger cells are slow, and need large windows."""
_METHODS = {
    "mean": "The mean of each cell in the level before, without NaN; integers round half to even.",
    "mode": "The most frequent value of each cell in the level before; the largest wins a tie.",
    "nearest": "The voxel of the level before that is nearest to the centre, or the mode of whole cells.",
}


@dataclass(frozen=True)
class Level:
    """The layout of one level of a pyramid, and how it is made."""

    shape: Shape
    chunks: Shape
    shards: Shape | None
    binning: Binning
    """How it is made from the level before. If its shape is rounded down, the short cells are left out."""
    steps: tuple[Fraction, ...] | None = None
    """The downsampling factors, if binning cannot make the level. It then takes the nearest voxels."""


@dataclass(frozen=True)
class Pyramid:
    """All that an image is besides its voxels. Its axes are in OME-Zarr's order."""

    levels: tuple[Level, ...]
    calibration: Calibration
    version: str
    is_mask: bool
    frame: Frame | None = None
    """For a label image, the frame of the image that it belongs to."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the axes, as the metadata spells them."""
        return tuple(axis["name"] for axis in self.frame.axes) if self.frame else self.calibration.names


def space_axes(calibration: Calibration) -> Shape:
    """Return the last three spatial axes, which are all that OME-Zarr allows. Any before have no type."""
    return calibration.spatial[-3:]


def plan_levels(first: Layout, calibration: Calibration, count: int) -> tuple[Level, ...]:
    """Plan up to `count` levels. With 0, stop at the first with no more voxels in space than a chunk."""
    space = space_axes(calibration)
    measured = [calibration.spacing[k] for k in space if calibration.units[k]]
    # A spacing without a unit cannot be compared with one that has a unit.
    spacing = {
        k: calibration.spacing[k] if calibration.units[k] or not measured else min(measured) for k in space
    }
    least = 1 if count else math.prod(min(first.chunks[k], first.shape[k]) for k in space)
    shape, levels = (
        first.shape,
        [Level(first.shape, first.chunks, first.shards, Binning((1,) * len(first.shape)))],
    )
    while len(levels) != count and math.prod(shape[k] for k in space) > least:
        finest = min(spacing[k] for k in space if shape[k] > 1)
        # Beyond the root of two, an axis is nearer to the finest if that alone is halved.
        halved = tuple(k for k in space if shape[k] > 1 and spacing[k] < math.sqrt(2) * finest)
        spacing |= {k: 2 * spacing[k] for k in halved}
        binning = Binning(tuple(1 + (k in halved) for k in range(len(shape))))
        shape = binning.shape(shape)
        levels.append(_coarser(first, shape, binning))
    return tuple(levels)


def levels_in_frame(first: Layout, frame: Frame) -> tuple[Level, ...]:
    """Return the levels of another image, for labels that have its lengths or else 1."""
    is_shared = [n == full for n, full in zip(first.shape, frame.shapes[0], strict=True)]
    same = Binning((1,) * len(first.shape))
    levels = [Level(first.shape, first.chunks, first.shards, same)]
    for number, full in list(enumerate(frame.shapes))[1:]:
        shape = tuple(n if shared else 1 for n, shared in zip(full, is_shared, strict=True))
        steps = tuple(
            s if n > 1 else Fraction(1) for s, n in zip(frame.steps(number), levels[-1].shape, strict=True)
        )
        binning = Binning(tuple(map(math.ceil, steps)))
        cells = binning.shape(levels[-1].shape)
        if binning.factors == steps and math.prod(steps) <= _LARGEST_CELL and all(map(le, shape, cells)):
            levels.append(_coarser(first, shape, binning))
        else:
            levels.append(replace(_coarser(first, shape, same), steps=steps))
    return tuple(levels)


def _coarser(first: Layout, shape: Shape, binning: Binning) -> Level:
    chunks = tuple(max(min(c, n), 1) for c, n in zip(first.chunks, shape, strict=True))
    shards = first.shards and tuple(
        ceil_div(min(s, max(n, 1)), c) * c for s, n, c in zip(first.shards, shape, chunks, strict=True)
    )
    return Level(shape, chunks, shards, binning)


def level_places(folder: Place, pyramid: Pyramid) -> list[Place]:
    """Return where the levels of an image lie that is written into a folder from a `Publisher`."""
    home, prefix = (folder.chunks_in, folder.prefix) if isinstance(folder, Staging) else (folder, "")
    return [home / f"{prefix}{k}" for k in range(len(pyramid.levels))]


class ImageWriter:
    """Writes an image into a folder from a `Publisher`, and goes on with what an earlier writer left there.

    The folder is no zarr group to anybody until `finish`.
    """

    def __init__(self, folder: Place, pyramid: Pyramid, dtype: np.dtype[Any], key: str | None) -> None:
        self.folder, self._pyramid, self._dtype, self._key = folder, pyramid, dtype, key
        self.places = level_places(folder, pyramid)
        self._sealed_at: dict[int, int] = {}
        whole = next((k for k in range(len(self.places)) if not self.holds(k)), len(self.places))
        put(folder / UNFINISHED, b"", durable=True)
        remove(folder, ["zarr.json", ".zattrs", ".zgroup"])
        if isinstance(folder, Path):
            # A kill just after publishing leaves the old image here, which may have had other levels.
            for stray in set(folder.iterdir()).difference(self.places, [folder / UNFINISHED]):
                remove_tree(stray) if stray.is_dir() else stray.unlink()
        # If these are finished, a level before them has been damaged since, perhaps while it was read.
        for place in reversed(self.places[whole + 1 :]):
            if read(place / UNFINISHED) is None:
                remove(place, ["zarr.json", ".zattrs"])
                remove_tree(place)

    def holds(self, number: int, method: str | None = None) -> bool:
        """Tell whether a level is whole, and was made by the `method` if one is given."""
        place = self.places[number]
        return holds_level(place, self._key, number) and method in (None, provenance_of(place).get("method"))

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
            names=self._pyramid.names,
            is_mask=self._pyramid.is_mask,
        )

    def finish_level(self, number: int, writer: ZarrWriter, method: str | None, passes: int = 0) -> None:
        """Seal a level. `passes` is the number of passes that the run has made so far."""
        self._sealed_at[number] = passes
        writer.finish({"key": level_key(self._key, number), **({"method": method} if method else {})})

    def finish(self, name: str, method: str, provenance: dict[str, Any], passes: int | None = None) -> None:
        """Check the levels and write the group. Those sealed since the last pass are not listed again."""
        older = [k for k in range(len(self.places)) if self._sealed_at.get(k, -1) != passes]
        if read(self.folder / UNFINISHED) is None or not all(map(self.holds, older)):
            raise OSError(f"part of {self.folder} was deleted or changed while it was written; run again")
        paths, version = [place.name for place in self.places], self._pyramid.version
        ome = _ome(self._pyramid, self._dtype, name, method, paths)
        ome |= omero_of(self._pyramid.calibration, version, self.places[-1])
        own = {PROVENANCE: {**provenance, "multiscales": digest(ome["multiscales"])}}
        remove_drafts(self.folder)
        if version == "0.4":
            put_metadata(self.folder, {"zarr_format": 2}, signed(ome | own), True)
        else:
            put_metadata(self.folder, _GROUP, signed({"ome": ome, **own}), True)
        remove(self.folder, [UNFINISHED])
        sync_folder(self.folder)


def is_sealed_image(folder: Place, key: str | None) -> bool:
    """Tell whether a writer has finished this key's image, and the group's files are as it wrote them."""
    return read(folder / UNFINISHED) is None and holds_image(folder, key) and is_sound_group(folder)


def is_sound_group(folder: Place) -> bool:
    """Tell whether the metadata of an image is as it was written, but for attributes that others added."""
    attributes = attributes_of(folder)
    name, group = ("zarr.json", _GROUP) if "ome" in attributes else (".zgroup", {"zarr_format": 2})
    try:
        found = json.loads(read(folder / name) or b"")
    except ValueError:
        return False
    own = {key: found[key] for key in found.keys() - _ADDED} if isinstance(found, dict) else None
    return own == group and is_signed(attributes)


def describes(folder: Place, pyramid: Pyramid, dtype: np.dtype[Any], method: str) -> bool:
    """Tell whether an image's metadata is this pyramid's, whatever it and its levels are named."""
    found, name = attributes_of(folder), multiscales_of(folder)[0].get("name")
    # The releases whose outputs are compared did not note that values are grey.
    unnoted = replace(pyramid, calibration=replace(pyramid.calibration, is_grey=False))
    expected = _ome(unnoted, dtype, name, method, levels_of(folder))
    return all(found.get("ome", found).get(key) == expected.get(key) for key in ("image-label", *expected))


def _ome(pyramid: Pyramid, dtype: np.dtype[Any], name: str, method: str, paths: list[str]) -> dict[str, Any]:
    version = {"version": pyramid.version}
    inner, outer = (version, {}) if pyramid.version == "0.4" else ({}, version)
    label: dict[str, Any]
    if pyramid.frame is None:
        levels, label = {"axes": _axes(pyramid.calibration), "datasets": _datasets(pyramid, paths)}, version
    else:
        levels, label = pyramid.frame.multiscale(paths), {**inner, "source": {"image": "../../"}}
        method = "nearest" if any(level.steps for level in pyramid.levels) else method
    notes = {"description": _METHODS[method]} | ({HOLDS: "grey"} if pyramid.calibration.is_grey else {})
    image = {**inner, "name": name, **levels, "type": method, "metadata": notes}
    # The specification allows only integers. If their kind is not known, dtype and voxels must both tell it.
    is_labels = dtype.kind in "iu" and method != "mean" and pyramid.calibration.may_hold_ids(dtype)
    return {**outer, "multiscales": [image], **({"image-label": label} if is_labels else {})}


def _axes(calibration: Calibration) -> list[dict[str, str]]:
    found, space = [], space_axes(calibration)
    for k, axis in enumerate(calibration.axes):
        kind = "space" if k in space else {TIME: "time", CHANNEL: "channel"}.get(axis.name)
        entry = {"name": axis.name, "type": kind, "unit": axis.unit}
        found.append({key: value for key, value in entry.items() if value})
    return found


def _datasets(pyramid: Pyramid, paths: list[str]) -> list[dict[str, Any]]:
    found, binning = [], pyramid.levels[0].binning
    for path, level in zip(paths, pyramid.levels, strict=True):
        binning = binning.then(level.binning)  # from the first level, so that nothing is rounded twice
        calibration = binning.calibration(pyramid.calibration)
        transformations = [
            {"type": "scale", "scale": list(calibration.spacing)},
            {"type": "translation", "translation": list(calibration.origin)},
        ]
        found.append({"path": path, "coordinateTransformations": transformations})
    return found
