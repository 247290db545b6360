"""A folder or a glob of slices, one to a file."""

import functools
import glob
import itertools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Axis, Calibration
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import listing, state_of
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.files.retry import retrying
from volmorph.storage.formats.foreign import foreign_folder
from volmorph.storage.formats.png_jpeg import PICTURE_SUFFIXES, ImageSource
from volmorph.storage.formats.tiff.layout import ome_members, read_layout
from volmorph.storage.formats.tiff.ome_files import IncompleteError
from volmorph.storage.formats.tiff.reader import TiffSource
from volmorph.storage.formats.tiff.slices import stated_calibration
from volmorph.warning import warn
from volmorph.windows import Window

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")

_SUFFIXES = (*TIFF_SUFFIXES, *PICTURE_SUFFIXES)
_SYNONYMS = {".tiff": ".tif", ".jpeg": ".jpg"}
_NUMBER = re.compile(r"([0-9]+)")
_CHECKED = 64
"""The number of evenly spread slices that opening checks. The others are checked when they are read."""


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def ome_tiff_in(folder: Path, pattern: str | None, names: list[str]) -> Path | None:
    """Return a member of the OME-TIFF that these pictures are the files of, if they are that."""
    tiffs = sorted(folder / name for name in names if name.lower().endswith(TIFF_SUFFIXES))
    try:
        members = set(ome_members(tiffs[0])) if tiffs else set()
    except ValueError as error:
        if pattern is not None:  # It may pick some planes of a set that is not whole.
            return None
        is_incomplete = isinstance(error.__context__, IncompleteError)
        way = f", or stack the files that are there with a glob such as {folder}/*.tif"
        raise ValueError(f"{error}{way * is_incomplete}") from None
    return tiffs[0] if members and members == set(tiffs) else None


class SliceSource(Source):
    """A stack of slices, in the order of the numbers in their files' names."""

    gridded = False

    def __init__(self, folder: Path, pattern: str | None = None) -> None:
        self._folder, self.place, self._pattern = folder, folder, pattern
        where = folder / (pattern or "")
        if not (found := pictures_in(folder, pattern)):
            if refusal := foreign_folder(folder, files_in(folder, pattern)):
                raise ValueError(f"{where} is not a volume, and holds no slices that can be read: {refusal}")
            if pattern:
                raise FileNotFoundError(f"{where} does not exist, and matches no TIFF, PNG or other picture")
            raise ValueError(
                f"{folder} is not a volume: it is neither zarr nor N5, and holds no slices; for those in "
                f"folders below it, use a glob such as {folder / '**'}"
            )
        series = _one_series(found, where)
        self._names = _by_number(series, folder) if series else sorted(found, key=_natural)
        self._others = frozenset(found) - frozenset(self._names)

        first = _open_slice(path := folder / self._names[0])
        if isinstance(first, TiffSource):
            read_layout(path, is_slice=True)  # names a missing codec
        plane = first.calibration or Calibration.plain(len(first.shape))
        if sum(first.shape[axis] > 1 for axis in plane.spatial) > 2:
            raise ValueError(f"{path} is a stack of {first.shape}, not a slice; open it by its own path")
        self.shape, self._stored = (len(self._names), *first.shape), _stored_dtype(first)
        self.chunks, self._description = (1, *first.chunks), first.describe()
        if first.calibration:
            axes = [Axis("" if "z" in plane.names else "z"), *plane.axes]
            names, spacing, units, origin, _ = zip(*axes, strict=True)
            self.calibration = Calibration.stated(names, spacing, units, origin)
            if len(plane.channels) > 1:  # The name of a single one may be that of its slice.
                self.calibration = self.calibration.with_channels(plane.channels)
        self.calibration = stated_calibration(folder, self._names, self.shape) or self.calibration
        numbers = np.unique(np.linspace(0, len(self._names) - 1, _CHECKED).round().astype(int))
        checked = [self._slice(int(number)) for number in numbers]
        # Each slice may calibrate its values in its own way.
        self.dtype = np.result_type(*(source.dtype for source in checked))
        self._is_rescaled = any(isinstance(source, TiffSource) and source.rescale for source in checked)
        self.caveats = tuple({caveat: None for source in checked for caveat in source.caveats})

    def fingerprint(self) -> str | None:
        """Digest the slices' files, and any picture added since the opening, as it may be a slice."""
        names = sorted(set(pictures_in(self._folder, self._pattern)) - self._others)
        states = [(name, state_of(self._folder / name)) for name in names]
        return digest([self._names, states, *["rescaled"] * self._is_rescaled])

    def stamp(self) -> None:
        """There is no stamp: the folder may take outputs too, and a missing slice is an error anyway."""

    def describe(self) -> dict[str, str]:
        facts = {key: value for key, value in self._description.items() if key != "pages"}
        span = f"{len(self._names)}, from {self._names[0]} to {self._names[-1]}"
        return {**facts, "format": f"{facts['format']} slices", "files": span}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        def read_one(number: int) -> None:
            try:
                source = self._slice(number)
            except FileNotFoundError as error:
                name = self._folder / self._names[number]
                raise FileNotFoundError(f"{name} was deleted after it was opened") from error
            target = out[number - window[0].start, ...]
            if source.dtype == self.dtype:
                return source.read(window[1:], target)
            if not np.can_cast(source.dtype, self.dtype):
                raise ValueError(
                    f"{source.place} calibrates its values as {source.dtype}, unlike the other slices, which "
                    f"are {self.dtype}; replace it, or leave it out with a glob"
                )
            source.read(window[1:], values := np.empty(target.shape, source.dtype))
            target[...] = values
            return None

        for number in range(window[0].start, window[0].stop) if out.size else ():
            retrying(functools.partial(read_one, number))

    def _slice(self, number: int) -> Source:
        source = _open_slice(self._folder / self._names[number])
        if (source.shape, stored := _stored_dtype(source)) != (self.shape[1:], self._stored):
            raise ValueError(
                f"{source.place} is {source.shape} {stored}, but the first slice, {self._names[0]}, is "
                f"{self.shape[1:]} {self._stored}; replace it, or leave it out with a glob"
            )
        return source


