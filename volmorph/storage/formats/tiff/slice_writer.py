"""Writing a volume as a folder with a TIFF file for each slice, a band of rows at a time.

All slices have the same bytes around their voxels. So one is laid out by tifffile, and that frame is put
around each slice once its bands have come, in whatever order.
"""

import errno
import io
import math
import os
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import SAMPLE
from volmorph.storage.base.manifest import UNREADABLE, Checksums, Manifest, crc32c, shifted
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import put, read, remove, sync_folder
from volmorph.storage.formats.tiff.slices import DESCRIPTION, checked, slice_names
from volmorph.storage.formats.tiff.writer import Stack, imagej_metadata, resolution_of, sync_file
from volmorph.windows import Window

LARGEST_SLICE = 2**32 - 2**20
"""The bytes that classic TIFF's offsets reach, less room for the frame."""


class SliceWriter:
    """Fills a folder of slices, with the interface of `TiffWriter`. It resumes an earlier writer's work."""

    def __init__(self, folder: Path, stack: Stack) -> None:
        self.folder, self._stack, self._names = folder, stack, slice_names(stack.shape[0])
        self._row_bytes = math.prod(stack.row) * stack.stored_dtype.itemsize
        self._size = stack.nbytes // len(self._names)
        self._checksums, self._bytes_added = np.zeros((2, len(self._names)), np.int64)
        self.token = (read(folder / UNFINISHED) or b"").decode(errors="replace")
        if not self.token.isalnum():
            self.token = secrets.token_hex(8)
            put(folder / UNFINISHED, self.token.encode(), durable=True)
        remove(folder, set(os.listdir(folder)) - {UNFINISHED, *self._names} | {DESCRIPTION})
        self._head, self._tail = _frame(stack, self._size)

    def write(self, window: Window, block: NDArray[Any]) -> Checksums:
        """Store a block, whose window spans whole rows, and return the checksum of its rows in each slice."""
        checksums = np.empty(len(block), np.int64)
        for number, name in enumerate(self._names[window[0]]):
            rows = self._stack.stored(block[number])
            checksums[number] = crc32c(rows)
            self._put(name, {len(self._head) + window[1].start * self._row_bytes: rows.data})
        return checksums

    def checked(self, window: Window) -> Checksums:
        """Read a block back, and return what `write` has returned if its files are sound."""
        start, stop = (row * self._row_bytes for row in (window[1].start, window[1].stop))
        checksums = np.full(len(names := self._names[window[0]]), UNREADABLE, np.int64)
        for number, name in enumerate(names):
            try:
                with suppress(FileNotFoundError), (self.folder / name).open("rb") as opened:
                    opened.seek(len(self._head) + start)
                    checksums[number] = crc32c(opened.read(stop - start))
            except OSError as error:
                if error.errno != errno.EIO:  # a bad sector
                    raise
        return checksums

    def add(self, window: Window, checksums: Checksums) -> None:
        """Record the checksums from `write`, of this run or an earlier one. It is not thread-safe."""
        start, stop = (row * self._row_bytes for row in (window[1].start, window[1].stop))
        self._checksums[window[0]] ^= shifted(checksums, self._size - stop + len(self._tail))
        self._bytes_added[window[0]] += stop - start

    def finish(self) -> dict[str, Any]:
        """Flush the files, and return the manifest of their checksums. Call it once, after the last `add`."""
        end = len(self._head) + self._size
        for name in self._names:
            if not (self.folder / name).exists() or (self.folder / name).stat().st_size < end:
                raise OSError(f"{self.folder / name} was deleted or cut before it was published; run again")
            self._put(name, {0: self._head, end: self._tail})
            os.truncate(self.folder / name, end + len(self._tail))
            sync_file(self.folder / name)
        sync_folder(self.folder)
        frame = shifted(np.array(crc32c(self._head)), self._size + len(self._tail)) ^ crc32c(self._tail)
        checksums = self._checksums ^ frame
        # Where blocks of two runs overlap, their checksums do not add up.
        for number in np.flatnonzero(self._bytes_added != self._size):
            (checksums[number],) = checked(self.folder, self._names, (slice(number, number + 1),))
        return Manifest.of((end + len(self._tail),), checksums).to_json()

    def _put(self, name: str, pieces: dict[int, Any]) -> None:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        try:
            with open(os.open(self.folder / name, flags, 0o666), "r+b") as opened:
                for offset, data in pieces.items():
                    opened.seek(offset)
                    opened.write(data)
        except OSError as error:
            raise OSError(error.errno, f"cannot write {self.folder / name}: {error.strerror}") from error


class _Sparse(io.RawIOBase):
    """A file in memory that keeps only what is written to it, so a slice's voxels take no room."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self.size = self._at = 0

    def write(self, data: Any) -> int:
        self.pieces.append((self._at, data := bytes(data)))
        self._at += len(data)
        self.size = max(self.size, self._at)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def between(self, start: int, stop: int) -> bytes:
        found = bytearray(stop - start)
        for at, data in self.pieces:
            if (low := max(at, start)) < (high := min(at + len(data), stop)):
                found[low - start : high - start] = data[low - at : high - at]
        return bytes(found)


def _frame(stack: Stack, size: int) -> tuple[bytes, bytes]:
    """Return the bytes of a slice's file before and after its voxels."""
    import tifffile

    plane = replace(
        stack, shape=stack.shape[1:], calibration=replace(stack.calibration, axes=stack.calibration.axes[1:])
    )
    options: dict[str, Any] = {"metadata": None}
    if plane.is_imagej and plane.shape[-1] > 1:
        # Fiji takes the depth of a voxel from the first slice of a sequence.
        depth = {k: v for k, v in imagej_metadata(stack).items() if k in ("spacing", "zunit")}
        options = {"imagej": True, "metadata": imagej_metadata(plane) | depth}
        options["resolution"] = resolution_of(plane, None)
    elif resolution := resolution_of(plane, "centimeter"):
        options |= {"resolution": resolution, "resolutionunit": "CENTIMETER"}
    file: Any = _Sparse()
    found = tifffile.imwrite(
        file,
        shape=plane.shape,
        dtype=stack.stored_dtype,
        byteorder="<",
        bigtiff=False,
        photometric="rgb" if SAMPLE in stack.calibration.names else "minisblack",
        returnoffset=True,
        **options,
    )
    assert found is not None
    return file.between(0, found[0]), file.between(found[0] + size, file.size)
