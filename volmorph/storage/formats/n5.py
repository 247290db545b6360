"""N5 datasets, through tensorstore. N5 lists the fastest axis first, so all its lists are reversed here."""

from __future__ import annotations

import itertools
import json
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Calibration
from volmorph.storage.base.cache import once_per_run
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import (
    absent,
    allow,
    coarsened,
    numbered,
    only,
    parsing,
    reopening,
    require_same,
)
from volmorph.storage.base.source import Choice, ChunkCache, Source
from volmorph.storage.base.tensorstore import cause_of, open_chunked, read_chunked
from volmorph.storage.files.places import files, read
from volmorph.storage.files.retry import retrying
from volmorph.windows import Window

if TYPE_CHECKING:
    import tensorstore as ts

_ATTRIBUTES = "attributes.json"


def is_n5_folder(path: Path) -> bool:
    """Tell whether a folder is an N5 dataset or group. A group needs no attributes of its own."""
    in_container = any(folder.suffix.lower() == ".n5" for folder in (path, *path.parents))
    try:
        return path.is_dir() and (in_container or bool(_attributes(path).keys() & {"n5", "dataType"}))
    except ValueError:
        return False


def open_n5(folder: Path, choice: Choice) -> Source:
    if "dimensions" in _attributes(folder):
        allow(choice, folder, "an N5 dataset")
        return N5Source(folder)
    allow(choice, folder, "an N5 group", "array", "level")
    if choice.array is None and (levels := _levels(folder)):
        return N5Source(numbered(levels, choice.level or 0, "level", folder))
    name = choice.array or only(n5_members(folder), folder, "an N5 group")
    if not (folder / name).is_dir():
        raise absent(name, n5_members(folder), folder)
    return open_n5(folder / name, choice._replace(array=None))


def n5_members(group: Path) -> list[str]:
    """List the datasets of a group, counting a pyramid as one."""
    found = []
    for folder, inside, _ in os.walk(group):
        if "dimensions" in _attributes(path := Path(folder)) or (path != group and _levels(path)):
            found.append(path.relative_to(group).as_posix())
            inside.clear()
    return sorted(found)


class N5Source(Source):
    """An N5 dataset, which is opened afresh for each run, as a `ZarrSource` is."""

    gridded = True

    def __init__(self, folder: Path) -> None:
        self._folder, self.place, self._key = folder, folder, uuid.uuid4().hex
        store, attributes = self._store(None), _attributes(folder)
        self.shape, self.dtype = store.shape, np.dtype(store.dtype.numpy_dtype)
        self.chunks = tuple(attributes["blockSize"][::-1])
        self._codec = str(attributes["compression"]["type"])
        self.calibration = _calibration(folder, attributes, len(self.shape))

    def fingerprint(self) -> str | None:
        return digest(sorted(files(self._folder).items()))

    def describe(self) -> dict[str, str]:
        return {"format": "N5", "codecs": self._codec}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        def read() -> None:
            store = once_per_run(cache, self._key, lambda: self._same(cache)) if cache else self._same(None)
            read_chunked(store, window, out, str(self._folder))

        if out.size:
            retrying(read)

    def _same(self, cache: ChunkCache | None) -> ts.TensorStore:
        with reopening(self._folder):
            (self._folder / _ATTRIBUTES).stat()
            store = self._store(cache)
            require_same((self.shape, self.dtype), (store.shape, store.dtype.numpy_dtype))
        return store

    def _store(self, cache: ChunkCache | None) -> ts.TensorStore:
        try:
            return open_chunked("n5", self._folder, cache).T
        except ValueError as error:
            raise ValueError(
                f"{self._folder} has damaged or unsupported N5 metadata: {cause_of(error)}"
            ) from error


def _attributes(folder: Path) -> dict[str, Any]:
    with parsing(folder / _ATTRIBUTES, "N5 metadata"):
        text = read(folder / _ATTRIBUTES)
        return {} if text is None else {**json.loads(text)}


def _levels(group: Path) -> list[Path]:
    folders = (group / f"s{level}" for level in itertools.count())
    return list(itertools.takewhile(lambda folder: "dimensions" in _attributes(folder), folders))


def _calibration(folder: Path, own: dict[str, Any], ndim: int) -> Calibration:
    """Read COSEM's `transform`, N5 Viewer's `pixelResolution`, or Neuroglancer's `resolution`."""

    def column(value: Any, order: int = -1) -> list[Any]:
        if isinstance(value, list) and len(value) == ndim:
            return value[::order]
        return [value if isinstance(value, str) else None] * ndim

    if isinstance(transform := own.get("transform"), dict):
        order = -1 if transform.get("ordering") == "F" else 1
        names, spacing, units, origin = (
            column(transform.get(key), order) for key in ("axes", "scale", "units", "translate")
        )
        return Calibration.stated(names, spacing, units, origin)

    facts = {**(_attributes(folder.parent) if folder in _levels(folder.parent) else {}), **own}
    resolution, unit = facts.get("resolution"), facts.get("units", facts.get("unit"))
    if viewer := facts.get("pixelResolution"):
        resolution, unit = (
            (viewer.get("dimensions"), viewer.get("unit")) if isinstance(viewer, dict) else (viewer, unit)
        )
    base = Calibration.stated(
        column(facts.get("axes")), column(resolution), column(unit), column(facts.get("offset"))
    )
    # A dataset's own `resolution` is final. The others are those of the finest level.
    if "resolution" in own and not viewer:
        return base
    factors = Calibration.stated(base.names, column(own.get("downsamplingFactors"))).spacing
    return coarsened(base, factors)
