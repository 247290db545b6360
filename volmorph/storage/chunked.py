"""Reading chunks through tensorstore, for zarr and N5 alike."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from volmorph.storage.cache import once_per_run
from volmorph.storage.source import ChunkCache
from volmorph.windows import Window

if TYPE_CHECKING:
    import tensorstore as ts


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

    try:
        ts.array(out, copy=False, write=True).write(store[window]).result()
    except MemoryError:
        raise
    except Exception as error:  # The kind depends on which decoder met the damage.
        raise OSError(f"cannot read a chunk of {name}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    return str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0]
