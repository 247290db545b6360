"""Reading chunks through tensorstore, for zarr and N5 alike, and where it cannot be used."""

from __future__ import annotations

import contextlib
import math
import os
import re
import sys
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

_UNFIT = {
    "a backslash": re.compile(r"\\"),  # It would be taken for a separator, and so lead to another folder.
    "a name that ends in .__lock": re.compile(r"\.__lock(/|$)"),
    "bytes that are not UTF-8": re.compile("[\ud800-\udfff]"),
}

_had_threads = _is_inherited = False
"""Whether tensorstore had started threads at the last fork, and whether this process came of such a fork.
The threads did not come along, and tensorstore would abort."""


def _before_fork() -> None:
    global _had_threads
    if (ts := sys.modules.get("tensorstore")) and not _had_threads:
        _had_threads = True  # It stays so if tensorstore cannot tell.
        with contextlib.suppress(AttributeError):
            _had_threads = bool(ts.experimental_collect_matching_metrics("/tensorstore/thread_pool/started"))


def _after_fork() -> None:
    global _is_inherited
    _is_inherited = _had_threads


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def require_usable(folder: Path) -> None:
    """Raise RuntimeError in a forked child, and ValueError for a path that tensorstore would mistake."""
    if _is_inherited:
        raise RuntimeError(
            "this process was forked from one that had used tensorstore, so it cannot read or write zarr "
            'or N5; start it with spawn instead, as in multiprocessing.get_context("spawn")'
        )
    for fault, pattern in _UNFIT.items():
        if pattern.search(_in_utf8(folder.as_posix())):
            raise ValueError(f"tensorstore, which handles the chunks, takes no path with {fault}")


def _in_utf8(path: Path | str) -> str:
    """Return the text whose UTF-8 is the path's bytes, since tensorstore knows no other encoding."""
    return os.fsencode(path).decode(errors="surrogateescape")


def kvstore_at(folder: Path, durable: bool = True) -> dict[str, Any]:
    """Return tensorstore's spec of a folder, for reading or writing."""
    require_usable(folder)
    # Not every file system has locks. None is needed, since a task writes whole files, and each by a rename.
    return {
        "driver": "file",
        "path": _in_utf8(folder),
        "file_io_sync": durable,
        "file_io_locking": {"mode": "none"},
    }


def open_chunked(driver: str, folder: Path, cache: ChunkCache | None, **spec: Any) -> ts.TensorStore:
    """Open an array for reading, with the run's pool of chunks. `spec` adds to tensorstore's spec."""
    import tensorstore as ts

    spec |= {"driver": driver, "kvstore": kvstore_at(folder)}
    context = None
    if cache is not None:
        pool = {"cache_pool": {"total_bytes_limit": cache.size}}
        context = once_per_run(cache, ("pool", cache.size), lambda: ts.Context(pool))
        spec["recheck_cached_data"] = False
    return ts.open(spec, read=True, context=context).result()


def read_chunked(store: ts.TensorStore, window: Window, out: NDArray[Any], name: str) -> None:
    """Fill `out` with a window, in requests of bounded size. `name` is the array's name in errors."""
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
    """Return an error's message without the source locations and the spec that tensorstore appends."""
    return str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0]
