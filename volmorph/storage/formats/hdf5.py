"""Datasets of an HDF5 file, through h5py."""

import contextlib
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Calibration
from volmorph.storage.base.contiguous import row_chunks
from volmorph.storage.base.dtypes import native
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import (
    RefusalError,
    absent,
    allow,
    library,
    only,
    parsing,
    reopening,
    require_numbers,
    require_same,
    shortened,
    state_of,
)
from volmorph.storage.base.source import Choice, ChunkCache, Source
from volmorph.storage.files.retry import retrying
from volmorph.windows import Window

_KIND = "an HDF5 file"


def is_hdf5(head: bytes) -> bool:
    """Look for HDF5's signature, which may follow a user block, as in MATLAB's files."""
    return any(head.startswith(b"\x89HDF\r\n\x1a\n", at) for at in (0, 512, 1024, 2048))


def open_hdf5(path: Path, choice: Choice) -> Source:
    allow(choice, path, _KIND, "array")
    name = choice.array
    with _opened(path) as file, parsing(path, _KIND):
        node = file.get(name or "/")
        if node is None:
            raise absent(name, _arrays(file), path)
        inside = None if hasattr(node, "shape") else _arrays(node)
    if inside is not None:
        found = only(inside, path / name, "an HDF5 group") if name else only(inside, path, _KIND)
        name = f"{name}/{found}" if name else found
    return Hdf5Source(path, name)


class Hdf5Source(Source):
    """An HDF5 dataset. Each read opens the file, so that no lock or handle is held in between."""

    # h5py guesses small chunks, which would make far too many files of a result.
    gridded = False

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.place, self._name = path, path, name
        with _opened(path) as file, parsing(path / name, _KIND):
            dataset = file[name]
            require_numbers(dataset.dtype)
            if dataset.shape is None:
                raise RefusalError("is not a volume: it has no shape")
            self.shape, self.dtype = dataset.shape, native(dataset.dtype)
            self.chunks = dataset.chunks or row_chunks(self.shape, self.dtype.itemsize)
            self.calibration = _calibration(dataset)
            self._holder = Path(dataset.file.filename)  # another file, if the name is a link
            self._is_scattered = bool(dataset.is_virtual or dataset.external)
            for part in dataset.virtual_sources() if dataset.is_virtual else ():
                # HDF5 would read what is missing as the fill value.
                if "%" not in part.file_name and not (self._holder.parent / part.file_name).exists():
                    raise RefusalError(f"keeps voxels in {part.file_name}, which does not exist")
            settings = dataset.id.get_create_plist()
            filters = [settings.get_filter(k) for k in range(settings.get_nfilters())]
            self._codecs = ", ".join(
                label.decode(errors="replace") or str(code) for code, *_, label in filters
            )

    def fingerprint(self) -> str | None:
        return (
            None if self._is_scattered else digest([self._name, state_of(self._path), state_of(self._holder)])
        )

    def describe(self) -> dict[str, str]:
        return {"format": "HDF5", "array": self._name, "codecs": self._codecs or "none"}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size:
            retrying(lambda: self._read(window, out))

    def _read(self, window: Window, out: NDArray[Any]) -> None:
        name = self._path / self._name
        with reopening(name), _opened(self._path) as file:
            if not hasattr(dataset := file.get(self._name), "shape"):
                raise FileNotFoundError
            require_same((self.shape, self.dtype), (dataset.shape, native(dataset.dtype)))
            try:
                dataset.read_direct(out, window or None)
            except OSError as error:
                lacks_codec = any(word in str(error) for word in ("plugin", "not registered", "directory"))
                hint = f"; its codecs ({self._codecs}) may need: pip install hdf5plugin" * lacks_codec
                raise OSError(f"cannot read {name}: {error}{hint}") from error


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    h5py = library("h5py", "h5py", path)
    with contextlib.suppress(ImportError):
        importlib.import_module("hdf5plugin")  # registers blosc, lz4, bitshuffle and more
    with parsing(path, _KIND):
        file = h5py.File(path, "r")
    with file:
        yield file


def _arrays(group: Any) -> list[str]:
    """List the numeric datasets. Lists of angles and the like are left out if there is an image."""
    ranks: dict[str, int] = {}

    def note(name: str, _: Any) -> None:
        node = group.get(name)
        if getattr(node, "shape", None) and node.dtype.kind in "biufc":
            ranks[name] = node.ndim

    group.visititems_links(note)
    return sorted([name for name, rank in ranks.items() if rank > 1] or ranks)


def _calibration(dataset: Any) -> Calibration:
    names = _names(dataset)
    spacing: list[float | None] = [None] * dataset.ndim
    sizes = np.atleast_1d(dataset.attrs.get("element_size_um", ()))
    if sizes.dtype.kind in "iuf":
        # It has z, y and x even for a plane.
        for axis, size in zip(Calibration.stated(names).spatial[::-1], sizes.ravel()[::-1], strict=False):
            spacing[axis] = shortened(size)
    return Calibration.stated(names, spacing, ["micrometer"] * dataset.ndim)


def _names(dataset: Any) -> list[Any]:
    """Return the axes' names from HDF5's own labels, or else ilastik's, or else Data Exchange's."""
    if any(labels := [axis.label for axis in dataset.dims]):
        return labels
    names = []
    with contextlib.suppress(KeyError, TypeError, ValueError):
        names = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
    if not names and isinstance(text := dataset.attrs.get("axes"), str | bytes):
        names = (text.decode(errors="replace") if isinstance(text, bytes) else text).split(":")
    return names if len(names) == dataset.ndim else labels
