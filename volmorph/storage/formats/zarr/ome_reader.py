"""What OME-Zarr's metadata says: which images there are, their levels and labels, and their scale."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from volmorph.calibration import Calibration
from volmorph.storage.base.opening import listing, numbered, parsing
from volmorph.storage.base.source import Choice
from volmorph.storage.files.places import Place, read
from volmorph.storage.files.retry import refusal
from volmorph.storage.formats.zarr.ome_geometry import Metadata, geometry, mappings
from volmorph.storage.formats.zarr.omero import omero_channels
from volmorph.warning import warn
from volmorph.windows import Shape

if TYPE_CHECKING:
    import zarr

_KIND = "OME-Zarr metadata"
_DEEPEST = 3
"""How far below its image a level is looked for."""


def metadata_in(attributes: Metadata) -> Metadata:
    """Return the OME part of a group's attributes: under "ome" since version 0.5, and at the top before."""
    nested = attributes.get("ome")
    if isinstance(nested, dict):
        # Some writers of 0.5 leave the channels where 0.4 had them.
        return {key: attributes[key] for key in attributes.keys() & {"omero"}} | nested
    # OME keeps no version at the top, so one that lies there is the owner's.
    return {key: value for key, value in attributes.items() if key != "version"}


def unknown_version(metadata: Metadata) -> str | None:
    """Return what to say of a group whose OME-Zarr version is not one that is read, and else None."""
    stated = [image.get("version") for image in mappings(metadata.get("multiscales"))]
    for version in (metadata.get("version"), *stated):
        if version is not None and not re.match(r"0\.[1-6](?![0-9])", str(version)):
            return f"is OME-Zarr version {version!r}, and volmorph reads 0.1 to 0.6"
    return None


def images_in(place: Place, metadata: Metadata) -> tuple[str, list[str]] | None:
    """Return what kind of collection a group is and the paths of its images, or None if it is none."""
    with parsing(place, _KIND):
        if "plate" in metadata:
            wells = [_inside(well["path"]) for well in metadata["plate"]["wells"]]
            fields = [
                f"{well}/{name}"
                for well in wells
                for name in _fields(_metadata(place / well, is_listed=True) or {})
            ]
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


def level_calibration(
    image: Metadata, path: str, ndim: int, is_labels: bool, name: object = "the image"
) -> Calibration:
    """Return a level's calibration, with a warning of any transformation that it cannot hold."""
    level = next(dataset for dataset in image["datasets"] if _inside(dataset["path"]) == path)
    calibration, left_out = geometry(image, level, ndim, is_labels)
    if left_out:
        warn(
            f"{name} has coordinate transformations that volmorph does not apply, so its spacing and origin "
            f"leave them out: {listing(left_out)}"
        )
    return calibration


def with_omero(
    calibration: Calibration, metadata: Metadata, image: Metadata, shape: Shape, name: object
) -> Calibration:
    """Return a level's calibration with the records of its channels."""
    count = calibration.channel_count(shape)
    if calibration.is_labels and count == 1:  # its writer may have copied the metadata of the image
        return calibration
    return calibration.with_channels(omero_channels(metadata, image, count, name))


def calibration_around(array: zarr.Array[Any], place: Place | None) -> Calibration | None:
    """Return an array's calibration from the image that it is a level of, if one is within reach."""
    for group, path, metadata, image in _images_around(array, place):
        if fault := unknown_version(metadata):
            warn(f"{group or 'the image'} {fault}, so its axes and spacing are not read")
            return None
        is_labels = is_label_image(group, metadata) if group else "image-label" in metadata
        calibration = level_calibration(image, path, array.ndim, is_labels, group or "the image")
        return with_omero(calibration, metadata, image, array.shape, group or "the image")
    return None


def _images_around(
    array: zarr.Array[Any], place: Place | None
) -> Iterator[tuple[Place | None, str, Metadata, Metadata]]:
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        for group, path, metadata in groups_around(place) if place else _groups_in_store(array):
            for image in metadata.get("multiscales", ()):
                if path in level_paths(image):
                    yield group, path, metadata, image


def groups_around(place: Place) -> Iterator[tuple[Place, str, Metadata]]:
    """Yield the groups that an array could be a level of, innermost first, with its path in each."""
    path = place.name
    for _ in range(_DEEPEST):
        if not isinstance(place, Path) and place.is_top:
            return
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


def _metadata(group: Place, is_listed: bool = False) -> Metadata | None:
    """Return a group's OME metadata, or None if the folder is no group.

    Some servers refuse what is absent, so a refusal is an error only for a group that `is_listed` elsewhere.
    """
    refused = None
    for name in ("zarr.json", ".zattrs", ".zgroup"):
        try:
            text = read(group / name)
        except OSError as error:
            if refusal(error) is None:
                raise
            text, refused = None, error
        if text is not None:
            found = {**json.loads(text)}
            return metadata_in({**(found.get("attributes") or {})} if name == "zarr.json" else found)
    if refused and is_listed:
        raise PermissionError(str(refused)) from refused
    return None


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
