"""Finding the array that was asked for in a zarr group or an OME-Zarr."""

import functools
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from volmorph.storage.base.opening import absent, allow, listing, numbered, only
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.files.places import Place, Url
from volmorph.storage.formats.datasets.packing import unpacked
from volmorph.storage.formats.zarr.nodes import (
    NoNodeError,
    is_zarr_folder,
    open_node,
    understanding,
    with_access,
)
from volmorph.storage.formats.zarr.ome_reader import (
    images_in,
    is_label_image,
    labels_in,
    level_calibration,
    level_in,
    metadata_in,
    unknown_version,
    with_omero,
)
from volmorph.storage.formats.zarr.reader import ZarrSource, is_zarr_array
from volmorph.storage.formats.zarr.zipped import in_zip


def open_zarr(place: Place, choice: Choice) -> Source:
    """Open the zarr array in a folder, in a zip file or at a URL, or the chosen one of a group."""
    if isinstance(place, Url):
        return _open(with_access(place), choice)
    return _open(*(in_zip(place, choice) or (place, choice)))


def _open(place: Place, choice: Choice) -> Source:
    node = None if is_bare_group(place) else open_node(place)
    if node is not None and is_zarr_array(node):
        allow(choice, place, "a zarr array")
        return _unpacked(ZarrSource(node, place), node, place)
    allow(choice, place, "a zarr group", "array", "series", "level", "labels")
    if choice.array is not None:
        return _open_member(place, choice.array, choice._replace(array=None))
    metadata = {} if node is None else metadata_in(node.attrs.asdict())
    if fault := unknown_version(metadata):
        raise ValueError(
            f"{place} {fault}; upgrade volmorph, or open one of its arrays by its own path, "
            "with axes= and spacing="
        )
    if metadata.get("multiscales"):
        return _open_image(place, metadata, choice)
    if (collection := images_in(place, metadata)) is None:
        if not (names := zarr_members(place)) and isinstance(place, Url) and place.protocol != "zip":
            raise ValueError(
                f"{place} is a zarr group that has no arrays in it, or whose server does not list them; "
                "name one with array=, or by its path"
            )
        return _open_member(place, only(names, place, "a zarr group"), choice)
    kind, names = collection
    if choice.series is None:
        return _open_member(place, only(names, place, kind, "series"), choice)
    return _open_member(place, numbered(names, choice.series, "series", place), choice._replace(series=None))


def is_bare_group(place: Place) -> bool:
    """Tell whether a folder is a group without metadata, as some writers leave it."""
    if isinstance(place, Url) or not place.is_dir():
        return False
    for folder in (place, *place.parents):
        if is_zarr_folder(folder):
            return False
        if folder.suffix.lower() == ".zarr":
            return any(any(place.glob(f"**/{name}")) for name in ("zarr.json", ".zarray"))
    return False


def zarr_members(place: Place) -> list[str]:
    """List the arrays of a group at any depth, counting an OME-Zarr image as one."""

    def walk(members: Iterable[tuple[str, Any]], prefix: str) -> Iterator[str]:
        for name, member in members:
            if is_zarr_array(member):
                yield from [prefix + name] if member.dtype.kind in "biufc" else []
            elif metadata_in(member.attrs.asdict()).get("multiscales"):
                yield prefix + name
            else:
                yield from walk(member.members(), f"{prefix}{name}/")

    def below(folder: Path) -> Iterator[tuple[str, Any]]:
        for parent, inside, _ in os.walk(folder):
            inside[:] = [name for name in inside if not name.startswith(".")]  # such as unfinished outputs
            if is_zarr_folder(path := Path(parent)):
                inside.clear()
                yield path.relative_to(folder).as_posix(), open_node(path)

    if isinstance(place, Path) and not is_zarr_folder(place):
        members = functools.partial(below, place)
    elif is_zarr_array(node := open_node(place)):
        return []
    else:
        members = node.members
    with understanding(place), warnings.catch_warnings(action="ignore"):  # of each stray file
        return sorted(walk(members(), ""))


def _open_member(place: Place, name: str, choice: Choice) -> Source:
    try:
        return _open(place / name, choice)
    except NoNodeError as error:
        if isinstance(place, Url) and not zarr_members(place):
            raise FileNotFoundError(str(error)) from None
        raise absent(name, zarr_members(place), place) from None


def _open_image(place: Place, metadata: dict[str, Any], choice: Choice) -> Source:
    if choice.labels is not None:
        names = labels_in(place)
        if choice.labels not in names:
            raise ValueError(f"{place} has no labels={choice.labels!r}; it has: {listing(names) or 'none'}")
        return _open_member(place, f"labels/{choice.labels}", choice._replace(labels=None))
    image, path = level_in(place, metadata, choice)
    try:
        array = open_node(place / path)
    except NoNodeError:
        array = None
    if not is_zarr_array(array):
        raise ValueError(f"{place} is incomplete: its metadata lists the array {path!r}, which is not there")
    is_labels = is_label_image(place, metadata)
    calibration = level_calibration(image, path, array.ndim, is_labels, place)
    calibration = with_omero(calibration, metadata, image, array.shape, place)
    return _unpacked(ZarrSource(array, place / path, calibration), array, place / path)


def _unpacked(source: Source, array: Any, name: Any) -> Source:
    """Apply the sign, the slope and the offset that the attributes of the CF conventions declare."""
    declared = dict(array.attrs.asdict())
    # In format 2, xarray keeps `_FillValue` as the array's fill value.
    if (
        "_ARRAY_DIMENSIONS" in array.attrs
        and array.metadata.zarr_format == 2
        and array.fill_value is not None
    ):
        declared.setdefault("_FillValue", array.fill_value)
    return unpacked(source, declared, name)
