"""Reads whole, large chunks of a local array that has volmorph's own codecs, without tensorstore."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.files.requests import concurrently
from volmorph.storage.formats.zarr import codec
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles
from volmorph.windows import Window, shape_of, tiles, whole

_MOST_AT_ONCE = 8


@dataclass(frozen=True)
class WholeChunks:
    folder: Path
    files: ChunkFiles

    @classmethod
    def of(cls, folder: Path, array: Any) -> "WholeChunks | None":
        """Return None unless this array of zarr-python's is of that kind."""
        if (
            array.metadata.zarr_format != 3
            or array.shards
            or array.dtype == bool
            or sys.byteorder != "little"
        ):
            return None
        files = ChunkFiles.found_in(folder)
        if not files or not files.may_be_ours or math.prod(files.unit) * files.itemsize < codec.LARGE_CHUNK:
            return None
        is_big = array.metadata.codecs[0].to_dict().get("configuration", {}).get("endian") == "big"
        return None if is_big else cls(folder, files)

    def read(self, window: Window, out: NDArray[Any]) -> bool:
        """Return False if the window cuts a chunk, or if a file is absent or bad. tensorstore tells why."""
        unit = self.files.unit
        spans = zip(window, unit, self.files.shape, strict=True)
        if any(s.start % u or (s.stop % u and s.stop != n) for s, u, n in spans):
            return False

        def read_one(item: tuple[tuple[Any, str], Window]) -> bool:
            (_, name), tile = item
            try:
                data = (self.folder / name).read_bytes()
            except OSError:
                return False
            if out.shape == unit:
                return codec.decode_into(data, out)
            is_sound = codec.decode_into(data, chunk := np.empty(unit, out.dtype))
            out[tile] = chunk[whole(shape_of(tile))]
            return is_sound

        items = list(zip(self.files.within(window), tiles(out.shape, unit), strict=True))
        if len(items) == 1:
            return read_one(items[0])
        return all(concurrently(read_one, items, min(max(len(items) // 3, 1), _MOST_AT_ONCE)))
