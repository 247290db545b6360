"""Reading chunks through tensorstore, for zarr and N5 alike."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from volmorph.storage.base.cache import once_per_run
from volmorph.storage.base.source import ChunkCache
from volmorph.windows import Shape, Window, ceil_div, stretch, tiles, within

if TYPE_CHECKING:
    import tensorstore as ts

_IN_FLIGHT = 2**23 * (os.cpu_count() or 1)
"""Bytes of chunks that one request covers: enough to keep every core decoding. tensorstore fetches all of a
request's files at once, whatever the size of its cache, and a halo can touch many times a block's bytes."""


def open_chunked(driver: str, folder: Path, cache: ChunkCache | None) -> ts.TensorStore:
    import tensorstore as ts

    spec: dict[str, Any] = {"driver": driver, "kvstore": {"driver": "file", "path": str(folder)}}
    context = None
    if cache is not None:
        pool = {"cache_pool": {"total_bytes_limit": cache.size}}
        context = once_per_run(cache, "pool", lambda: ts.Context(pool))
        spec["recheck_cached_data"] = False
    return ts.open(spec, read=True, context=context).result()


def read_chunked(store: ts.TensorStore, window: Window, out: NDArray[Any], name: str) -> None:
    import tensorstore as ts

    chunks = tuple(n or 1 for n in store.chunk_layout.read_chunk.shape or ())
    try:
        for part in _requests(window, chunks, out.itemsize):
            place: Any = (*within(window, part), ...)
            ts.array(out[place], copy=False, write=True).write(store[part]).result()
    except MemoryError:
        raise
    except Exception as error:  # The kind depends on which decoder met the damage.
        raise OSError(f"cannot read a chunk of {name}: {cause_of(error)}") from error


def _requests(window: Window, chunks: Shape, itemsize: int) -> Iterator[Window]:
    """Cut a window along chunk boundaries into parts small enough for one request."""
    firsts = [s.start // c for s, c in zip(window, chunks, strict=True)]
    counts = tuple(ceil_div(s.stop, c) - first for s, c, first in zip(window, chunks, firsts, strict=True))
    for group in tiles(counts, stretch(counts, _IN_FLIGHT // (math.prod(chunks) * itemsize))):
        yield tuple(
            slice(max((first + g.start) * c, s.start), min((first + g.stop) * c, s.stop))
            for s, c, first, g in zip(window, chunks, firsts, group, strict=True)
        )


def cause_of(error: Exception) -> str:
    return str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0]
