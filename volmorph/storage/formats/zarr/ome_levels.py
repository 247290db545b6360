"""Saving a plain array to the path of a level of an OME-Zarr image, which must stay right."""

import contextlib
import json
from typing import Any, NamedTuple

import numpy as np

from volmorph.calibration import CHANNEL, Calibration
from volmorph.storage.base.fingerprint import (
    PROVENANCE,
    chunks_among,
    encoding_of,
    layout_digest,
    metadata_of,
)
from volmorph.storage.files.litter import remove_drafts
from volmorph.storage.files.places import Place, chunks_home, files, put, read
from volmorph.storage.formats.zarr.ome_reader import (
    Metadata,
    groups_around,
    is_label_image,
    labels_in,
    level_calibration,
    level_paths,
)
from volmorph.warning import warn
from volmorph.windows import Shape

_WAY_OUT = "save a whole image, to a name that ends in .ome.zarr, or save the array to another path"


class _Listing(NamedTuple):
    """Where an image's metadata names an array as a level."""

    group: Place
    metadata: Metadata
    image: Metadata
    """The entry of "multiscales"."""
    path: str

    @property
    def others(self) -> list[str]:
        return [path for path in level_paths(self.image) if path != self.path]

    @property
    def names(self) -> list[Any]:
        """The names of the image's axes as the file spells them, or none if it has no axes."""
        axes = self.image.get("axes")
        return [a.get("name") if isinstance(a, dict) else a for a in axes] if isinstance(axes, list) else []


def check_level(target: Place, shape: Shape, dtype: np.dtype[Any], own: Calibration) -> None:
    """Raise if `target` is a level of an image whose metadata would contradict such an array."""
    if (level := _listing_of(target)) and (why := _misfit(level, shape, dtype, own)):
        raise ValueError(
            f"cannot save to {target}: it is a level of the image {level.group}, which {why}; {_WAY_OUT}"
        )


def prepare_level(staging: Place, target: Place) -> None:
    """If `target` is a level, warn of the stale other levels and give `staging` the image's axis names."""
    level, metadata = _listing_of(target), metadata_of(staging)
    if level is None or metadata is None:
        return
    # No error, as the other levels may be replaced next.
    if metadata_of(target) and any(metadata_of(level.group / path) for path in level.others):
        warn(
            f"{target} is a level of the image {level.group}, whose other levels keep their old voxels; "
            f"replace those too, or {_WAY_OUT}"
        )
    if len(level.names) != len(metadata["shape"]):
        return
    # OME-Zarr 0.5 has each level repeat the names of the axes.
    metadata["dimension_names"] = level.names
    if provenance := metadata["attributes"].get(PROVENANCE):
        chunks = chunks_among(files(chunks_home(staging)), encoding_of(metadata))
        provenance["chunks"] = layout_digest(metadata, chunks)
    remove_drafts(staging)
    put(staging / "zarr.json", json.dumps(metadata, indent=2).encode(), durable=True)


def _listing_of(target: Place) -> _Listing | None:
    # What lies around an output may be out of reach or damaged, and is then no image to anybody.
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        for group, path, metadata in groups_around(target):
            for image in metadata.get("multiscales", ()):
                if path in level_paths(image):
                    return _Listing(group, metadata, image, path)
    return None


def _misfit(level: _Listing, shape: Shape, dtype: np.dtype[Any], own: Calibration) -> str | None:
    """Say how an array would contradict the image that lists it, or return None."""
    if (text := read(level.group / "zarr.json")) is None:
        return "is in zarr format 2, whose readers would not find an array of format 3"
    if json.loads(text).get("consolidated_metadata"):
        return "has consolidated metadata that would not describe the new array"
    if level.names and len(level.names) != len(shape):
        return f"has {len(level.names)} axes, unlike the shape {shape}"
    is_labels = is_label_image(level.group, level.metadata)
    if is_labels and dtype.kind not in "iu":
        return f"holds labels, and those are integers, not {dtype}"
    stated = level_calibration(level.image, level.path, len(shape), is_labels)
    if not own.is_plain and own.names != stated.names:
        return f"has the axes ({', '.join(stated.names)}), not ({', '.join(own.names)})"
    # Whoever fills in a pyramid level by level takes coarse voxels as they come, and the image places them.
    if level.others:
        return None
    if own.has_scale and own.axes != stated.axes:
        return f"has {_scale(stated)}, not {_scale(own)}"
    old = tuple((metadata_of(level.group / level.path) or {}).get("shape", shape))
    changed = {name for name, a, b in zip(stated.names, old, shape, strict=False) if a != b}
    outer = level.group.parent
    if changed and (labels_in(level.group) or (outer.name == "labels" and labels_in(outer.parent))):
        return f"shares the shape {old} with its labels or its image, unlike {shape}"
    if CHANNEL in changed and "omero" in level.metadata:
        return f"describes each channel of the shape {old}, unlike {shape}"
    return None


def _scale(calibration: Calibration) -> str:
    return f"the spacing {calibration.describe_spacing()} and the origin {calibration.origin}"
