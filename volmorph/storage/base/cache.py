"""The cache that each process keeps for a run: its open arrays and their pool of decoded chunks."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from volmorph.storage.base.source import ChunkCache

T = TypeVar("T")

# A worker may never hear that a run has ended, so older runs are forgotten unasked.
_RUNS_KEPT = 2

_runs: dict[ChunkCache, dict[Hashable, Any]] = {}
_lock = threading.RLock()


def once_per_run(cache: ChunkCache, key: Hashable, make: Callable[[], T]) -> T:
    """Return the run's value under `key`, calling `make` only if there is none yet."""
    with _lock:
        kept = _runs.pop(cache, {})
        _runs[cache] = kept
        if len(_runs) > _RUNS_KEPT:
            del _runs[next(iter(_runs))]
        if key not in kept:
            kept[key] = make()
        return cast(T, kept[key])


def drop_cache(cache: ChunkCache) -> None:
    """Free the decoded chunks that this process holds for a run."""
    with _lock:
        _runs.pop(cache, None)
