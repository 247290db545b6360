"""Reading windows of a TIFF file in bounded memory."""

import functools
import itertools
import threading
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.contiguous import read_box, read_exactly
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import allow, reopening, require_same, state_of
from volmorph.storage.base.source import Choice, ChunkCache, Source
from volmorph.storage.formats.tiff.layout import State, TiffLayout, read_layout, state_now
from volmorph.storage.formats.tiff.page import Page
from volmorph.windows import Shape, Window, ceil_div, overlap, shape_of, within

_layout_lock = threading.Lock()


def open_tiff(path: Path, choice: Choice) -> Source:
    allow(choice, path, "a TIFF file", "series", "level")
    return TiffSource(path, choice.series, choice.level or 0)


class TiffSource(Source):
    """A TIFF image, held by its path. Each process finds the pages once for each state of the file."""

    gridded = False

    def __init__(self, path: Path, series: int | None = None, level: int = 0, is_slice: bool = False) -> None:
        self._path = self.place = path
        self._series, self._level, self._is_slice = series, level, is_slice
        layout = self._layout()
        self.shape, self.calibration, self.spare_axes = layout.shape, layout.calibration, layout.spare_axes
        self.stored_dtype, self.rescale = layout.dtype, layout.rescale
        self.dtype = layout.rescale.dtype if layout.rescale else layout.dtype
        self._description, self.caveats = layout.description, layout.caveats
        self._others = sorted(file for file, state in layout.others.items() if state)
        self._is_reordered = layout.is_reordered
        chunks = [1] * len(self.shape)
        for page_axis, axis in _page_axes(layout).items():
            chunks[axis] = min(max(page.segment[page_axis] for page in layout.pages), self.shape[axis])
        self.chunks = tuple(chunks)

    def fingerprint(self) -> str | None:
        part = [self._series, self._level] if self._series is not None or self._level else []
        reading = [repr(self.rescale)] * bool(self.rescale) + ["reordered"] * self._is_reordered
        others = [(file.name, state_of(file)) for file in self._others]
        return digest([*state_of(self._path), *part, *reading, *others])

    def describe(self) -> dict[str, str]:
        return dict(self._description)

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size == 0:
            return
        with reopening(self._path):
            layout = self._layout()
            require_same((self.shape, self.stored_dtype), (layout.shape, layout.dtype))
            if layout.rescale != self.rescale:
                raise ValueError("it calibrates its values in another way; open it again")
        axes = _page_axes(layout)
        part = tuple(window[axes[i]] if i in axes else slice(0, 1) for i in range(5))
        stacked = min(axes.values(), default=len(self.shape))
        numbers = np.arange(len(layout.pages)).reshape(self.shape[:stacked])[window[:stacked]].ravel()

        wanted = zip(numbers, out.reshape(-1, *shape_of(part)), strict=True)
        for path, run in itertools.groupby(wanted, lambda each: layout.pages[each[0]].file):
            with path.open("rb") as file:
                for number, image in run:
                    _read_page(file, layout, int(number), part, image)
        if self.rescale:
            self.rescale.apply(out)

    def _layout(self) -> TiffLayout:
        if (state := state_now(self._path)) is None:
            raise FileNotFoundError(f"{self._path} does not exist")
        if self._is_slice:
            return _layout_of_slice(self._path, state)
        # The lock keeps every thread of a fresh worker from parsing the same file at once.
        with _layout_lock:
            layout = _layout_of(self._path, state, self._series, self._level)
        if all(state_now(file) == was for file, was in layout.others.items()):
            return layout
        with _layout_lock:
            _layout_of.cache_clear()
            return _layout_of(self._path, state, self._series, self._level)


@functools.lru_cache(maxsize=16)
def _layout_of(path: Path, state: State, series: int | None, level: int) -> TiffLayout:
    return read_layout(path, series, level)


@functools.lru_cache(maxsize=512)  # the slices that a row of blocks shares
def _layout_of_slice(path: Path, state: State) -> TiffLayout:
    return read_layout(path, is_slice=True, probe=False)


def _page_axes(layout: TiffLayout) -> dict[int, int]:
    """Map each axis of a page that is longer than 1 to the axis of the volume that it is."""
    return dict(zip(_long_axes(layout.page_shape)[::-1], _long_axes(layout.shape)[::-1], strict=False))


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


def _read_page(file: BinaryIO, layout: TiffLayout, number: int, part: Window, out: NDArray[Any]) -> None:
    page = layout.pages[number]
    try:
        if page.decode is None:
            dtype = layout.dtype.newbyteorder(page.byteorder)
            read_box(file, int(page.offsets[0]), layout.page_shape, dtype, part, out)
        else:
            _read_segments(file, layout, page, part, out)
    except MemoryError:
        raise
    except Exception as error:  # Each codec raises its own kind.
        raise OSError(f"cannot read page {number} of {page.file}: {error}") from error


def _read_segments(file: BinaryIO, layout: TiffLayout, page: Page, part: Window, out: NDArray[Any]) -> None:
    assert page.decode is not None
    grid = tuple(map(ceil_div, layout.page_shape, page.segment))
    spans = [range(s.start // n, ceil_div(s.stop, n)) for s, n in zip(part, page.segment, strict=True)]
    for position in itertools.product(*spans):
        segment = tuple(slice(i * n, (i + 1) * n) for i, n in zip(position, page.segment, strict=True))
        shared = overlap(segment, part)
        index = int(np.ravel_multi_index(position, grid))
        if page.lengths[index] == 0:
            out[within(part, shared)] = page.fill
            continue
        file.seek(int(page.offsets[index]))
        voxels = page.decode(read_exactly(file, int(page.lengths[index])), index)[0]
        out[within(part, shared)] = voxels[np.newaxis][within(segment, shared)]
