"""Reads all of a stored volume or table, and tells which parts of it are missing or damaged."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from volmorph.graph.executors.preflight import check_workers
from volmorph.graph.executors.workers import Workers, current_workers
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.passes.audit import Findings, audit_array, audit_tiff, batches, each
from volmorph.storage import Source, open_source
from volmorph.storage.base.fingerprint import attributes_of, is_intact, is_signed, levels_of, provenance_of
from volmorph.storage.files.places import Place
from volmorph.storage.files.retry import is_transient
from volmorph.storage.formats.tables import TABLE
from volmorph.storage.formats.tiff.writer import TIFF
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles
from volmorph.storage.formats.zarr.losses import loss_in
from volmorph.storage.formats.zarr.ome_reader import labels_in
from volmorph.windows import Window, corner_of, shape_of, stretch, tiles

_METADATA = "the metadata"
_STREAM_STEP = 2**22


@dataclass
class Verdict:
    place: Place | None
    findings: Findings
    note: str | None = None
    """What could not be checked."""


def verify_file(file: Place) -> Verdict | None:
    """Check a table or a TIFF against the provenance beside it, or return None if that has no checksums."""
    if recorded := TABLE.recorded(file):
        return Verdict(
            file, Findings(changed=[] if TABLE.stamp(file) == recorded[TABLE.field] else ["the table"])
        )
    findings = audit_tiff(file, TIFF.recorded(file), current_workers(local=True))
    return None if findings is None else Verdict(file, findings)


def verify_image(folder: Place) -> Iterator[Verdict]:
    """Check an OME-Zarr image: its own metadata, each level, and its label images."""
    missing = [level for level in levels_of(folder) if ChunkFiles.found_in(folder / level) is None]
    yield Verdict(folder, Findings(missing, changed=_changed_metadata(folder)))
    for level in levels_of(folder):
        if level not in missing:
            yield verify_source(open_source(folder / level))
    for name in labels_in(folder):
        labels = folder / "labels" / name
        yield from verify_image(labels) if levels_of(labels) else [Verdict(labels, Findings([_METADATA]))]


def verify_source(source: Source) -> Verdict:
    workers, place = current_workers(local=False), source.place
    check_workers(workers, Stored.of(source))
    stored = None if place is None else ChunkFiles.found_in(place)
    if place is None or stored is None:
        return Verdict(
            place, Findings(damaged=_unreadable(source, None, workers)), "it has no checksums of ours"
        )
    if (findings := audit_array(place, workers)) is not None:
        changed = _changed_metadata(place)
        if not findings and not is_intact(place, by_time=False):
            changed = [_METADATA]
        findings.changed += changed
        return Verdict(place, findings)
    findings = Findings(damaged=_unreadable(source, stored, workers))
    absent = []
    with contextlib.suppress(OSError):  # A web server need not list its files.
        absent = stored.names(~stored.present()) if source.fingerprint() else []
    if absent and loss_in(place):
        findings.missing = absent
        return Verdict(place, findings, "it has no manifest, so some of these may always have been zeros")
    fill = f"; absent chunk files, {len(absent):,} in all, stand for the fill value" if absent else ""
    return Verdict(place, findings, f"it has no manifest{fill}")


def _changed_metadata(folder: Place) -> list[str]:
    return [_METADATA] if "digest" in provenance_of(folder) and not is_signed(attributes_of(folder)) else []


def _unreadable(source: Source, stored: ChunkFiles | None, workers: Workers) -> list[str]:
    """Decode every voxel, and name the files or the windows that fail."""
    if source.is_stream:
        return list(_stream_faults(source))
    failed: list[tuple[Window, str]] = []
    windows = batches(source.shape, source.chunks, source.dtype.itemsize, workers)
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
