"""Telling whether a stored OME-Zarr image, and each of its levels, is the result of a key."""

from volmorph.storage.base.fingerprint import digest, holds, levels_of, multiscales_of, provenance_of
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, chunks_home, read


def level_key(key: str | None, number: int) -> str:
    return digest([key, number])


def holds_level(folder: Place, key: str | None, number: int) -> bool:
    return read(folder / UNFINISHED) is None and holds(folder, level_key(key, number))


def holds_image(folder: Place, key: str | None) -> bool:
    """Tell whether the group and all its levels are the result of this key, and unchanged since."""
    provenance = provenance_of(folder) if key else {}
    if not key or (provenance.get("key"), provenance.get("multiscales")) != (
        key,
        digest(multiscales_of(folder)),
    ):
        return False
    return all(holds_level(chunks_home(folder) / path, key, k) for k, path in enumerate(levels_of(folder)))
