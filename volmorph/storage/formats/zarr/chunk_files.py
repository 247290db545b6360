"""The files of a zarr array, one for each chunk or shard: their names, and their checksums."""

import errno
import io
import math
import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.fingerprint import chunks_among, encoding_of, metadata_of
from volmorph.storage.base.manifest import ABSENT, UNREADABLE, Checksums, crc32c
from volmorph.storage.files.places import File, Place, chunks_home, files, read
from volmorph.storage.files.retry import refusal, retrying
from volmorph.windows import Shape, Window, ceil_div, coarser, shape_of

_CRC_BYTES = 4
NO_CHUNK = 2**64 - 1
"""The offset, in a shard's index, of a chunk that the shard does not hold."""


class ChunkFiles:
    """The files in `home` of the array with this metadata. It can be pickled to workers.

    Checksums are for arrays that volmorph wrote. In format 3 each chunk ends in its own, so a writer learns
    a file's checksum from a few of its bytes. That of a shard is the checksum of those of its chunks.
    """

    def __init__(self, home: Place, metadata: dict[str, Any]) -> None:
        self.home, self.shape, self._encoding = home, tuple(metadata["shape"]), encoding_of(metadata)
        is_3 = metadata["zarr_format"] == 3
        unit = metadata["chunk_grid"]["configuration"]["chunk_shape"] if is_3 else metadata["chunks"]
        self.itemsize: int = np.dtype(metadata["data_type" if is_3 else "dtype"]).itemsize
        self.unit: Shape = tuple(max(n, 1) for n in unit)
        self.grid: Shape = tuple(map(ceil_div, self.shape, self.unit))
        self._has_crc, self._chunks_in_shard = is_3, 0
        if is_3:
            codecs = metadata["codecs"]
            if codecs[0]["name"] == "sharding_indexed":
                chunks, codecs = (codecs[0]["configuration"][key] for key in ("chunk_shape", "codecs"))
                self._chunks_in_shard = math.prod(map(ceil_div, self.unit, (max(n, 1) for n in chunks)))
            has_our_codecs = [codec["name"] for codec in codecs] == ["bytes", "blosc", "crc32c"]
        else:
            compressor, (_, separator) = metadata.get("compressor") or {}, self._encoding
            has_our_codecs = compressor.get("id") == "blosc" and separator == "/"
        self.may_be_ours: bool = has_our_codecs
        """Whether it has volmorph's codecs. If not, any provenance in it was copied from another array."""

    @classmethod
    def found_in(cls, folder: Place) -> "ChunkFiles | None":
        """Return None unless the folder is a zarr array whose metadata can be understood."""
        try:
            return cls(chunks_home(folder), metadata_of(folder) or {})
        except (AttributeError, LookupError, TypeError, ValueError):
            return None

    def name(self, index: Shape) -> str:
        kind, separator = self._encoding
        return separator.join(["c"] * (kind == "default") + [str(n) for n in index]) or "0"

    def names(self, chosen: Any) -> list[str]:
        """Return the names of the files at which a mask over the grid is true."""
        return [self.name(tuple(index)) for index in np.argwhere(chosen)]

    def among(self, listed: dict[str, File]) -> dict[str, Shape]:
        """Return the listed names that are files of the array, each with its place in the grid."""
        rank = len(self.shape)
        found = {
            name: tuple(map(int, re.findall(r"\d+", name)))[:rank]
            for name in chunks_among(listed, self._encoding)
        }
        return {
            name: at for name, at in found.items() if len(at) == rank and all(map(operator.lt, at, self.grid))
        }

    def present(self) -> NDArray[np.bool_]:
        """Return a mask over the grid of the files that are there now."""
        found = np.zeros(self.grid, bool)
        for index in self.among(files(self.home)).values():
            found[index] = True
        return found

    def within(self, window: Window) -> Iterator[tuple[Shape, str]]:
        """Yield each file of a window of voxels: its place among those, and its name."""
        span = coarser(window, self.unit)
        for at in np.ndindex(shape_of(span)):
            yield at, self.name(tuple(s.start + n for s, n in zip(span, at, strict=True)))

    def checked(self, window: Window) -> Checksums:
        """Read the files of a window of voxels whole, and return their checksums."""
        found = np.empty(shape_of(coarser(window, self.unit)), np.int64)
        for at, name in self.within(window):
            found[at] = self.checksum(name, is_checked=True)
        return found

    def checksum(self, name: str, is_checked: bool = False) -> int:
        """Return a file's checksum, ABSENT or UNREADABLE. `is_checked` verifies it against the data."""
        file = self.home / name
        if not isinstance(file, Path):
            try:
                data = read(file)
            except OSError as error:
                if not file.is_web or refusal(error) is None:
                    raise
                return ABSENT  # it is how some servers say so
            return ABSENT if data is None else self.checksum_in(io.BytesIO(data), is_checked)

        def once() -> int:
            with open(file, "rb", buffering=0 if self._has_crc and not is_checked else -1) as opened:
                return self.checksum_in(opened, is_checked)

        try:
            return retrying(once)
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError as error:
            if is_checked and error.errno == errno.EIO:  # a bad sector
                return UNREADABLE
            raise

    def checksum_in(self, opened: IO[bytes], is_checked: bool = False) -> int:
        """Return the checksum that a file states, if `is_checked` after making sure that it is true."""
        if not self._has_crc:
            return crc32c(opened.read())
        size = opened.seek(0, os.SEEK_END)
        if not self._chunks_in_shard:
            return _stated(opened, 0, size, is_checked)
        start = size - 16 * self._chunks_in_shard - _CRC_BYTES
        if _stated(opened, start, size, is_checked=True) == UNREADABLE:
            return UNREADABLE
        opened.seek(start)
        index = np.frombuffer(opened.read(16 * self._chunks_in_shard), "<u8").reshape(-1, 2)
        found, held = np.full(len(index), ABSENT, "<i8"), index[:, 0] != np.uint64(NO_CHUNK)
        found[held] = [_stated(opened, at, at + n, is_checked) for at, n in index[held].tolist()]
        return UNREADABLE if UNREADABLE in found else crc32c(found)


def holds_data(block: NDArray[Any], part: Window) -> bool:
    """Tell whether any bit of a part is set, as in a negative zero. A chunk with none gets no file."""
    bits: Any = block.view(f"u{block.itemsize}")
    bits = bits[(*part, ...)]
    return bool(bits[(*[0] * (bits.ndim - 1), ...)].any() or bits.any())  # most data shows in the first row


def _stated(opened: IO[bytes], start: int, stop: int, is_checked: bool) -> int:
    """Return the checksum in which these bytes end."""
    if not 0 <= start < stop - _CRC_BYTES:
        return UNREADABLE
    opened.seek(start if is_checked else stop - _CRC_BYTES)
    actual = crc32c(opened.read(stop - _CRC_BYTES - start)) if is_checked else None
    stated = int.from_bytes(opened.read(_CRC_BYTES), "little")
    return stated if actual in (None, stated) else UNREADABLE
