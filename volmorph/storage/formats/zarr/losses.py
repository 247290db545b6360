"""Finding the chunks that a zarr array has lost since volmorph wrote it. They would read as zeros."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.fingerprint import is_intact, provenance_of
from volmorph.storage.base.manifest import Manifest
from volmorph.storage.base.opening import listing
from volmorph.storage.files.places import Place
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles, holds_data
from volmorph.warning import warn
from volmorph.windows import Window, coarser, overlap, within


def loss_in(folder: Place, present: NDArray[np.bool_] | None = None) -> str | None:
    """Return a sentence that names the lost files of an array, if it has lost any. It reads no voxel.

    `present` is a mask of the files that are there, if they were listed already.
    """
    if (stored := ChunkFiles.found_in(folder)) is None:
        return None
    lost, is_certain = lost_files(folder, stored, present)
    if lost and not is_certain:
        absent = listing(lost)
        return f"{folder} has changed since it was saved, and may have lost some of these chunks: {absent}"
    return _sentence(folder, lost) if lost else None


def lost_files(
    folder: Place, stored: ChunkFiles, present: NDArray[np.bool_] | None = None
) -> tuple[list[str], bool]:
    """Return the names of the lost files, and whether a manifest shows that each of them was there."""
    provenance = provenance_of(folder)
    if "chunks" not in provenance or not stored.may_be_ours:
        return [], True
    if present is None or present.shape != stored.grid:
        present = stored.present()
    if (manifest := Manifest.found_in(provenance)) is None:
        # Release 0.1 recorded only a digest, which cannot tell a lost chunk from one that was always zero.
        return [] if present.all() or is_intact(folder, by_time=False) else stored.names(~present), False
    if manifest.unit != stored.unit or manifest.present.ndim != len(stored.grid):
        return [], True  # the attributes were copied to another array
    shared = tuple(map(slice, np.minimum(manifest.present.shape, stored.grid)))  # it may have been resized
    return stored.names(manifest.present[shared] & ~present[shared]), True


def loss_within(array: Any, manifest: Manifest, window: Window, voxels: NDArray[Any]) -> str | None:
    """Return what `loss_in` does, for a window that was just read from an array in a `PlaceStore`.

    Only the files that gave nothing but zeros are looked for.
    """
    spans = zip(coarser(window, manifest.unit), manifest.present.shape, strict=True)
    lost = []
    for index in itertools.product(*(range(s.start, min(s.stop, n)) for s, n in spans)):
        own = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, manifest.unit, strict=True))
        if manifest.present[index] and not holds_data(voxels, within(window, overlap(window, own))):
            name = array.metadata.encode_chunk_key(index)
            lost += [] if array.store.has(name) else [name]
    stored = ChunkFiles.found_in(array.store.place) if lost else None
    return _sentence(array.store.place, lost) if stored and stored.may_be_ours else None


def report_loss(loss: str, reaction: str) -> str:
    """Raise or warn, by the setting `missing_chunks`, and return the warning."""
    if reaction == "error":
        raise OSError(f"{loss}; restore them, or set missing_chunks to 'warn' to read them as zeros")
    warn(warning := f"{loss}; they are read as zeros")
    return warning


def _sentence(folder: Place, lost: Sequence[str]) -> str:
    count = f"{len(lost):,} chunk file{'s' * (len(lost) > 1)}"
    return f"{folder} has lost {count} since it was saved: {listing(lost)}"
