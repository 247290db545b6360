"""Reads blocks with their halos such that a chunk is decoded about once, not once for each block it borders.

A halo takes only the rim of a neighbour's chunk. Rims are thin, so those of many chunks can be kept. A chunk
that is decoded early, for its rim, is kept whole until its own block comes, as far as there is room.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.inventory import Gaps
from volmorph.storage.base.source import Source
from volmorph.storage.files.requests import concurrently
from volmorph.windows import Shape, Window, ceil_div, coarser, contains, overlap, shape_of, within

Voxels = NDArray[Any]
Rim = tuple[Shape, int, int]
"""The index of a chunk, an axis, and where the rim starts along that."""

_LEAST_CHUNK = 2**18
"""The bytes of the smallest chunk that is cached. Smaller ones are read faster many at a time."""
_MOST_IN_SHARD = 4096
"""The most chunks that a shard may hold, since its index is read again for each of them."""
_MOST_AT_ONCE = 8
_LOCKS = 1021


@dataclass(frozen=True)
class RimPlan:
    """The blocks and halos that a pass reads, and the memory and threads that its `RimCache` may use."""

    block: Shape
    """The shape of a block, which is a multiple of the chunks."""
    halo: Shape
    size: int
    """The bytes that a process may keep: half for whole chunks, and a quarter each for rims and reads."""
    threads: int

    def suits(self, source: Source) -> bool:
        """Tell whether a source's chunks are large and its halos thin enough for a `RimCache` to pay."""
        chunks = source.chunks
        return (
            source.decodes_whole_chunks
            and all(4 * halo <= n for halo, n in zip(self.halo, chunks, strict=True))
            and _LEAST_CHUNK <= math.prod(chunks) * source.dtype.itemsize <= self.size // (4 * self.threads)
            and math.prod(source.shards or chunks) <= _MOST_IN_SHARD * math.prod(chunks)
        )


class RimCache:
    """The rims and chunks of one source, shared by the threads of a process. It can read any window."""

    def __init__(self, source: Source, plan: RimPlan, gaps: Gaps | None) -> None:
        self._gaps = gaps
        self._shape, self._chunks, self._dtype, self._plan = source.shape, source.chunks, source.dtype, plan
        chunk_bytes = math.prod(source.chunks) * source.dtype.itemsize
        self._most_whole = plan.size // (2 * chunk_bytes)
        self._at_once = min(plan.size // (4 * plan.threads * chunk_bytes), _MOST_AT_ONCE)
        self._rims: OrderedDict[Rim, Voxels] = OrderedDict()
        self._rim_bytes = 0
        self._whole: dict[Shape, tuple[int, Voxels]] = {}
        """Chunks that wait for their own block, each with the number of that block."""
        self._spare: list[Voxels] = []
        self._lock = threading.Lock()
        # A thread that needs a chunk which another is decoding waits for that one.
        self._decoding = [threading.Lock() for _ in range(_LOCKS)]

    def read(self, window: Window, out: Voxels, decode: Callable[[Window, Voxels], None]) -> None:
        """Fill `out`. `decode` does as `Source.read`, and is given one chunk at a time."""
        now = self._owner(tuple((s.start + s.stop) // 2 for s in window))

        def fetch(index: Shape) -> None:
            chunk = self._window(index)
            part = overlap(chunk, window)
            with self._decoding[hash(index) % _LOCKS]:
                if not self._from_rim(index, part, out[within(window, part)]):
                    with self._lock:
                        _, buffer = self._whole.pop(index, (0, None))
                    buffer = self._decoded(index, decode) if buffer is None else buffer
                    out[within(window, part)] = _shaped(buffer, chunk)[within(chunk, part)]
                    self._put_back(index, buffer, now)

        span = coarser(window, self._chunks)
        left = []
        for offset in np.ndindex(shape_of(span)):
            index = tuple(s.start + n for s, n in zip(span, offset, strict=True))
            part = overlap(self._window(index), window)
            if self._gaps and not self._gaps.inventory.within(part).any():
                out[within(window, part)] = self._gaps.fill
            elif not self._from_rim(index, part, out[within(window, part)]):
                left.append(index)
        concurrently(fetch, left, self._at_once)

    def _from_rim(self, index: Shape, part: Window, out: Voxels) -> bool:
        for key, window in self._rims_of(index):
            if contains(window, part) and (rim := self._rims.get(key)) is not None:
                out[...] = rim[within(window, part)]
                return True
        return False

    def _decoded(self, index: Shape, decode: Callable[[Window, Voxels], None]) -> Voxels:
        chunk = self._window(index)
        with self._lock:
            buffer = self._spare.pop() if self._spare else np.empty(math.prod(self._chunks), self._dtype)
        decode(chunk, voxels := _shaped(buffer, chunk))
        rims = {k: voxels[within(chunk, w)].copy() for k, w in self._rims_of(index) if k not in self._rims}
        with self._lock:
            self._rims.update(rims)
            self._rim_bytes += sum(rim.nbytes for rim in rims.values())
            while self._rim_bytes > self._plan.size // 4:
                self._rim_bytes -= self._rims.popitem(last=False)[1].nbytes
        return buffer

    def _put_back(self, index: Shape, buffer: Voxels, now: int) -> None:
        """Keep a chunk if its block is yet to come. The one whose block is furthest off gives way."""
        owner = self._owner(tuple(i * n for i, n in zip(index, self._chunks, strict=True)))
        with self._lock:
            if owner <= now - self._plan.threads or owner == now:
                self._spare.append(buffer)
                return
            self._whole[index] = owner, buffer
            if len(self._whole) > self._most_whole:
                furthest = max(self._whole, key=lambda other: abs(self._whole[other][0] - now))
                self._spare.append(self._whole.pop(furthest)[1])

    def _rims_of(self, index: Shape) -> Iterator[tuple[Rim, Window]]:
        """Yield the key and the window of each rim on a face of a chunk at which another block begins."""
        chunk = self._window(index)
        for axis, (span, block, halo) in enumerate(
            zip(chunk, self._plan.block, self._plan.halo, strict=True)
        ):
            for edge, start in ((span.start, span.start), (span.stop, span.stop - halo)):
                if halo and edge % block == 0 and 0 < edge < self._shape[axis]:
                    rim = slice(start, min(start + halo, span.stop))
                    yield (index, axis, start), (*chunk[:axis], rim, *chunk[axis + 1 :])

    def _window(self, index: Shape) -> Window:
        spans = zip(index, self._chunks, self._shape, strict=True)
        return tuple(slice(i * c, min((i + 1) * c, n)) for i, c, n in spans)

    def _owner(self, voxel: Shape) -> int:
        """Return the number, in C order, of the block that holds a voxel."""
        number = 0
        for at, block, n in zip(voxel, self._plan.block, self._shape, strict=True):
            number = number * ceil_div(n, block) + at // block
        return number


def _shaped(buffer: Voxels, chunk: Window) -> Voxels:
    shape = shape_of(chunk)
    return buffer[: math.prod(shape)].reshape(shape)
