"""BigDataViewer images: one dataset for each time, setup and level, in HDF5 or N5, and an XML file.

Setups that differ only in their channel make one image. Any others, such as tiles, are series.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.channels import stated_channel
from volmorph.storage.base.opening import coarsened, listing, numbered, parsing
from volmorph.storage.base.rescale import as_unsigned
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.formats.bdv_xml import Header, Setup, header_beside, read_header, space_of
from volmorph.storage.formats.datasets.hdf5 import Hdf5Source
from volmorph.storage.formats.datasets.hdf5_file import found, opened, text_of
from volmorph.storage.formats.datasets.n5 import N5Source
from volmorph.storage.formats.datasets.n5_attributes import attributes_of, calibration_of
from volmorph.storage.formats.datasets.stack import NUMBERS, StackSource, pinned
from volmorph.warning import warn

_KIND = "a BigDataViewer image"

Factors = tuple[tuple[float, ...], ...]
"""For each level, how many of the finest voxels one of its own covers along x, y and z."""


def open_bdv(path: Path, choice: Choice) -> Source:
    """Open an image by its XML file. `choice.array` may be a series and a level, or a dataset's path."""
    header = read_header(path)
    if not header.container.exists():
        raise FileNotFoundError(f"{path} keeps its voxels in {header.container}, which does not exist")
    if header.is_n5:
        source = _open(_N5Views(header.container), choice, header)
    else:
        with opened(header.container) as file:
            source = _open(_Hdf5Views(header.container, file), choice, header)
    if source is None:
        raise FileNotFoundError(
            f"{path / choice.array} does not exist; a series and a level are as in {path}/0/1"
        )
    return source


def open_bdv_hdf5(path: Path, file: Any, choice: Choice) -> Source | None:
    """Open an image or a part of it by its open HDF5 file, or return None if the choice is no such thing."""
    return _open(_Hdf5Views(path, file), choice)


def open_bdv_n5(folder: Path, choice: Choice) -> Source | None:
    """Open an image or a part of it by a folder of its N5, or return None if the folder is no such thing."""
    inside = folder / (choice.array or "")
    for root in (inside, *inside.parents[:3]):
        rest = "" if root == inside else inside.relative_to(root).as_posix()
        is_part = not rest or _N5Views.PATH.fullmatch(rest) or not inside.exists()
        if (
            is_part
            and root.is_dir()
            and (source := _open(_N5Views(root), choice._replace(array=rest or None)))
        ):
            return source
    return None


class _Views(ABC):
    """The datasets of a container, by time, setup and level."""

    PATH: re.Pattern[str]
    """The path of a dataset, or of a group above it."""
    FORMAT: str

    def __init__(self, place: Path) -> None:
        self.place = place

    @abstractmethod
    def setups(self) -> list[int]: ...

    @abstractmethod
    def times(self, setup: int) -> tuple[int, ...]: ...

    @abstractmethod
    def layout(self, setup: int) -> tuple[Factors, str]:
        """Return the factors of a setup's levels, and the dtype that it declares."""

    @abstractmethod
    def dataset(self, time: int, setup: int, level: int) -> tuple[str, Source]:
        """Return a dataset with its name."""

    @abstractmethod
    def calibration(self, name: str, dataset: Source, factors: tuple[float, ...]) -> Calibration:
        """Return what the container by itself says of a dataset's axes."""


class _Hdf5Views(_Views):
    PATH = re.compile(r"t(?P<time>[0-9]{5,})(?:/s(?P<setup>[0-9]{2,})(?:/(?P<level>[0-9]+)(?:/cells)?)?)?")
    FORMAT = "HDF5"

    def __init__(self, place: Path, file: Any) -> None:
        super().__init__(place)
        self._file = file

    def setups(self) -> list[int]:
        return [n for n in _numbers("s", self._file) if found(self._file, f"s{n:02}/resolutions") is not None]

    def times(self, setup: int) -> tuple[int, ...]:
        def has_view(time: int) -> bool:
            # What lies in a partition that is lost must not pass for a view that was never taken.
            group = found(self._file, f"t{time:05}")
            return group is None or f"s{setup:02}" in list(group)

        return tuple(filter(has_view, _numbers("t", self._file)))

    def layout(self, setup: int) -> tuple[Factors, str]:
        with parsing(self.place, _KIND):
            group = self._file[f"s{setup:02}"]
            # Files without a `dataType` keep uint16 in int16.
            return _factors(group["resolutions"][()]), text_of(group.attrs.get("dataType")) or "uint16"

    def dataset(self, time: int, setup: int, level: int) -> tuple[str, Source]:
        name = f"t{time:05}/s{setup:02}/{level}/cells"
        return name, Hdf5Source(self.place, name, self._file)

    def calibration(self, name: str, dataset: Source, factors: tuple[float, ...]) -> Calibration:
        own = dataset.calibration or Calibration.plain(len(dataset.shape))
        return own if own.has_scale or len(own.axes) != len(factors) else coarsened(own, factors[::-1])


