"""Sources that can be decoded only from their start, such as `.nii.gz`. A run copies each to scratch once."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from volmorph.graph.executors.workers import Threads
from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Grid
from volmorph.graph.passes.stores import Scratch
from volmorph.graph.passes.write import Write
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.storage import ChunkCache, Layout, Source
from volmorph.windows import Shape, Window, stretch, tiles

_COPIES = 3
"""How many slabs are alive: the one being decoded, its copy for the task, and the chunks of that."""


def is_stream(node: Node) -> bool:
    return isinstance(node, Stored) and node.source.is_stream and 0 not in node.shape


def decoded(stream: Stored, run: Run) -> Node:
    """A copy that can be read by window. One thread of the client decodes it."""
    slab = stretch(stream.shape, run.budget.block // (_COPIES * stream.dtype.itemsize))
    chunks = default_chunks(slab, stream.dtype.itemsize)
    slab = tuple(s if s == n else s // c * c for s, c, n in zip(slab, chunks, stream.shape, strict=True))
    sink = Write(
        "decoding",
        (replace(stream, source=_Slabs(stream.source, slab)),),
        Scratch(Layout(stream.shape, stream.dtype, chunks)),
        grid=Grid.REQUIRED,
        block=slab,
        workers=Threads(1),
        extra_bytes=stream.dtype.itemsize,
        purpose=stream.label,
        is_prepared=True,
    )
    return replace(sink.stored, chunks=stream.chunks, label=stream.label)


class _Slabs(Source):
    """A stream whose slabs, all or some, are read in C order and in a single decoding."""

    gridded = False

    def __init__(self, stream: Source, slab: Shape) -> None:
        self.shape, self.dtype, self.chunks, self.place = stream.shape, stream.dtype, slab, stream.place
        self._stream = stream
        self._slabs: Generator[tuple[Window, NDArray[Any]], None, None] | None = None

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        slabs, self._slabs = self._slabs or self._decode(), None  # after an error, the file is let go
        out[...] = next(block for at, block in slabs if at == window)
        if tuple(span.stop for span in window) == self.shape:
            next(slabs, None)  # the stream comes to its checksum
        else:
            self._slabs = slabs

    def _decode(self) -> Generator[tuple[Window, NDArray[Any]], None, None]:
        windows = list(tiles(self.shape, self.chunks))
        yield from zip(windows, self._stream.read_through(windows), strict=True)

    def fingerprint(self) -> str | None:
        return self._stream.fingerprint()

    def stamp(self) -> Any:
        return self._stream.stamp()

    def describe(self) -> dict[str, str]:
        return self._stream.describe()
