"""Scratch folders that last as long as dask keeps the result of the task that made them."""

import asyncio
import atexit
import functools
import os
import secrets
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volmorph.graph.executors.workers import inside_task
from volmorph.graph.passes.run import scratch_folder
from volmorph.storage.files.lock import owner
from volmorph.storage.files.places import Place, remove_tree

_WATCH_EVERY = 0.25
"""The seconds between two checks of whether the cluster still holds a result."""


@dataclass(frozen=True)
class TaskScratch:
    """Where the tasks of the arrays that one process builds make their folders."""

    prefix: Place
    builder: int

    @classmethod
    def here(cls) -> "TaskScratch":
        prefix = scratch_folder(name=f"{owner()}-dask")
        if isinstance(prefix, Path):
            _remove_at_exit(prefix)
        return cls(prefix, os.getpid())

    def new_folder(self) -> Place:
        return self.prefix.parent / f"{self.prefix.name}{secrets.token_hex(8)}"

    def tie(self, folder: Place) -> "ResultLease | None":
        """Remove the folder once dask lets go of the calling task's result, which must hold the lease."""
        if not inside_task():
            return ResultLease(folder, self.builder)
        _remove_when_released(folder)
        return None


class ResultLease:
    """Removes a folder when a local scheduler, which runs in the process `owner`, drops it."""

    def __init__(self, folder: Place, owner: int) -> None:
        self.folder, self.owner = folder, owner
        if os.getpid() == owner:
            weakref.finalize(self, remove_tree, folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultLease, (self.folder, self.owner)


def _remove_when_released(folder: Place) -> None:
    """On a cluster, the life of an object says nothing: results are copied, spilled and moved."""
    import distributed
    from distributed.worker import thread_state

    worker, key = distributed.get_worker(), thread_state.key

    async def watch() -> None:
        while key in worker.state.tasks or (await worker.scheduler.who_has(keys=[key])).get(key):
            await asyncio.sleep(_WATCH_EVERY)
        await asyncio.to_thread(remove_tree, folder)

    if not isinstance(folder, Path) or folder.exists():
        worker.loop.add_callback(watch)


@functools.cache
def _remove_at_exit(prefix: Path) -> None:
    """This is for a cluster that is closed before it has let go of the result."""
    builder = os.getpid()

    @atexit.register
    def remove_all() -> None:
        for folder in prefix.parent.glob(f"{prefix.name}*") if os.getpid() == builder else ():
            remove_tree(folder)
