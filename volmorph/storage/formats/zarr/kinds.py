"""How a zarr array and an OME-Zarr image are published: what each may replace, and how it is rekeyed."""

import json
import re
from typing import Any

from volmorph.storage.base.fingerprint import (
    PROVENANCE,
    chunks_among,
    digest,
    encoding_of,
    holds,
    layout_digest,
    levels_of,
    metadata_of,
    multiscales_of,
)
from volmorph.storage.files.places import Place, files, put, read
from volmorph.storage.formats.zarr.ome_contents import holds_image, level_key
from volmorph.storage.formats.zarr.ome_levels import prepare_level
from volmorph.storage.formats.zarr.writer import postdate
from volmorph.storage.publish.publisher import FolderKind

# Metadata, and chunk keys in either format.
_PART_OF_AN_ARRAY = re.compile(r"zarr\.json|\.z(array|attrs|metadata)|(c|\d+)(\.\d+)*")
_PART_OF_A_GROUP = re.compile(r"zarr\.json|\.z(group|attrs|metadata)")


def _array_objection(target: Place, names: list[str]) -> str | None:
    if metadata_of(target) is None:
        return "exists and is not a zarr array"
    stray = next((name for name in names if not _PART_OF_AN_ARRAY.fullmatch(name)), None)
    return stray and f"holds {stray}, which is no part of a zarr array"


def _image_objection(target: Place, names: list[str]) -> str | None:
    if not (levels := levels_of(target)):
        return "exists and is not one OME-Zarr image"
    stray = next((name for name in names if not _is_part_of_image(name, levels)), None)
    if stray and stray.startswith("labels/"):
        return f"holds {stray} among its labels, which would be lost or no longer fit"
    return stray and f"holds {stray}, which is no part of the image"


def _is_part_of_image(name: str, levels: list[str]) -> bool:
    if level := next((level for level in levels if name.startswith(f"{level}/")), None):
        return all(map(_PART_OF_AN_ARRAY.fullmatch, name[len(level) + 1 :].split("/")))
    group, _, file = name.rpartition("/")
    leads_to_a_level = not group or any(level.startswith(f"{group}/") for level in levels)
    return leads_to_a_level and bool(_PART_OF_A_GROUP.fullmatch(file))


def _rekey_array(folder: Place, provenance: dict[str, Any], drafts: Place) -> None:
    if (metadata := metadata_of(folder)) is None:
        raise FileNotFoundError(f"there is no zarr array at {folder}")
    chunks = chunks_among(files(folder), encoding_of(metadata))
    postdate(
        _put_provenance(folder, {**provenance, "chunks": layout_digest(metadata, chunks)}, drafts), chunks
    )


def _rekey_image(folder: Place, provenance: dict[str, Any], drafts: Place) -> None:
    """Rekey each level and then the group, so that a kill leaves the old key on top."""
    if not (levels := levels_of(folder)):
        raise FileNotFoundError(f"there is no OME-Zarr image at {folder}")
    for number, level in enumerate(levels):
        _rekey_array(folder / level, {"key": level_key(provenance["key"], number)}, drafts)
    _put_provenance(folder, {**provenance, "multiscales": digest(multiscales_of(folder))}, drafts)


def _put_provenance(folder: Place, provenance: dict[str, Any], drafts: Place) -> Place:
    """Replace that one attribute of an array or a group, and return the file that holds it."""
    if text := read(file := folder / "zarr.json"):
        document = json.loads(text)
        document.setdefault("attributes", {})[PROVENANCE] = provenance
    else:
        document = {**json.loads(read(file := folder / ".zattrs") or "{}"), PROVENANCE: provenance}
    put(file, json.dumps(document, indent=2).encode(), durable=True, drafts=drafts)
    return file


ARRAY = FolderKind(_array_objection, holds, _rekey_array, prepare=prepare_level)
IMAGE = FolderKind(_image_objection, holds_image, _rekey_image, has_levels=True)
