"""Any reader with a shape, a dtype and slicing, such as a dataset of h5py."""

import operator
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.dtypes import native
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.windows import Window


class SliceableSource(Source):
    """A source over any sliceable reader. One thread reads at a time, as it may keep a file position."""

    place = None

    def __init__(self, reader: Any) -> None:
        self._reader, self._lock = reader, threading.Lock()
        self.shape = tuple(map(operator.index, reader.shape))
        self.dtype = native(np.dtype(getattr(reader.dtype, "numpy_dtype", reader.dtype)))
        chunks = getattr(reader, "chunks", None)
        is_grid = isinstance(chunks, tuple | list) and len(chunks) == len(self.shape)
        self.gridded = is_grid and all(isinstance(n, int | np.integer) and n > 0 for n in chunks or ())
        self.chunks = tuple(map(int, chunks or ())) if self.gridded else (1,) * len(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return SliceableSource, (self._reader,)

    def fingerprint(self) -> None:
        """Return None, since nothing tells whether the reader's voxels have changed."""

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        with self._lock:  # held until the copy is made, as the reader may reuse its buffer
            block = np.asarray(self._reader[window])
            if (block.shape, native(block.dtype)) != (out.shape, self.dtype):
                raise ValueError(
                    f"the {type(self._reader).__name__} gave {block.dtype} of shape {block.shape} where its "
                    f"dtype and the slices call for {self.dtype} of shape {out.shape}; wrap it in an object "
                    "whose shape and dtype are those of what it gives"
                )
            out[...] = block

    def describe(self) -> dict[str, str]:
        return {"reader": type(self._reader).__name__}