class _N5Views(_Views):
    PATH = re.compile(r"setup(?P<setup>[0-9]+)(?:/timepoint(?P<time>[0-9]+)(?:/s(?P<level>[0-9]+))?)?")
    FORMAT = "N5"

    def setups(self) -> list[int]:
        numbers = _numbers("setup", _names(self.place, "setup"))
        return [n for n in numbers if "downsamplingFactors" in attributes_of(self._setup(n))]

    def times(self, setup: int) -> tuple[int, ...]:
        return tuple(_numbers("timepoint", _names(self._setup(setup), "timepoint")))

    def layout(self, setup: int) -> tuple[Factors, str]:
        attributes = attributes_of(folder := self._setup(setup))
        with parsing(folder, _KIND):
            return _factors(attributes["downsamplingFactors"]), str(attributes.get("dataType"))

    def dataset(self, time: int, setup: int, level: int) -> tuple[str, Source]:
        folder = _padded(self._setup(setup), "timepoint", time, 5) / f"s{level}"
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder} does not exist")
        return folder.relative_to(self.place).as_posix(), N5Source(folder)

    def calibration(self, name: str, dataset: Source, factors: tuple[float, ...]) -> Calibration:
        return calibration_of(self.place / name, attributes_of(self.place / name))

    def _setup(self, setup: int) -> Path:
        return _padded(self.place, "setup", setup, 2)


def _open(views: _Views, choice: Choice, header: Header | None = None) -> Source | None:
    match = NUMBERS.fullmatch(choice.array or "") or views.PATH.fullmatch(choice.array)
    if not match or not ((stored := views.setups()) or header):
        return None
    if (named := match.groupdict().get("setup")) and int(named) not in stored:
        return None
    place = header.path if header else views.place
    numbers = pinned(match, choice, place, _KIND)
    header = header or header_beside(views.place)
    if header and "setup" in numbers and all(setup.number != numbers["setup"] for setup in header.setups):
        header = None
    setups = header.setups if header else [Setup(number, views.times(number)) for number in stored]
    if "setup" in numbers:
        channels = [setup for setup in setups if setup.number == numbers["setup"]]
    else:
        channels = _chosen(_series(views, header, setups, stored), numbers.get("series"), place)
    first = channels[0]
    times = [numbers["time"]] if "time" in numbers else list(first.times)
    if not times:
        raise ValueError(f"{place} has no view of setup {first.number} at any time")
    if header and "time" not in numbers and (absent := sorted({*header.times} - {*times})):
        warn(f"{header.path} lacks setup {first.number} at the times {listing(absent)}, which are left out")
    levels, dtype = views.layout(first.number)
    factors = numbered(levels, level := numbers.get("level", 0), "level", place)
    rows = [dict(views.dataset(time, setup.number, level) for setup in channels) for time in times]
    if header:
        space = coarsened(space_of(header, first, times), factors[::-1])
    else:
        space = views.calibration(*next(iter(rows[0].items())), factors)
    rows = [{name: _declared(dataset, dtype) for name, dataset in row.items()} for row in rows]
    space = space.with_channels(stated_channel(setup.name) for setup in channels)
    facts = {
        "format": f"BigDataViewer {views.FORMAT}",
        "levels": str(len(levels)),
        "channels": ", ".join(setup.name for setup in channels if setup.name),
    }
    return StackSource(views.place, rows, space, facts, header=header.path if header else None)


def _series(
    views: _Views, header: Header | None, setups: list[Setup], stored: list[int]
) -> list[list[Setup]]:
    """Group the setups into images. Without the XML, nothing says which of them are channels."""
    groups: dict[Any, list[Setup]] = {}
    for setup in (setup for setup in setups if setup.times):
        if setup.number not in stored:
            raise FileNotFoundError(f"{views.place} has no setup {setup.number}, which its XML lists")
        key: Any = setup.number
        if header and setup.channel is not None:
            matrices = np.round([header.registration(time, setup) for time in setup.times], 6) + 0.0
            grid = setup.size, setup.voxel, setup.unit, matrices.tobytes(), views.layout(setup.number)
            key = setup.place, setup.times, grid
        groups.setdefault(key, []).append(setup)
    series = []
    for group in groups.values():
        are_channels = len({setup.channel for setup in group}) == len(group)
        series += [group] if are_channels else [[setup] for setup in group]
    return sorted(series)


def _chosen(series: list[list[Setup]], number: int | None, place: Path) -> list[Setup]:
    if number is None and len(series) > 1:
        entries = [
            f"{k} (setup {' and '.join(str(setup.number) for setup in group)}"
            + f": {group[0].place}" * bool(group[0].place)
            + ")"
            for k, group in enumerate(series)
        ]
        raise ValueError(
            f"{place} is {_KIND} with {len(series)} series that are not known to be channels on one grid; "
            f"choose one with series=0 to {len(series) - 1}, or by its path, as {place / '0'}: "
            f"{listing(entries)}"
        )
    return numbered(series, number or 0, "series", place)


def _declared(dataset: Source, dtype: str) -> Source:
    """Return a dataset in its declared dtype. Java has no unsigned integers, and stores them as signed."""
    return as_unsigned(dataset) if dtype == f"u{dataset.dtype}" else dataset


def _factors(table: Any) -> Factors:
    return tuple(map(tuple, np.reshape(np.asarray(table, float), (-1, 3)).tolist()))


def _numbers(prefix: str, names: Iterable[str]) -> list[int]:
    matches = (re.fullmatch(f"{prefix}([0-9]+)", str(name)) for name in names)  # h5py may give bytes
    return sorted({int(match[1]) for match in matches if match})


def _names(folder: Path, prefix: str) -> list[str]:
    return [path.name for path in folder.glob(f"{prefix}*")]


def _padded(folder: Path, prefix: str, number: int, digits: int) -> Path:
    """Return a numbered folder. The specification pads the number with zeros, and BigDataViewer does not."""
    padded = folder / f"{prefix}{number:0{digits}}"
    return padded if padded.is_dir() else folder / f"{prefix}{number}"
