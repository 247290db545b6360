"""Finds the chunks that a zarr array has lost since volmorph wrote it. They would read as zeros."""

import numpy as np

from volmorph.storage.base.fingerprint import is_intact, provenance_of
from volmorph.storage.base.manifest import Manifest
from volmorph.storage.base.opening import listing
from volmorph.storage.files.places import Place
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles


def loss_in(folder: Place) -> str | None:
    """Return a sentence that names the lost files of an array, if it has lost any. It reads no voxel."""
    provenance = provenance_of(folder)
    if "chunks" not in provenance or (stored := ChunkFiles.found_in(folder)) is None:
        return None
    if (manifest := Manifest.found_in(provenance)) is None:
        # Release 0.1 recorded only a digest, which cannot tell a lost chunk from one that was always zero.
        absent = [] if is_intact(folder, by_time=False) else stored.names(~stored.present())
        found = f"its files are not those that were saved, and these are absent: {listing(absent)}"
        return f"{folder} may have lost chunks: {found}" if absent else None
    if manifest.unit != stored.unit or manifest.present.ndim != len(stored.grid):
        return None  # the attributes were copied to another array
    shared = tuple(map(slice, np.minimum(manifest.present.shape, stored.grid)))  # it may have been resized
    if not (lost := stored.names(manifest.present[shared] & ~stored.present()[shared])):
        return None
    count = f"{len(lost):,} of its {np.count_nonzero(manifest.present):,} chunk files"
    return f"{folder} has lost {count} since it was saved: {listing(lost)}"
