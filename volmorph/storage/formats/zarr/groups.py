"""Finding the array that was asked for in a zarr group or an OME-Zarr."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from volmorph.storage.base.opening import absent, allow, listing, numbered, only
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.files.places import Place, Url, file_system, read
from volmorph.storage.files.retry import retrying
from volmorph.storage.formats.zarr.ome_reader import (
    images_in,
    is_label_image,
    labels_in,
    level_calibration,
    level_in,
    metadata_in,
)
from volmorph.storage.formats.zarr.reader import ZarrSource, format_at, is_zarr_array, is_zarr_folder


def open_zarr(place: Place, choice: Choice) -> Source:
    """Open the zarr array in a folder or at a URL, or the chosen one of a group."""
    node = None if is_bare_group(place) else _node(place)
    if node is not None and is_zarr_array(node):
        allow(choice, place, "a zarr array")
        return ZarrSource(node, place)
    allow(choice, place, "a zarr group", "array", "series", "level", "labels")
    if choice.array is not None:
        return _open_member(place, choice.array, choice._replace(array=None))
    metadata = {} if node is None else metadata_in(node.attrs.asdict())
    if metadata.get("multiscales"):
        return _open_image(place, metadata, choice)
    if (collection := images_in(place, metadata)) is None:
        return _open_member(place, only(zarr_members(place), place, "a zarr group"), choice)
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
                yield path.relative_to(folder).as_posix(), _node(path)

    if isinstance(place, Path) and not is_zarr_folder(place):
        members = below(place)
    elif is_zarr_array(node := _node(place)):
        return []
    else:
        members = node.members()
    with _understanding(place), warnings.catch_warnings(action="ignore"):  # of each stray file
        return sorted(walk(members, ""))


def _open_member(place: Place, name: str, choice: Choice) -> Source:
    try:
        return open_zarr(place / name, choice)
    except _NoNodeError:
        raise absent(name, zarr_members(place), place) from None


def _open_image(place: Place, metadata: dict[str, Any], choice: Choice) -> Source:
    if choice.labels is not None:
        names = labels_in(place)
        if choice.labels not in names:
            raise ValueError(f"{place} has no labels={choice.labels!r}; it has: {listing(names) or 'none'}")
        return _open_member(place, f"labels/{choice.labels}", choice._replace(labels=None))
    image, path = level_in(place, metadata, choice)
    try:
        array = _node(place / path)
    except _NoNodeError:
        array = None
    if not is_zarr_array(array):
        raise ValueError(f"{place} is incomplete: its metadata lists the array {path!r}, which is not there")
    is_labels = is_label_image(place, metadata)
    return ZarrSource(array, place / path, level_calibration(image, path, array.ndim, is_labels))


class _NoNodeError(FileNotFoundError):
    """Neither an array nor a group is there."""


def _node(place: Place) -> Any:
    import zarr

    location = place if isinstance(place, Path) else place.text
    if isinstance(place, Url):
        file_system(place.text)  # names a missing package
    elif not is_zarr_folder(place):
        raise _NoNodeError(f"there is no zarr array at {place}")
    with _understanding(place):
        return retrying(lambda: zarr.open(location, mode="r", zarr_format=format_at(location)))


@contextlib.contextmanager
def _understanding(place: Place) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if isinstance(place, Path):
            raise ValueError(f"{place} has damaged zarr metadata: {error}") from error
        raise _NoNodeError(f"there is no zarr array at {place}") from error
    except (OSError, ImportError):
        raise
    except Exception as error:  # zarr lets through whatever its parsers raise.
        if isinstance(place, Url):
            read(place / "zarr.json")  # names a fault of the connection or the credentials
        raise ValueError(f"{place} has damaged or unsupported zarr metadata: {error!r}") from error
