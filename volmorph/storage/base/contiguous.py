"""Reading voxels that lie contiguously in one file, raw or as one compressed stream."""

import bz2
import contextlib
import gzip
import math
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Calibration
from volmorph.storage.base.dtypes import native
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import reopening, state_of
from volmorph.storage.base.rescale import Rescale
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.files.retry import retrying
from volmorph.windows import Shape, Window, shape_of, size_of

# Voxels pass through a buffer of about this size. A memory map would count towards the process's memory.
_BAND_BYTES = 1 << 20
_GAP_BYTES = 1 << 15
"""The length of a gap that costs about as much to read through as to seek over."""


@dataclass(frozen=True)
class Flat:
    """The layout of a contiguous array, as its header gives it."""

    format: str
    file: Path
    shape: Shape
    dtype: np.dtype[Any]
    """The dtype in the byte order of the file."""
    offset: int
    """The offset of the first voxel in the decoded stream."""
    codec: str | None = None
    start: int = 0
    """The offset of the stream in the file."""
    scaling: tuple[float, float] | None = None
    """The slope and the intercept that turn stored numbers into values."""
    is_fortran: bool = False
    is_all: bool = False
    """Whether nothing may follow the voxels."""
    calibration: Calibration | None = field(default=None, repr=False, compare=False)
    caveats: tuple[str, ...] = field(default=(), repr=False, compare=False)


class FlatSource(Source):
    """A contiguous array in one file, whose layout a header or the user gives."""

    gridded = False

    def __init__(self, path: Path, parse: Callable[[Path], Flat]) -> None:
        """`parse` reads the header, and must be picklable. It runs again only if the file is written."""
        self._path, self.place, self._parse = path, path, parse
        self._flat = flat = _require_whole(parse(path))
        self._state = self._states()
        self.shape, self.calibration, self.is_stream = flat.shape, flat.calibration, flat.codec is not None
        self.dtype = np.result_type(flat.dtype, np.float64) if flat.scaling else native(flat.dtype)
        self._rescale = Rescale(self.dtype, *flat.scaling) if flat.scaling else None
        self.caveats = flat.caveats
        order = -1 if flat.is_fortran else 1
        self.chunks = row_chunks(flat.shape[::order], flat.dtype.itemsize)[::order]

    def fingerprint(self) -> str | None:
        return digest([repr(self._flat), self._states()])

    def describe(self) -> dict[str, str]:
        facts = {"format": self._flat.format, "codecs": self._flat.codec or "none"}
        return facts | (self._rescale.describe(self._flat.dtype) if self._rescale else {})

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        def read() -> None:
            with self._opened() as file:
                self._fill(file, window, out)

        if out.size:
            retrying(read)

    def read_through(self, windows: Iterable[Window]) -> Generator[NDArray[Any], None, None]:
        with self._opened() as file:
            for window in windows:
                yield self._fill(file, window, np.empty(shape_of(window), self.dtype))
            while file.read(_BAND_BYTES):  # the checksum comes last
                if self._flat.is_all:
                    raise ValueError(f"it holds more than {self.shape} {self.dtype}; check shape and dtype")

    def _fill(self, file: BinaryIO, window: Window, out: NDArray[Any]) -> NDArray[Any]:
        flat = self._flat
        if flat.is_fortran:
            read_box(file, flat.offset, flat.shape[::-1], flat.dtype, window[::-1], out.T)
        else:
            read_box(file, flat.offset, flat.shape, flat.dtype, window, out)
        if self._rescale:
            self._rescale.apply(out)
        return out

    def _states(self) -> list[tuple[int, int]]:
        return [state_of(path) for path in dict.fromkeys((self._path, self._flat.file))]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        flat = self._flat
        with reopening(self._path):
            if self._states() != self._state and _require_whole(self._parse(self._path)) != flat:
                raise ValueError("its header is different; open it again")
        try:
            with decoded(flat.file, flat.codec, flat.start, flat.dtype) as file:
                yield file
        except MemoryError:
            raise
        except Exception as error:  # Each codec raises its own kind.
            cause = "the file is truncated" if isinstance(error, EOFError) else error
            raise OSError(f"cannot read {flat.file}: {cause}") from error


def row_chunks(shape: Shape, itemsize: int) -> Shape:
    """Return the shape that `read_box` reads for a window of one voxel."""
    chunks = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        longest = _GAP_BYTES // (math.prod(chunks) * itemsize)
        if shape[axis] > longest:
            break
        chunks[axis] = max(shape[axis], 1)
    return tuple(chunks)


