"""N5 containers: finding the image, the level or the dataset that is meant."""

import itertools
import os
from pathlib import Path

from volmorph.storage.base.opening import absent, allow, numbered, only
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.formats.bdv import open_bdv_n5
from volmorph.storage.formats.datasets.n5 import N5Source
from volmorph.storage.formats.datasets.n5_attributes import attributes_of, calibration_of
from volmorph.storage.formats.datasets.packing import unpacked


def is_n5_folder(path: Path) -> bool:
    """Tell whether a folder is an N5 dataset or group. A group needs no attributes of its own."""
    in_container = any(folder.suffix.lower() == ".n5" for folder in (path, *path.parents))
    try:
        return path.is_dir() and (in_container or bool(attributes_of(path).keys() & {"n5", "dataType"}))
    except ValueError:
        return False


def open_n5(folder: Path, choice: Choice) -> Source:
    if image := open_bdv_n5(folder, choice):
        return image
    if "dimensions" in attributes_of(folder):
        allow(choice, folder, "an N5 dataset")
        return _dataset(folder)
    allow(choice, folder, "an N5 group", "array", "level")
    if choice.array is None and (levels := _levels(folder)):
        return _dataset(numbered(levels, choice.level or 0, "level", folder))
    name = choice.array or only(n5_members(folder), folder, "an N5 group")
    if not (folder / name).is_dir():
        raise absent(name, n5_members(folder), folder)
    return open_n5(folder / name, choice._replace(array=None))


def n5_members(group: Path) -> list[str]:
    """List the datasets of a group, counting a pyramid as one."""
    found = []
    for folder, inside, _ in os.walk(group):
        if "dimensions" in attributes_of(path := Path(folder)) or (path != group and _levels(path)):
            found.append(path.relative_to(group).as_posix())
            inside.clear()
    return sorted(found)


def _dataset(folder: Path) -> Source:
    source, attributes = N5Source(folder), attributes_of(folder)
    source.calibration = calibration_of(folder, attributes)
    return unpacked(source, attributes, folder)


def _levels(group: Path) -> list[Path]:
    folders = (group / f"s{level}" for level in itertools.count())
    return list(itertools.takewhile(lambda folder: "dimensions" in attributes_of(folder), folders))
