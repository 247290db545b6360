"""Reads all of a stored volume or table, and tells which parts of it are missing or damaged."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from volmorph import config
from volmorph.graph.executors.preflight import check_workers
from volmorph.graph.executors.workers import Threads, Workers, current_workers, local_threads
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.passes.audit import Findings, audit_array, audit_slices, audit_tiff, batches, each, listed
from volmorph.storage import Source, open_source
from volmorph.storage.base.fingerprint import (
    PROVENANCE,
    attributes_of,
    is_intact,
    is_signed,
    levels_of,
    metadata_of,
    provenance_of,
)
from volmorph.storage.base.manifest import MANIFEST
from volmorph.storage.base.source import Choice
from volmorph.storage.files.places import Place, Url, read
from volmorph.storage.files.retry import is_transient
from volmorph.storage.formats.tables import TABLE
from volmorph.storage.formats.tiff.writer import TIFF
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles
from volmorph.storage.formats.zarr.losses import lost_files
from volmorph.storage.formats.zarr.nodes import with_access
from volmorph.storage.formats.zarr.ome_contents import level_key
from volmorph.storage.formats.zarr.ome_reader import labels_in
from volmorph.storage.formats.zarr.ome_writer import is_sound_group
from volmorph.storage.formats.zarr.zipped import in_zip
from volmorph.storage.publish.destination import Format, format_of
from volmorph.storage.publish.sidecar import sidecar_of
from volmorph.windows import Window, coarser, corner_of, shape_of, stretch, tiles

_METADATA = "the metadata"
_PROVENANCE = "the provenance"
_CHECKSUMS = {"digest", MANIFEST}
"""Provenance with either of these fields has checksums of all of its output."""
_STREAM_STEP = 2**22


@dataclass
class Verdict:
    """What was found at one place."""

    place: Place | None
    findings: Findings
    note: str | None = None
    """What could not be checked."""


def verdicts_on(place: Place, opened: Callable[[], Source]) -> list[Verdict]:
    """Check whatever lies at a place. `opened` gives the volume there that the user has chosen."""
    place = with_access(place) if isinstance(place, Url) else _zipped_node(place) or place
    if verdict := _verify_file(place):
        return [verdict]
    if (findings := audit_slices(place, Threads(local_threads()))) is not None:
        return [Verdict(place, findings)]
    if levels_of(place):
        return list(_verify_image(place))
    source = opened()
    return [_verify_source(source, place if metadata_of(place) else source.place)]


def _verify_source(source: Source, place: Place | None) -> Verdict:
    if place and (stored := ChunkFiles.found_in(place)):
        return _verify_array(source, place, stored)
    with config.set(missing_chunks="error"):  # for an array of a zipped group, whose reader has the manifest
        damaged = _unreadable(source, _workers_for(source))
    levels = source.describe().get("levels", "1")
    others = "" if levels == "1" else f"; one of its {levels} levels was read, which --level chooses"
    return Verdict(place, Findings(damaged=damaged), f"it has no checksums of ours{others}")


def _zipped_node(path: Path) -> Url | None:
    with contextlib.suppress(OSError, ValueError):
        if found := in_zip(path, Choice()):
            return found[0]
    return None


def _workers_for(source: Source) -> Workers:
    check_workers(workers := current_workers(local=False), Stored.of(source))
    return workers


def _verify_file(file: Place) -> Verdict | None:
    """Check a table or a TIFF against the provenance beside it, or return None if that has no checksums."""
    if recorded := TABLE.recorded(file):
        is_same = TABLE.stamp(file) == recorded[TABLE.field]
        return Verdict(file, Findings(changed=[] if is_same else ["the table"]))
    if recorded := TIFF.recorded(file):
        findings = audit_tiff(file, recorded, current_workers(local=True))
        if recorded.keys() & _CHECKSUMS and not is_signed({PROVENANCE: recorded}):
            findings = findings or Findings()
            findings.changed.append(_PROVENANCE)
        return None if findings is None else Verdict(file, findings)
    is_table = file.name.lower().endswith((".csv", ".parquet"))
    if (is_table or format_of(file.name) is Format.TIFF) and read(sidecar_of(file)) is not None:
        return Verdict(file, Findings(damaged=[_PROVENANCE]), "so the file itself was not checked")
    if is_table and file.exists():
        raise ValueError(
            f"{file} has no provenance to check it against; only a recipe or `volmorph measure` writes one"
        )
    return None


def _verify_image(folder: Place) -> Iterator[Verdict]:
    """Check an OME-Zarr image: its own metadata, each level, and its label images."""
    provenance, levels = provenance_of(folder), levels_of(folder)
    is_recorded = bool(provenance.keys() & _CHECKSUMS)
    missing = [level for level in levels if metadata_of(folder / level) is None]
    changed = [_METADATA] if is_recorded and not is_sound_group(folder) else []
    for number, level in enumerate(levels if is_recorded and not changed else ()):
        key = provenance_of(folder / level).get("key")
        if level not in missing and key != level_key(provenance["key"], number):
            changed.append(level)
    yield Verdict(folder, Findings(missing, changed=changed))
    for place in (folder / level for level in levels if level not in missing):
        try:
            source = open_source(place)
        except ValueError:
            if not is_recorded:  # another program may use what volmorph does not read
                raise
            yield Verdict(place, Findings(damaged=[_METADATA]))
        else:
            yield _verify_source(source, place)
    for name in labels_in(folder):
        labels = folder / "labels" / name
        yield from _verify_image(labels) if levels_of(labels) else [Verdict(labels, Findings([_METADATA]))]


def _verify_array(source: Source, place: Place, stored: ChunkFiles) -> Verdict:
    workers, present, note = _workers_for(source), listed(stored), None
    provenance = provenance_of(place) if stored.may_be_ours else {}
    is_recorded = bool(provenance.keys() & _CHECKSUMS)
    findings = audit_array(place, workers)
    is_changed = is_recorded and (findings is None or not is_signed(attributes_of(place)))
    if findings is None:
        # If no file has the name that the metadata implies, they may have others that the reader knows.
        known = present if present is not None and present.any() else None
        findings = Findings(damaged=_unreadable(source, workers, stored, known))
        note = "its manifest does not fit it" if is_recorded else "it has no manifest"
        findings.missing, is_certain = ([], True) if present is None else lost_files(place, stored, present)
        if findings.missing and not is_certain:
            note += ", so some of these may always have been zeros"
        elif not findings.missing and known is not None and (count := np.count_nonzero(~known)):
            note += f"; absent chunk files, {count:,} in all, stand for the fill value"
    elif present is None:
        note = "its files cannot be listed, so its shape and dtype were not checked"
    if is_changed:
        findings.changed.append(_METADATA)
    elif (
        not findings
        and "chunks" in provenance
        and present is not None
        and not is_intact(place, by_time=False)
    ):
        findings.changed.append(_METADATA if is_recorded else f"{_METADATA}, or the size of a chunk file")
    return Verdict(place, findings, note)


def _unreadable(
    source: Source,
    workers: Workers,
    stored: ChunkFiles | None = None,
    present: NDArray[np.bool_] | None = None,
) -> list[str]:
    """Decode every voxel, or those near the `present` files, and name the files or the windows that fail."""
    if source.is_stream:
        return list(_stream_faults(source))
    failed: list[tuple[Window, str]] = []
    windows = batches(source.shape, source.chunks, source.dtype.itemsize, workers)
    if stored is not None and present is not None:
        windows = [window for window in windows if present[coarser(window, stored.unit)].any()]
    task = functools.partial(_faults, source)
    each(task, windows, workers, source.dtype.itemsize, lambda _, faults: failed.extend(faults))
    failed.sort(key=lambda fault: corner_of(fault[0]))
    if stored is None:
        return [f"{_spelt(window)} ({cause})" for window, cause in failed]
    return list(dict.fromkeys(name for window, _ in failed for _, name in stored.within(window)))


def _faults(source: Source, window: Window) -> list[tuple[Window, str]]:
    try:
        source.read(window, np.empty(shape_of(window), source.dtype))
    except (OSError, ValueError) as error:
        if is_transient(error) or isinstance(error, PermissionError):
            raise
        parts = list(tiles(shape_of(window), source.chunks))
        if len(parts) == 1:
            return [(window, str(error))]
        moved = (
            tuple(slice(s.start + at, s.stop + at) for s, at in zip(part, corner_of(window), strict=True))
            for part in parts
        )
        return [fault for part in moved for fault in _faults(source, part)]
    return []


def _stream_faults(source: Source) -> Iterator[str]:
    windows, count = list(tiles(source.shape, stretch(source.shape, _STREAM_STEP))), 0
    try:
        for _ in source.read_through(windows):
            count += 1
    except (OSError, ValueError) as error:
        yield f"all from {_spelt(windows[min(count, len(windows) - 1)])} on ({error})"


def _spelt(window: Window) -> str:
    return f"[{', '.join(f'{s.start}:{s.stop}' for s in window)}]"
