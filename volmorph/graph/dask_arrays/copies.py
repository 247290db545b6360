"""The dask tasks that copy a dask array to scratch, where the passes of global steps read it.

They are part of the result's graph, and their keys follow from the array's name. So one `dask.compute`
computes and copies the array once, however many of its results need it.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.dask_arrays.lifetimes import ResultLease, TaskScratch
from volmorph.graph.nodes.nodes import Foreign
from volmorph.graph.passes.write import chunks_of_copy, in_whole_files
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.devices import to_host
from volmorph.storage import Source, ZarrWriter, open_source
from volmorph.storage.base.fingerprint import holds
from volmorph.storage.base.inventory import Watcher
from volmorph.storage.base.manifest import ABSENT, Checksums
from volmorph.storage.files.places import remove_tree
from volmorph.windows import Shape, Window, coarser


@dataclass(frozen=True)
class CopyTasks:
    """A dask graph that makes one copy, and the keys of its first and its last task."""

    graph: Any
    started: str
    """The copy lasts while dask keeps this task's result, so every task that reads it must depend on that."""
    sealed: str
    """This task gives the `Copy`, or None if the store was lost before it was whole, as with its worker."""


@dataclass(frozen=True)
class Copy:
    """A finished copy in scratch."""

    source: Source
    watcher: Watcher
    """While it lives, a chunk that goes away is an error, and is not read as zeros."""


@dataclass(frozen=True)
class _Started:
    writer: ZarrWriter
    lease: ResultLease | None


@dataclass(frozen=True)
class _Written:
    token: str
    window: Window
    checksums: Checksums


def copy_tasks(node: Foreign, scratch: TaskScratch) -> CopyTasks:
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    chunks = chunks_of_copy(node)
    array = in_whole_files(node.array, chunks)
    token = tokenize(array.name, chunks, str(scratch.prefix))
    started, name, sealed = (f"{step}-{token}" for step in ("copy-start", "copy", "copy-seal"))
    spans = [list(itertools.pairwise([0, *itertools.accumulate(axis)])) for axis in array.chunks]
    writes = {
        (name, *index): Task((name, *index), _write, TaskRef(started), TaskRef((array.name, *index)), window)
        for index, window in zip(np.ndindex(array.numblocks), itertools.product(*spans), strict=True)
    }
    layers: dict[str, Any] = {
        started: {started: Task(started, _start, scratch, node.shape, node.dtype, chunks)},
        name: writes,
        sealed: {sealed: Task(sealed, _seal, TaskRef(started), *map(TaskRef, writes))},
    }
    needs = {started: set(), name: {started, *array.__dask_layers__()}, sealed: {started, name}}
    graph = HighLevelGraph({**array.dask.layers, **layers}, {**array.dask.dependencies, **needs})
    return CopyTasks(graph, started, sealed)


def _start(scratch: TaskScratch, shape: Shape, dtype: DType, chunks: Shape) -> _Started:
    folder = scratch.new_folder()
    try:
        writer = ZarrWriter(folder, shape, dtype, chunks, None, durable=False)
    except BaseException:
        remove_tree(folder)
        raise
    return _Started(writer, scratch.tie(folder))


def _write(started: _Started, block: Block, spans: tuple[tuple[int, int], ...]) -> _Written | None:
    """A cluster may run this again once the store is sealed, and then it writes nothing."""
    window = tuple(slice(*span) for span in spans)
    block = np.asarray(to_host(block))  # the array's meta may not tell where its chunks lie
    try:
        return _Written(started.writer.token, window, started.writer.write(window, block))
    except FileNotFoundError:
        return None


def _seal(started: _Started, *written: _Written | None) -> Copy | None:
    writer, folder = started.writer, started.writer.folder
    if not holds(folder, folder.name):
        checksums = np.full(writer.files.grid, ABSENT)
        for block in written:
            if block is None or block.token != writer.token:
                return None
            checksums[coarser(block.window, writer.unit)] = block.checksums
        try:
            writer.require(checksums)
            writer.finish({"key": folder.name})
        except OSError:
            return None
    copy = Copy(open_source(folder), Watcher())
    with copy.watcher.taking_inventories():
        copy.source.fingerprint()
    return copy
