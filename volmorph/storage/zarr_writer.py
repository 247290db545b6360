"""Writing a zarr array, format 3, from many tasks at once."""

import json
import math
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from volmorph.storage.paths import UNFINISHED, absolute, sync_folder
from volmorph.windows import Shape, Window, shape_of

# Blosc counts bytes in an int32, and adds a header of 16.
_BLOSC_LIMIT = 2**31 - 1 - 16


class ZarrWriter:
    """Writes an array into an empty folder, which is no zarr array to anybody until `finish`.

    A writer can be shared by threads and pickled to workers. `durable=False` skips fsync, for scratch data.
    """

    shape: Shape
    dtype: np.dtype[Any]
    unit: Shape
    """What one file holds, a shard or else a chunk, and so what exactly one task must own."""

    def __init__(
        self,
        folder: Path,
        shape: Shape,
        dtype: DTypeLike,
        chunks: Shape,
        shards: Shape | None = None,
        *,
        durable: bool = True,
    ) -> None:
        self.shape = tuple(map(operator.index, shape))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        if self.dtype.kind not in "biuf" or self.dtype.itemsize > 8:
            raise TypeError(f"dtype {self.dtype} cannot be saved; use bool, an integer or float16/32/64")
        chunks = _lengths("chunks", chunks, self.shape)
        if math.prod(chunks) * self.dtype.itemsize > _BLOSC_LIMIT:
            raise ValueError(
                f"chunks={chunks} of {self.dtype} reach blosc's limit of 2 GiB; use smaller chunks"
            )
        if shards is not None:
            shards = _lengths("shards", shards, self.shape)
            if any(s % c for s, c in zip(shards, chunks, strict=True)):
                raise ValueError(f"shards={shards} must be a multiple of chunks={chunks} along every axis")
        self.unit = shards or chunks
        self._metadata = _metadata(self.shape, self.dtype, chunks, shards)
        self._durable = durable

        self._folder = absolute(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        if any(self._folder.iterdir()):
            raise FileExistsError(f"folder {self._folder} is not empty")
        (self._folder / UNFINISHED).touch()

    def write(self, window: Window, block: NDArray[Any]) -> None:
        """Store `block`, which may be reused on return. Writing a window again does no harm."""
        import tensorstore as ts

        self._check_alignment(window)
        if block.shape != shape_of(window):
            raise ValueError(f"block has shape {block.shape}, but its window has shape {shape_of(window)}")
        block = block.astype(self.dtype, casting="equiv", copy=False)
        self._check_marker()
        if block.size == 0:
            return
        if self.dtype == bool and block.view(np.uint8).max() > 1:
            block = block.view(np.uint8) != 0

        spec = {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": str(self._folder), "file_io_sync": self._durable},
            "metadata": self._metadata,
        }
        try:
            # Opening touches no file. A handle that ends with this call cannot keep anything of `block`,
            # so tensorstore may encode straight from it.
            store = ts.open(spec, open=True, assume_metadata=True).result()
            store[window].write(block, can_reference_source_data_indefinitely=True).result()
        except MemoryError:
            raise
        except Exception as error:  # tensorstore reports a full disk, say, as a ValueError.
            cause = str(error).partition(" [source locations")[0]
            raise OSError(f"cannot write to {self._folder}: {cause}") from error
        # tensorstore makes a deleted folder anew without complaint.
        self._check_marker()

    def finish(self) -> None:
        """Make the folder a zarr array. Call it once, after every write has returned."""
        self._check_marker()
        draft = self._folder / "zarr.json.draft"
        with draft.open("w") as file:
            json.dump(self._metadata, file, indent=2)
            if self._durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(self._folder / "zarr.json")
        (self._folder / UNFINISHED).unlink()
        if self._durable:
            # A folder of chunks lost to a power cut would read as zeros.
            for folder, _, _ in os.walk(self._folder):
                sync_folder(folder)

    def _check_alignment(self, window: Window) -> None:
        aligned = len(window) == len(self.shape) and all(
            0 <= s.start <= s.stop <= n and s.start % unit == 0 and (s.stop % unit == 0 or s.stop == n)
            for s, unit, n in zip(window, self.unit, self.shape, strict=True)
        )
        if not aligned:
            bounds = ", ".join(f"{s.start}:{s.stop}" for s in window)
            raise ValueError(
                f"window [{bounds}] is not aligned to the files of {self.unit} in an array of {self.shape}; "
                "tasks that share a chunk or shard would overwrite each other"
            )

    def _check_marker(self) -> None:
        if not (self._folder / UNFINISHED).exists():
            raise FileNotFoundError(
                f"the output being written at {self._folder} is gone: it was deleted or already finished, "
                "or this worker does not see the same file system as the client"
            )


def _lengths(name: str, value: Iterable[int], shape: Shape) -> Shape:
    message = f"{name}={value!r} must be {len(shape)} positive integers, one for each axis of shape {shape}"
    try:
        lengths = tuple(map(operator.index, value))
    except TypeError:
        raise ValueError(message) from None
    if len(lengths) != len(shape) or any(n < 1 for n in lengths):
        raise ValueError(message)
    return lengths


def _metadata(shape: Shape, dtype: np.dtype[Any], chunks: Shape, shards: Shape | None) -> dict[str, Any]:
    raw = {"name": "bytes", "configuration": {"endian": "little"}}
    # Without a checksum, blosc decodes a flipped bit to wrong voxels and no error.
    checksum = {"name": "crc32c"}
    codecs: list[Any] = [raw, _blosc(dtype), checksum]
    if shards:
        sharding = {
            "chunk_shape": list(chunks),
            "codecs": codecs,
            "index_codecs": [raw, checksum],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shards or chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": dtype.type(0).item(),
        "codecs": codecs,
        "attributes": {},
    }


def _blosc(dtype: np.dtype[Any]) -> dict[str, Any]:
    # Grey data barely compresses, so speed decides; a mask shrinks several times more under zstd.
    if dtype.kind == "b":
        settings = {"cname": "zstd", "clevel": 2, "shuffle": "bitshuffle"}
    else:
        settings = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"}
    return {"name": "blosc", "configuration": {**settings, "typesize": dtype.itemsize, "blocksize": 0}}
