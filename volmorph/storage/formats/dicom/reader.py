"""Reading windows of a DICOM series, a frame at a time."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.dtypes import native
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import RefusalError, allow, listing, numbered, parsing, reopening, state_of
from volmorph.storage.base.rescale import Rescale, exact_dtype
from volmorph.storage.base.source import Choice, ChunkCache, Source
from volmorph.storage.files.retry import retrying
from volmorph.storage.formats.dicom.header import DICOM_SUFFIXES, Header, is_dicom, read_header
from volmorph.storage.formats.dicom.stack import Slice, stacked
from volmorph.storage.formats.slice_folder import files_in
from volmorph.windows import Window


def dicom_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """Pick out the DICOM files, which often have no suffix."""
    paths = (folder / name for name in sorted(names))
    return [path for path in paths if path.is_file() and (_is_named(path) or _is_signed(path))]


def _is_named(path: Path) -> bool:
    return path.suffix.lower() in DICOM_SUFFIXES


def _is_signed(path: Path) -> bool:
    with path.open("rb") as file:
        return is_dicom(file.read(132))


class DicomSource(Source):
    """The series of a folder or a glob, or the frames of one file. One slice alone has no depth axis."""

    gridded = False

    def __init__(self, place: Path, choice: Choice, pattern: str | None = None) -> None:
        self.place, self._place, self._pattern = place, place, pattern
        where, self._is_file = place / (pattern or ""), place.is_file()
        allow(choice, where, "DICOM", "series")
        states = {path: state_of(path) for path in self._listed()}
        headers = _one_series([h for path in states if (h := read_header(path))], choice.series, where)
        if faulty := next((header for header in headers if header.fault), None):
            raise ValueError(f"{faulty.path} {faulty.fault}")
        with parsing(where, "a DICOM series"):
            self._slices, self.calibration, self.caveats = stacked(headers)
            # One frame of each codec is decoded, so that a missing one shows now and not in a run.
            frames = [_probe(header) for header in {h.syntax: h for h in headers}.values()]
            self._stored, lines = native(frames[0].dtype), {each.frame.line for each in self._slices}
            self.dtype = exact_dtype(self._stored, lines, max(header.bits_used for header in headers))
        self._states = {header.path: states[header.path] for header in headers}
        self._others = frozenset(states.keys() - self._states.keys())
        self.shape, self.chunks = (len(self._slices), *frames[0].shape), (1, *frames[0].shape)
        self._is_plane = self._is_file and len(self._slices) == 1
        if self._is_plane:
            self.calibration = self.calibration.sliced([0, *map(range, self.shape[1:])])
            self.shape = self.chunks = self.shape[1:]

    def fingerprint(self) -> str | None:
        """Digest the series' files, and any DICOM file added since the opening, as it may be a slice."""
        paths = sorted(set(self._listed()) - self._others)
        order = [(each.header.path.name, each.frame.number) for each in self._slices]
        return digest([order, [(str(path.relative_to(self._place)), state_of(path)) for path in paths]])

    def stamp(self) -> Any:
        """Return a file's stamp. A folder has none: it may take outputs, and a missing slice is an error."""
        return super().stamp() if self._is_file else None

    def describe(self) -> dict[str, str]:
        from pydicom.uid import UID

        first, last = self._slices[0], self._slices[-1]
        codecs = sorted({UID(each.header.syntax).name for each in self._slices})
        facts = {"format": "DICOM", "series": first.header.title, "codecs": ", ".join(codecs)}
        if not self._is_file:
            facts["files"] = f"{len(self._states)}, from {first.header.path.name} to {last.header.path.name}"
        if len(lines := {each.frame.line for each in self._slices}) > 1:
            facts["stored"] = f"{self._stored}; each slice is read with its own slope and offset"
        elif lines != {(1, 0)}:
            facts |= Rescale(self.dtype, *first.frame.line).describe(self._stored)
        return {key: value for key, value in facts.items() if value}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size == 0:
            return
        if self._is_plane:
            window, out = (slice(0, 1), *window), out[np.newaxis]
        by_file = defaultdict(list)
        for each, target in zip(self._slices[window[0]], out, strict=True):
            by_file[each.header.path].append((each, target))
        for wanted in by_file.values():
            retrying(functools.partial(self._read_file, wanted, window[1:]))

    def _read_file(self, wanted: list[tuple[Slice, NDArray[Any]]], part: Window) -> None:
        header = wanted[0][0].header
        with reopening(header.path):
            if state_of(header.path) != self._states[header.path] and read_header(header.path) != header:
                raise ValueError("its header is different; open it again")
        try:
            frames = _decoded(header, [each.frame.number for each, _ in wanted])
            for (each, target), frame in zip(wanted, frames, strict=True):
                target[...] = frame[part]
                Rescale(self.dtype, *each.frame.line).apply(target)
        except MemoryError:
            raise
        except Exception as error:  # Each codec raises its own kind.
            raise OSError(f"cannot read {header.path}: {error}") from error

    def _listed(self) -> list[Path]:
        return (
            [self._place] if self._is_file else dicom_files(self._place, files_in(self._place, self._pattern))
        )


def _one_series(headers: list[Header], number: int | None, where: Path) -> list[Header]:
    series = defaultdict(list)
    for header in headers:
        series[header.series].append(header)
    if not (groups := [series[key] for key in sorted(series)]):
        raise ValueError(
            f"{where} is DICOM, but an index, a report or a plan, and no image; open the folder of one "
            "series, or a glob such as 'study/**'"
        )
    if number is None and len(groups) > 1:
        found = [
            f"{k} is {group[0].title!r} (series number {group[0].series[0]}, {len(group)} files)"
            for k, group in enumerate(groups)
        ]
        raise ValueError(
            f"{where} holds {len(groups)} DICOM series; choose one with series=0 to {len(groups) - 1}: "
            f"{listing(found)}"
        )
    return numbered(groups, number or 0, "series", where)


def _decoded(header: Header, numbers: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Decode frames of a file. pydicom reads only those, if it can seek to them."""
    import pydicom

    source: Any = header.path
    if not header.is_seekable:
        source = pydicom.dcmread(header.path, force=True)
        source.file_meta.TransferSyntaxUID = header.syntax
    yield from pydicom.pixels.iter_pixels(source, indices=numbers)


def _probe(header: Header) -> NDArray[Any]:
    """Decode a file's first frame. It is called within `parsing`."""
    import pydicom

    syntax = pydicom.uid.UID(header.syntax)
    try:
        (frame,) = _decoded(header, [0])
    except (RuntimeError, NotImplementedError) as error:  # pydicom has no decoder, or none took the frame
        cause = " ".join(str(error).split())
        raise RefusalError(
            f"has pixels in the codec '{syntax.name}', which no installed decoder could read; install "
            "python-gdcm, or pylibjpeg with its libjpeg and openjpeg plugins, or convert the files with "
            f"`gdcmconv --raw`. For {header.path.name}, pydicom says: {cause}"
        ) from error
    return frame
