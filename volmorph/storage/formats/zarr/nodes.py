"""Opening the zarr array or group that lies in a folder, at a URL or in a zip file."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from volmorph.storage.base.inventory import Inventory
from volmorph.storage.files.places import Place, Url, read
from volmorph.storage.files.retry import is_denial, refusal, retrying

METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")


class NoNodeError(FileNotFoundError):
    """Neither an array nor a group is there."""


def is_zarr_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in METADATA_NAMES)


def format_at(folder: Path) -> Literal[2, 3]:
    """Return a folder's zarr format. Naming it spares a warning where both formats' metadata lie."""
    return 3 if (folder / "zarr.json").exists() else 2


def metadata_at(place: Place) -> tuple[str, bytes] | None:
    """Return the name and the content of a node's metadata, or None if there is no node.

    Some servers refuse a file that is absent, so a refusal is an error only if no other name is found.
    """
    refused = None
    for name in METADATA_NAMES:
        try:
            if (data := read(place / name)) is not None:
                return name, data
        except OSError as error:
            if refusal(error) is None:
                raise
            refused = refused or error
    if refused:
        raise refused
    return None


def with_access(url: Url) -> Url:
    """Return the URL, to be read without keys if it is public and the keys are missing or refused."""
    if url.is_anonymous or url.service is None:
        return url
    try:
        metadata_at(url)
    except OSError as error:
        if not is_denial(error):
            raise
        with contextlib.suppress(OSError):
            metadata_at(public := replace(url, is_anonymous=True))
            return public
        raise OSError(
            f"{error}. Anonymous access failed too, so check the path, and the credentials of each process"
        ) from error
    return url


def open_node(place: Place, inventory: Inventory | None = None) -> Any:
    """Return zarr-python's array or group. At a URL, a chunk of the inventory that is absent is an error."""
    import zarr

    from volmorph.storage.formats.zarr.store import PlaceStore

    if isinstance(place, Url):
        place.system()  # names a missing package
    elif not is_zarr_folder(place):
        raise NoNodeError(f"there is no zarr array at {place}")
    if (metadata := metadata_at(place)) is None:
        raise NoNodeError(f"there is no zarr array at {place}")
    zarr_format: Any = 3 if metadata[0] == "zarr.json" else 2

    def opened() -> Any:
        if isinstance(place, Path):
            return zarr.open(place, mode="r", zarr_format=zarr_format)
        store = PlaceStore(place, metadata, inventory)
        node = zarr.open(store, mode="r", zarr_format=zarr_format)
        if store.doubts:
            store.require_in_reach()
        return node

    with understanding(place, metadata[1]):
        return retrying(opened)


@contextlib.contextmanager
def understanding(place: Place, metadata: bytes = b"") -> Iterator[None]:
    """Turn what zarr's parsers raise into an error that tells damage from what volmorph does not read."""
    try:
        yield
    except Exception as error:  # zarr lets through whatever its parsers raise.
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise
        if unread := _not_read(metadata):
            raise ValueError(
                f"{place} uses {unread}, which volmorph does not read; install a package that adds it to "
                "zarr-python, or save the array again with the program that wrote it, as plain numbers in "
                "even chunks with zstd, blosc or gzip"
            ) from error
        if isinstance(error, ImportError):
            raise
        raise ValueError(f"{place} has damaged or unsupported zarr metadata: {error!r}") from error


def _not_read(text: bytes) -> str | None:
    """Name the part of sound metadata that zarr-python does not know, if there is one."""
    import numcodecs
    import zarr
    from zarr.dtype import data_type_registry

    def name_of(entry: Any) -> str:
        return entry if isinstance(entry, str) else str(entry["name"])

    def codecs_in(entries: Any) -> Iterator[str]:
        for entry in entries:
            yield name_of(entry)
            if name_of(entry) == "sharding_indexed":
                yield from codecs_in(entry["configuration"]["codecs"])

    def is_known(find: Any, *arguments: Any, **options: Any) -> bool:
        try:
            find(*arguments, **options)
        except (KeyError, ValueError, ImportError):
            return False
        return True

    try:
        metadata = json.loads(text)
        if metadata["zarr_format"] == 2:
            codecs = filter(None, [*(metadata.get("filters") or ()), metadata["compressor"]])
            return next(
                (f"the codec {c['id']!r}" for c in codecs if not is_known(numcodecs.get_codec, c)), None
            )
        if metadata["zarr_format"] != 3:
            return f"zarr format {metadata['zarr_format']!r}"
        for name in codecs_in(metadata["codecs"]):
            if not is_known(zarr.registry.get_codec_class, name):
                return f"the codec {name!r}"
        if not is_known(data_type_registry.match_json, metadata["data_type"], zarr_format=3):
            return f"the data type {name_of(metadata['data_type'])!r}"
        if (grid := name_of(metadata["chunk_grid"])) != "regular":
            return f"the chunk grid {grid!r}"
        return next(
            (f"the storage transformer {name_of(t)!r}" for t in metadata["storage_transformers"]), None
        )
    except (ValueError, KeyError, TypeError):
        return None
