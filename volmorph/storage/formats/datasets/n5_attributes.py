"""What N5's attributes say of a dataset's axes. Each program that writes N5 has its own convention."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.storage.base.opening import coarsened, parsing
from volmorph.storage.files.places import read
from volmorph.warning import warn

ATTRIBUTES = "attributes.json"

Attributes = dict[str, Any]

_RESOLUTIONS = ("transform", "pixelResolution", "resolution", "pixelWidth")


def attributes_of(folder: Path) -> Attributes:
    with parsing(folder / ATTRIBUTES, "N5 metadata"):
        text = read(folder / ATTRIBUTES)
        return {} if text is None else {**json.loads(text)}


def calibration_of(folder: Path, own: Attributes) -> Calibration:
    """Return a dataset's calibration, from its own attributes or else from those of the groups around it."""
    ndim = len(own["dimensions"])
    level = int(match[1]) if (match := re.fullmatch("s([0-9]{1,3})", folder.name)) else None
    # N5 Viewer keeps defaults above the channels, and BigDataViewer its factors above the times.
    groups = _groups_around(folder, own, 1 if level is None else 2)
    if groups and "transform" not in own and (transform := _listed_transform(groups[0], folder.name)):
        own = {**own, "transform": transform}
    finest = _quietly(folder.with_name("s0")) if level else {}
    holders = [own, *groups, {key: finest[key] for key in (*_RESOLUTIONS, "units", "unit") if key in finest}]
    facts = {key: value for holder in holders[::-1] for key, value in holder.items()}
    if not _is_identity(facts.get("affineTransform")):
        warn(f"{folder} has an affineTransform, which volmorph does not apply; voxels keep their stored grid")
    holder = next((each for each in holders if any(each.get(key) for key in _RESOLUTIONS)), {})
    key = next((key for key in _RESOLUTIONS if holder.get(key)), None)
    base = _stated(key, facts, ndim)
    factors = own.get("downsamplingFactors")
    # N5 Viewer repeats the finest level's `pixelResolution` in the others. Any other value is the level's.
    if holder is own and not (key == "pixelResolution" and (factors or own[key] == finest.get(key))):
        return base
    if not factors and level is not None:
        factors = _listed_factors(groups, level)
    if not factors and level and key:
        sizes = zip(_column(finest.get("dimensions"), ndim, 1), own["dimensions"], strict=True)
        factors = [max(round(full / n), 1) if isinstance(full, int) and n else 1 for full, n in sizes]
        warn(
            f"{folder} is a level without downsamplingFactors, so {factors} is assumed from its size; "
            "open it with spacing= if that is wrong"
        )
    return coarsened(base, Calibration.stated(base.names, _column(factors, ndim)).spacing)


def _stated(key: str | None, facts: Attributes, ndim: int) -> Calibration:
    """Read COSEM's `transform`, N5 Viewer's `pixelResolution`, Neuroglancer's `resolution`, or ImageJ's."""
    if key == "transform" and isinstance(transform := facts[key], dict):
        order = -1 if transform.get("ordering") == "F" else 1
        names, spacing, units, origin = (
            _column(transform.get(part), ndim, order) for part in ("axes", "scale", "units", "translate")
        )
        return Calibration.stated(names, spacing, units, origin)
    if key == "pixelWidth":
        return _imagej(facts, ndim)
    resolution, unit = facts.get("resolution"), facts.get("units", facts.get("unit"))
    if key != "resolution" and (viewer := facts.get("pixelResolution")):
        resolution, unit = (
            (viewer.get("dimensions"), viewer.get("unit")) if isinstance(viewer, dict) else (viewer, unit)
        )
    names, spacing, units, origin = (
        _column(value, ndim) for value in (facts.get("axes"), resolution, unit, facts.get("offset"))
    )
    return Calibration.stated(names, spacing, units, origin)


def _imagej(facts: Attributes, ndim: int) -> Calibration:
    """ImageJ leaves out the axes of length 1, and gives the index of the voxel that lies at 0."""
    counts = {"t": "numFrames", "z": "numSlices", "c": "numChannels"}
    names = [*(name for name, key in counts.items() if facts.get(key, 1) != 1), "y", "x"]
    if len(names) != ndim:
        names = list(Calibration.plain(ndim).names)
    keys = {"t": "frameInterval", "z": "pixelDepth", "y": "pixelHeight", "x": "pixelWidth"}
    spacing = [facts.get(keys.get(name, "")) for name in names]
    origin = [
        0 - index * step if isinstance(index, int | float) and isinstance(step, int | float) else None
        for index, step in zip((facts.get(f"{name}Origin") for name in names), spacing, strict=True)
    ]
    return Calibration.stated(names, spacing, [facts.get("pixelUnit")] * ndim, origin)


def _listed_transform(group: Attributes, name: str) -> Attributes | None:
    """Return a dataset's entry of its group's `multiscales`, COSEM's or OME's, in the form of COSEM's."""
    with contextlib.suppress(KeyError, TypeError, IndexError):
        for image in group["multiscales"]:
            for level in (each for each in image["datasets"] if each["path"] == name):
                if "transform" in level:
                    return {**level["transform"]}
                steps = {step["type"]: step[step["type"]] for step in level["coordinateTransformations"]}
                names = [axis["name"] for axis in image["axes"]]
                return {
                    "ordering": "F" if names[0] == "x" else "C",  # Writers differ in this.
                    "axes": names,
                    "units": [axis.get("unit") for axis in image["axes"]],
                    "scale": steps["scale"],
                    "translate": steps.get("translation"),
                }
    return None


def _listed_factors(groups: list[Attributes], level: int) -> list[Any] | None:
    for table in (group.get(key) for group in groups for key in ("downsamplingFactors", "scales")):
        if isinstance(table, list) and level < len(table) and isinstance(row := table[level], list):
            return row
    return None


def _groups_around(folder: Path, attributes: Attributes, most: int) -> list[Attributes]:
    """Return the attributes of the groups above a dataset, innermost first, up to its container's root."""
    groups: list[Attributes] = []
    while len(groups) < most and "n5" not in attributes and folder.suffix.lower() != ".n5":
        folder = folder.parent
        groups.append(attributes := _quietly(folder))
    return groups


def _quietly(folder: Path) -> Attributes:
    """Return the attributes of a folder that the user did not name, or warn that they cannot be read."""
    try:
        return attributes_of(folder)
    except (OSError, ValueError) as error:
        warn(f"{error}; any spacing that it gives is lost")
        return {}


def _column(value: Any, ndim: int, order: int = -1) -> list[Any]:
    """Return one entry for each axis, slowest first. N5 lists the fastest first."""
    if isinstance(value, list) and len(value) == ndim:
        return value[::order]
    return [value if isinstance(value, str) else None] * ndim


def _is_identity(matrix: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return matrix is None or np.array_equal(np.reshape(matrix, (-1, 4))[:3], np.eye(3, 4))
    return False