def _open_slice(path: Path) -> Source:
    return TiffSource(path, is_slice=True) if path.suffix.lower() in TIFF_SUFFIXES else ImageSource(path)


def _stored_dtype(source: Source) -> np.dtype[Any]:
    return source.stored_dtype if isinstance(source, TiffSource) else source.dtype


def pictures_in(folder: Path, pattern: str | None) -> list[str]:
    return [name for name in files_in(folder, pattern) if name.lower().endswith(_SUFFIXES)]


def files_in(folder: Path, pattern: str | None) -> list[str]:
    """List the files of a folder or a glob, without hidden ones such as the `._*` of macOS."""
    if pattern is None:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if not entry.is_dir()]
    else:
        stem, suffix = os.path.splitext(pattern)
        if suffix.lower() in _SUFFIXES:
            pattern = stem + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix)
        names = glob.glob(pattern, root_dir=folder, recursive=True)
    return [n for n in names if not os.path.basename(n).startswith(".")]


def _parts(name: str) -> list[str]:
    """Split a name into text and numbers in turn, with the suffix as part of the last text."""
    stem, _, suffix = name.rpartition(".")
    parts = _NUMBER.split(stem)
    parts[-1] += f".{suffix}"
    return parts


def _one_series(names: list[str], where: Path) -> list[str]:
    """Pick the names that differ only in their numbers, if any. A lone picture beside them is a preview."""
    series = defaultdict(list)
    for name in sorted(names):
        stem, dot, suffix = "*".join(_parts(name)[::2]).lower().rpartition(".")
        series[stem + _SYNONYMS.get(dot + suffix, dot + suffix)].append(name)
    long = [group for group in series.values() if len(group) > 1]
    if len(long) > 1:
        globs = [f"{_glob_for(group)} ({len(group)} files)" for group in long]
        raise ValueError(f"{where} holds several series of slices; choose one with a glob: {listing(globs)}")
    if long and (others := [group[0] for group in series.values() if len(group) == 1]):
        warn(f"{where}: left out {listing(others)}, unlike {long[0][0]} in name")
    return long[0] if long else []


def _glob_for(names: list[str]) -> str:
    columns = zip(*map(_parts, names), strict=True)
    return "".join(
        "[0-9]*" if k % 2 and len(set(column)) > 1 else glob.escape(column[0])
        for k, column in enumerate(columns)
    )


def _natural(name: str) -> list[Any]:
    return [int(part) if k % 2 else part.lower() for k, part in enumerate(_parts(name))]


def _by_number(names: list[str], folder: Path) -> list[str]:
    """Sort the names by the number that counts them, which must go up in even steps."""
    parts = [_parts(name) for name in names]
    columns = {k: [int(each[k]) for each in parts] for k in range(1, len(parts[0]), 2)}
    counters = [k for k, column in columns.items() if len(set(column)) == len(names)]
    if not counters:
        if sum(len(set(column)) > 1 for column in columns.values()) > 1:
            raise ValueError(
                f"the files of {folder} have several numbers that vary, as in {listing(names[:3])}; "
                "choose one series with a glob in which only the number of the slice does"
            )
        ranked = sorted(zip([[int(part) for part in each[1::2]] for each in parts], names, strict=True))
        one, other = next((a, b) for (i, a), (j, b) in itertools.pairwise(ranked) if i == j)
        raise ValueError(f"{folder / one} and {other} have the same number; remove one, or use a glob")
    # A time in the name goes up too, but over a wider range.
    k = min(counters, key=lambda k: max(columns[k]) - min(columns[k]))
    order = sorted(range(len(names)), key=columns[k].__getitem__)
    step = min(columns[k][j] - columns[k][i] for i, j in itertools.pairwise(order))
    for i, j in itertools.pairwise(order):
        if columns[k][j] - columns[k][i] != step:
            missing = "".join(
                [*parts[i][:k], str(columns[k][i] + step).zfill(len(parts[i][k])), *parts[i][k + 1 :]]
            )
            raise ValueError(
                f"{folder / missing} is missing: the slices go from {names[i]} to {names[j]}; "
                "restore it, or open the slices on one side of the gap with a glob"
            )
    return [names[i] for i in order]
