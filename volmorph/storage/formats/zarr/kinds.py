"""How a zarr array and an OME-Zarr image are published, and what each may replace."""

import re

from volmorph.storage.base.fingerprint import holds, levels_of, metadata_of
from volmorph.storage.files.places import Place
from volmorph.storage.formats.zarr.ome_contents import holds_image
from volmorph.storage.formats.zarr.ome_levels import prepare_level
from volmorph.storage.publish.publisher import FolderKind

# Metadata, chunk keys in either format, and the litter of file browsers.
_PART_OF_AN_ARRAY = re.compile(r"zarr\.json|\.z(array|attrs|metadata)|(c|\d+)(\.\d+)*|\.DS_Store|Thumbs\.db")
_PART_OF_A_GROUP = re.compile(r"zarr\.json|\.z(group|attrs|metadata)|\.DS_Store|Thumbs\.db")


def _array_objection(target: Place, names: list[str]) -> str | None:
    if metadata_of(target) is None:
        return "exists and is not a zarr array"
    stray = next((name for name in names if not _PART_OF_AN_ARRAY.fullmatch(name)), None)
    return stray and f"holds {stray}, which is no part of a zarr array"


def _image_objection(target: Place, names: list[str]) -> str | None:
    if not (levels := levels_of(target)):
        return "exists and is not one OME-Zarr image"
    stray = next((name for name in names if not _is_part_of_image(name, levels)), None)
    return stray and f"holds {stray}, which is no part of the image"


def _is_part_of_image(name: str, levels: list[str]) -> bool:
    if level := next((level for level in levels if name.startswith(f"{level}/")), None):
        return all(map(_PART_OF_AN_ARRAY.fullmatch, name[len(level) + 1 :].split("/")))
    group, _, file = name.rpartition("/")
    leads_to_a_level = not group or any(level.startswith(f"{group}/") for level in levels)
    return leads_to_a_level and bool(_PART_OF_A_GROUP.fullmatch(file))


ARRAY = FolderKind(_array_objection, holds, prepare=prepare_level)
IMAGE = FolderKind(_image_objection, holds_image, has_levels=True)
