"""Reading windows of a TIFF file in bounded memory."""

import functools
import itertools
import threading
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.contents import digest
from volmorph.storage.source import ChunkCache, Source
from volmorph.storage.tiff_layout import Layout, Page, read_layout
from volmorph.windows import Shape, Window, ceil_div, shape_of, within

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Raw rows pass through a buffer of about this size. A memory map would count towards the process's memory.
_BAND_BYTES = 1 << 20

_layout_lock = threading.Lock()


def is_tiff(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in _SIGNATURES or path.suffix.lower() in (".tif", ".tiff")


class TiffSource(Source):
    """Holds only the path; each process finds the pages for itself, once for each state of the file."""

    gridded = False

    def __init__(self, path: Path) -> None:
        self._path = self.place = path
        layout = _current_layout(path)
        self.shape = layout.shape
        self.dtype = layout.dtype.newbyteorder("=")
        self._description = layout.description
        chunks = [1] * len(self.shape)
        for page_axis, axis in _page_axes(layout).items():
            chunks[axis] = min(max(page.segment[page_axis] for page in layout.pages), self.shape[axis])
        self.chunks = tuple(chunks)

    def fingerprint(self) -> str | None:
        facts = self._path.stat()
        return digest([facts.st_size, facts.st_mtime_ns])

    def describe(self) -> dict[str, str]:
        return dict(self._description)

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size == 0:
            return
        layout = self._unchanged_layout()
        axes = _page_axes(layout)
        part = tuple(window[axes[i]] if i in axes else slice(0, 1) for i in range(5))
        stacked = min(axes.values(), default=len(self.shape))
        numbers = np.arange(len(layout.pages)).reshape(self.shape[:stacked])[window[:stacked]].ravel()

        with self._path.open("rb") as file:
            for number, image in zip(numbers, out.reshape(-1, *shape_of(part)), strict=True):
                page = layout.pages[number]
                read_page = _read_rows if page.decode is None else _read_segments
                try:
                    read_page(file, layout, page, part, image)
                except MemoryError:
                    raise
                except Exception as error:  # Each codec raises its own kind.
                    raise OSError(f"cannot read page {number} of {self._path}: {error}") from error

    def _unchanged_layout(self) -> Layout:
        try:
            layout = _current_layout(self._path)
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{self._path} was deleted after it was opened") from error
        except ValueError as error:
            raise OSError(f"{self._path} has changed since it was opened: {error}") from error
        if (layout.shape, layout.dtype.newbyteorder("=")) != (self.shape, self.dtype):
            raise OSError(
                f"{self._path} has changed since it was opened, from {self.shape} {self.dtype} "
                f"to {layout.shape} {layout.dtype.name}; open it again"
            )
        return layout


def _current_layout(path: Path) -> Layout:
    status = path.stat()
    # The lock keeps every thread of a fresh worker from parsing the same file at once.
    with _layout_lock:
        return _layout_of(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=16)
def _layout_of(path: Path, state: tuple[int, ...]) -> Layout:
    return read_layout(path)


def _page_axes(layout: Layout) -> dict[int, int]:
    """For each axis of a page that is longer than 1, the axis of the volume that it is."""
    return dict(zip(_long_axes(layout.page_shape)[::-1], _long_axes(layout.shape)[::-1], strict=False))


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


def _read_rows(file: BinaryIO, layout: Layout, page: Page, part: Window, out: NDArray[Any]) -> None:
    _, depth, rows, columns, samples = layout.page_shape
    row_bytes = columns * samples * layout.dtype.itemsize
    band = max(_BAND_BYTES // row_bytes, 1)
    for i, j in np.ndindex(out.shape[:2]):
        plane = (part[0].start + i) * depth + part[1].start + j
        file.seek(int(page.offsets[0]) + (plane * rows + part[2].start) * row_bytes)
        for top in range(0, out.shape[2], band):
            target = out[i, j, top : top + band]
            voxels = np.frombuffer(_read_exactly(file, len(target) * row_bytes), layout.dtype)
            target[...] = voxels.reshape(-1, columns, samples)[:, part[3], part[4]]


def _read_segments(file: BinaryIO, layout: Layout, page: Page, part: Window, out: NDArray[Any]) -> None:
    assert page.decode is not None
    grid = tuple(map(ceil_div, layout.page_shape, page.segment))
    spans = [range(s.start // n, ceil_div(s.stop, n)) for s, n in zip(part, page.segment, strict=True)]
    for position in itertools.product(*spans):
        segment = tuple(slice(i * n, (i + 1) * n) for i, n in zip(position, page.segment, strict=True))
        overlap = tuple(
            slice(max(s.start, t.start), min(s.stop, t.stop)) for s, t in zip(segment, part, strict=True)
        )
        index = int(np.ravel_multi_index(position, grid))
        if page.lengths[index] == 0:
            out[within(part, overlap)] = page.fill
            continue
        file.seek(int(page.offsets[index]))
        voxels = page.decode(_read_exactly(file, int(page.lengths[index])), index)[0]
        out[within(part, overlap)] = voxels[np.newaxis][within(segment, overlap)]


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError("the file is truncated")
    return data
