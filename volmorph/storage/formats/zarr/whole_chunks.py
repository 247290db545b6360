"""Reading single, large chunks of a local array that has volmorph's own codecs, without tensorstore."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from volmorph.storage.formats.zarr import codec
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles
from volmorph.windows import Window


@dataclass(frozen=True)
class WholeChunks:
    folder: Path
    files: ChunkFiles

    @classmethod
    def of(cls, folder: Path, array: Any) -> "WholeChunks | None":
        """Return a reader for a zarr-python array, or None unless it has large chunks in our codecs."""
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
        """Fill `out`, or return False unless the window is one chunk whose file is there and sound.

        tensorstore then tells what is wrong, or reads several chunks within its own bound on memory.
        """
        unit = self.files.unit
        if out.shape != unit or any(span.start % n for span, n in zip(window, unit, strict=True)):
            return False
        ((_, name),) = self.files.within(window)
        try:
            data = (self.folder / name).read_bytes()
        except OSError:
            return False
        return codec.decode_into(data, out)
