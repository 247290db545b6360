"""One dataset of an HDF5 file, through h5py."""

import contextlib
import json
import os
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
    parsing,
    reopening,
    require_numbers,
    require_same,
    shortened,
    state_of,
)
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.files.retry import retrying
from volmorph.storage.formats.datasets.hdf5_file import KIND, member, opened, text_of
from volmorph.storage.formats.datasets.hdf5_parts import external_folder, parts_of
from volmorph.windows import Window


class Hdf5Source(Source):
    """The stored numbers of a dataset. Each read opens the file, so no lock or handle is held in between."""

    # h5py guesses small chunks, which would make far too many files of a result.
    gridded = False

    def __init__(self, path: Path, name: str, file: Any) -> None:
        """Describe the dataset `name`. `file` is the open file at `path`, and is not kept."""
        self._path, self.place, self._name = path, path, name
        with parsing(path, KIND):
            dataset = member(file, name)
        if not hasattr(dataset, "shape"):
            raise FileNotFoundError(f"{path / name} does not exist")
        with parsing(path / name, KIND):
            require_numbers(dtype := dtype_of(dataset))
            if dataset.shape is None:
                raise RefusalError("is not a volume: it has no shape")
            self.shape, self.dtype = dataset.shape, native(dtype)
            self.chunks = dataset.chunks or row_chunks(self.shape, self.dtype.itemsize)
            self.calibration = _calibration(dataset)
            self._external_folder = external_folder(dataset)
            files, self._filters = parts_of(dataset)
            # The files do not include `path` if the name is a link to another.
            self._files = [path, *sorted(files)]

    def fingerprint(self) -> str | None:
        return digest([self._name, *map(state_of, self._files)])

    def describe(self) -> dict[str, str]:
        return {"format": "HDF5", "array": self._name, "codecs": ", ".join(self._filters.values()) or "none"}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size:
            retrying(lambda: self._read(window, out))

    def _read(self, window: Window, out: NDArray[Any]) -> None:
        name = self._path / self._name
        with reopening(name), opened(self._path) as file:
            dataset = self._dataset(file)
            require_same((self.shape, self.dtype), (dataset.shape, native(dataset.dtype)))
            files = parts_of(dataset, window).files if dataset.is_virtual or dataset.external else ()
            try:
                dataset.read_direct(out, window or None)
            except OSError as error:
                raise OSError(f"cannot read {name}: {self._missing_filters() or error}") from error
            if gone := [path for path in files if not path.exists()]:
                raise OSError(f"cannot read {name}: {gone[0]} was deleted while it was read")

    def _dataset(self, file: Any) -> Any:
        import h5py

        if self._external_folder and self._name in file:
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_efile_prefix(os.fsencode(self._external_folder))
            return h5py.Dataset(h5py.h5d.open(file.id, self._name.encode(), access))
        if not hasattr(dataset := member(file, self._name), "shape"):
            raise FileNotFoundError
        return dataset

    def _missing_filters(self) -> str:
        from h5py import h5z

        names = [
            f"{code}" + f" ({name.partition(';')[0]})" * (name != str(code))
            for code, name in self._filters.items()
            if not h5z.filter_avail(code)
        ]
        way = "`pip install hdf5plugin` has the common ones, and HDF5_PLUGIN_PATH names a folder of others"
        return f"it needs the HDF5 filter {', '.join(names)}, which is not installed; {way}" * bool(names)


def dtype_of(dataset: Any) -> np.dtype[Any]:
    """Return a dataset's dtype, or plain bytes if NumPy has no equivalent, as for 24-bit integers."""
    try:
        dtype: np.dtype[Any] = dataset.dtype
    except (TypeError, ValueError):
        dtype = np.dtype(f"V{dataset.id.get_type().get_size()}")
    return dtype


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
        names = text_of(text).split(":")
    return names if len(names) == dataset.ndim else labels