def read_box(
    file: BinaryIO, offset: int, shape: Shape, dtype: np.dtype[Any], window: Window, out: NDArray[Any]
) -> None:
    """Fill `out` with a window of the array that starts at `offset`. It only ever seeks forward."""
    if not shape:
        return read_box(file, offset, (1,), dtype, (slice(0, 1),), out[np.newaxis])
    stride = math.prod(shape[1:]) * dtype.itemsize
    offset += window[0].start * stride
    if stride > _BAND_BYTES or stride - size_of(window[1:]) * dtype.itemsize > _GAP_BYTES:
        for i, part in enumerate(out):
            read_box(file, offset + i * stride, shape[1:], dtype, window[1:], part)
        return None
    file.seek(offset)
    band = _BAND_BYTES // stride
    for top in range(0, len(out), band):
        target = out[top : top + band]
        # As bytes, so that a bool is 0 or 1 whatever was stored.
        voxels = np.frombuffer(
            read_exactly(file, len(target) * stride), np.uint8 if dtype.kind == "b" else dtype
        )
        target[...] = voxels.reshape(-1, *shape[1:])[(slice(None), *window[1:])]
    return None


def read_exactly(file: "BinaryIO | _Forward", size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError("the file is truncated")
    return data


def codec_of(path: Path) -> str | None:
    """Guess from its first bytes which codec, if any, a whole file is compressed with."""
    with path.open("rb") as file:
        return {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2"}.get(file.read(3))


@contextlib.contextmanager
def decoded(path: Path, codec: str | None, start: int = 0, dtype: Any = None) -> Iterator[Any]:
    """Open a file as a stream of decoded bytes, from `start` on. Only the codec "text" needs `dtype`."""
    with path.open("rb") as file:
        file.seek(start)
        if codec is None:
            yield file
        elif codec == "text":
            yield _Forward(_numbers(file, dtype))
        elif codec == "zlib":
            yield _Forward(_inflated(file))
        else:
            with gzip.open(file) if codec == "gzip" else bz2.open(file) as stream:
                yield stream


def _numbers(file: BinaryIO, dtype: np.dtype[Any]) -> Iterator[bytes]:
    """Turn numbers that are stored as text into their bytes."""
    parse, unfinished = float if dtype.kind == "f" else int, b""
    while (text := file.read(_GAP_BYTES)) or unfinished:
        text = (unfinished + (text or b" ")).replace(b",", b" ")
        words = text.split()
        unfinished = b"" if text[-1:].isspace() else words.pop()
        if len(unfinished) > _GAP_BYTES:
            raise ValueError("it is not a text of numbers")
        yield np.array([parse(word) for word in words], dtype).tobytes()


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    """Decompress one stream that has a zlib or a gzip header."""
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
    while not inflater.eof:
        data = inflater.unconsumed_tail or file.read(_GAP_BYTES)
        if not (piece := inflater.decompress(data, _BAND_BYTES)) and not data:
            raise EOFError("the file is truncated")
        yield piece


class _Forward:
    """A forward-only binary stream over the pieces that a decoder yields."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._ready, self._position = pieces, bytearray(), 0

    def read(self, size: int) -> bytes:
        while len(self._ready) < size and (piece := next(self._pieces, None)) is not None:
            self._ready += piece
        data = bytes(self._ready[:size])
        del self._ready[:size]
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        while self._position < position:
            read_exactly(self, min(position - self._position, _BAND_BYTES))


def _require_whole(flat: Flat) -> Flat:
    """Return the layout, or raise if an uncompressed file lacks the size that its header implies."""
    if min(flat.shape, default=0) < 0 or flat.offset < 0:
        raise ValueError(f"{flat.file} is truncated or damaged: it cannot hold {flat.shape} {flat.dtype}")
    size, needed = state_of(flat.file)[0], flat.offset + math.prod(flat.shape) * flat.dtype.itemsize
    facts = f"it has {size:,} bytes, but {flat.shape} {flat.dtype.name} would end at {needed:,}"
    if flat.codec is None and size < needed:
        raise ValueError(
            f"{flat.file} is truncated{', or not as described' * (flat.format == 'raw')}: {facts}"
        )
    if flat.codec is None and size > needed and flat.is_all:
        raise ValueError(
            f"{flat.file} is not as described: {facts}; check shape and dtype, or give offset= "
            f"({size - needed} if the rest is a header, 0 if it follows the voxels)"
        )
    return flat
