"""What OME-Zarr's metadata says: which images there are, their levels and labels, and their scale."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.storage.base.opening import listing, numbered, parsing
from volmorph.storage.base.source import Choice
from volmorph.storage.files.places import Place, read
from volmorph.units import exact

if TYPE_CHECKING:
    import zarr

Metadata = dict[str, Any]

_KIND = "OME-Zarr metadata"
_DEEPEST = 3
"""How far below its image a level is looked for."""


def metadata_in(attributes: Metadata) -> Metadata:
    """Return the OME part of a group's attributes: under "ome" in version 0.5, and at the top in 0.4."""
    nested = attributes.get("ome")
    return nested if isinstance(nested, dict) else attributes


def images_in(place: Place, metadata: Metadata) -> tuple[str, list[str]] | None:
    """Return what kind of collection a group is and the paths of its images, or None if it is none."""
    with parsing(place, _KIND):
        if "plate" in metadata:
            wells = [_inside(well["path"]) for well in metadata["plate"]["wells"]]
            fields = [f"{well}/{name}" for well in wells for name in _fields(_metadata(place / well) or {})]
            return "an OME-Zarr plate", fields
        if "well" in metadata:
            return "an OME-Zarr well", _fields(metadata)
        if "bioformats2raw.layout" in metadata:
            numbers = itertools.takewhile(lambda name: _metadata(place / name), map(str, itertools.count()))
            listed = (_metadata(place / "OME") or {}).get("series") or numbers
            return "an OME-Zarr collection", list(map(_inside, listed))
    return None


def labels_in(place: Place) -> list[str]:
    with parsing(place / "labels", _KIND):
        return list(map(_inside, (_metadata(place / "labels") or {}).get("labels", ())))


def is_label_image(place: Place, metadata: Metadata) -> bool:
    return "image-label" in metadata or (
        place.parent.name == "labels" and "labels" in (_quietly(place.parent) or {})
    )


def level_in(place: Place, metadata: Metadata, choice: Choice) -> tuple[Metadata, str]:
    """Return the chosen entry of "multiscales", and the path of its chosen level."""
    with parsing(place, _KIND):
        images = [(each, level_paths(each)) for each in metadata["multiscales"]]
    if choice.series is None and len(images) > 1:
        raise ValueError(
            f"{place} holds {len(images)} images; choose one with series=0 to {len(images) - 1}, "
            f"or by its path: {listing([f'{place}/{path}' for _, paths in images for path in paths[:1]])}"
        )
    image, paths = numbered(images, choice.series or 0, "series", place)
    return image, numbered(paths, choice.level or 0, "level", place)


def level_paths(image: Metadata) -> list[str]:
    """Return the paths of the levels in an entry of "multiscales"."""
    return [_inside(dataset["path"]) for dataset in image["datasets"]]


def level_calibration(image: Metadata, path: str, ndim: int, is_labels: bool) -> Calibration:
    """Return a level's calibration: its own transformations, followed by those of the whole image."""
    # Before version 0.3 there were always five axes, and before 0.4 they had only names.
    axes = image.get("axes") or (list("tczyx") if ndim == 5 else None)
    axes = axes if isinstance(axes, list) and len(axes) == ndim else [{}] * ndim
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
    names, units = _names(axes), [axis.get("unit") for axis in axes]
    level = next(dataset for dataset in image["datasets"] if _inside(dataset["path"]) == path)
    scale, shift, is_scaled = [Fraction(1)] * ndim, [Fraction(0)] * ndim, False
    try:
        for step in (s for owner in (level, image) for s in owner.get("coordinateTransformations") or ()):
            if step["type"] == "scale":
                factors, is_scaled = list(map(exact, step["scale"])), True
                scale = [a * b for a, b in zip(scale, factors, strict=True)]
                shift = [a * b for a, b in zip(shift, factors, strict=True)]
            elif step["type"] == "translation":
                shift = [a + exact(b) for a, b in zip(shift, step["translation"], strict=True)]
        spacing, origin = [float(abs(step)) if is_scaled else None for step in scale], list(map(float, shift))
    except (KeyError, TypeError, ValueError, OverflowError):
        return Calibration.stated(names, is_labels=is_labels)
    return Calibration.stated(names, spacing, units, origin, is_labels)


def calibration_around(array: zarr.Array[Any], place: Place | None) -> Calibration | None:
    """Return an array's calibration from the image that it is a level of, if one is within reach."""
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        for group, path, metadata in groups_around(place) if place else _groups_in_store(array):
            for image in metadata.get("multiscales", ()):
                if path in level_paths(image):
                    is_labels = is_label_image(group, metadata) if group else "image-label" in metadata
                    return level_calibration(image, path, array.ndim, is_labels)
    return None


def groups_around(place: Place) -> Iterator[tuple[Place, str, Metadata]]:
    """Yield the groups that an array could be a level of, innermost first, with its path in each."""
    path = place.name
    for _ in range(_DEEPEST):
        if not isinstance(place, Path) and "/" not in place.text.partition("://")[2]:
            return  # above a bucket or a host there is nothing to ask
        place = place.parent
        if (metadata := _metadata(place)) is None:
            return
        yield place, path, metadata
        path = f"{place.name}/{path}"


def _groups_in_store(array: zarr.Array[Any]) -> Iterator[tuple[None, str, Metadata]]:
    """Yield what `groups_around` does, for a store that has no path or URL."""
    import zarr

    parts = array.path.split("/") if array.path else []
    for k in range(len(parts))[::-1][:_DEEPEST]:
        where = zarr.storage.StorePath(array.store, "/".join(parts[:k]))
        group = zarr.core.sync.sync(zarr.AsyncGroup.open(where, zarr_format=array.metadata.zarr_format))
        yield None, "/".join(parts[k:]), metadata_in(group.attrs)


def _metadata(group: Place) -> Metadata | None:
    """Return a group's OME metadata, or None if the folder is no group."""
    if (text := read(group / "zarr.json")) is not None:
        return metadata_in({**({**json.loads(text)}.get("attributes") or {})})
    text = read(group / ".zattrs")
    if text is None:
        return None if read(group / ".zgroup") is None else {}
    return metadata_in({**json.loads(text)})


def _quietly(group: Place) -> Metadata | None:
    """Return a group's metadata or None, ignoring errors: the user did not name it, and may lack access."""
    with contextlib.suppress(OSError, TypeError, ValueError):
        return _metadata(group)
    return None


def _fields(well: Metadata) -> list[str]:
    return [_inside(image["path"]) for image in well.get("well", {}).get("images", ())]


def _inside(path: Any) -> str:
    parts = [part for part in str(path).split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise ValueError(f"the path {path!r} does not lie inside it")
    return "/".join(parts)


def _names(axes: list[Metadata]) -> list[Any]:
    """Name the axes, taking time and channels from their type, whatever they are called."""
    names: list[Any] = []
    for axis in axes:
        name, kind = axis.get("name"), axis.get("type")
        if kind == "time":
            name = TIME
        elif kind == "channel":
            name = SAMPLE if name == SAMPLE or CHANNEL in names else CHANNEL
        elif kind == "space" and not Calibration.stated([name]).spatial:
            name = None
        names.append(name)
    return names
