"""The pass that calls a user's segmenter on each window, unless its result for that window is in scratch."""

import functools
import math
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from volmorph.graph.executors.waves import in_waves
from volmorph.graph.executors.workers import Workers
from volmorph.graph.nodes.grid import block_count
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run, scratch_folder
from volmorph.graph.passes.sinks import Consumer, Sink, roots_of
from volmorph.graph.passes.write import restaged
from volmorph.graph.planning.block_shape import badly_chunked, plan_whole
from volmorph.graph.resume.parcels import Lease
from volmorph.graph.resume.records import Entry, Records
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.labels.run_length import Array
from volmorph.ops.core.own_function import OwnFunction
from volmorph.ops.segmentation.window_files import (
    Receipt,
    WindowFiles,
    WindowGrid,
    encoded,
    file_name,
    receipt_for,
)
from volmorph.storage.files.places import Place, put, read
from volmorph.tensors import is_tensor
from volmorph.warning import warn
from volmorph.windows import Shape, Window

EXTRA_BYTES = 32
"""Bytes a voxel for a result of 64 bits and for its runs, unless most of them are single voxels."""
_MOST_KEPT = 2**30
"""A job on more voxels than this writes only to its own scratch, since the temporary folder may be small."""


@dataclass(frozen=True)
class Segmenter:
    """All that decides what is found in a window, but for the voxels."""

    func: OwnFunction
    setup: Callable[[], Any] | None
    grid: WindowGrid
    channel_axis: int | None
    channels: tuple[int | None, ...]
    """How many channels each input has. The pass reads each channel as a volume of its own."""

    @property
    def tagged_by(self) -> Any:
        return self.func, self.setup is None, self.grid, self.channel_axis, self.channels

    def arguments(self, blocks: Sequence[Block]) -> list[Array]:
        """Copy each input for the segmenter, with the channels and without the axes of the batch."""
        arrays, volumes = [], map(to_host, blocks)
        for count in self.channels:
            index: list[Any] = [slice(None) if k in self.func.along else 0 for k in range(blocks[0].ndim)]
            if count is None or self.channel_axis is None:
                array = np.array(next(volumes), order="C")
            else:
                array = np.stack([next(volumes) for _ in range(count)], self.channel_axis)
                index.insert(self.channel_axis, slice(None))
            arrays.append(np.ascontiguousarray(array[tuple(index)]))
        return arrays


class WindowCache:
    """The folder in which a lazy result keeps its windows between computations, for as long as it lives.

    A pickled copy keeps nothing.
    """

    def __init__(self, is_copy: bool = False) -> None:
        self.is_copy = is_copy
        self.folder: Place | None = None
        self.receipts: Array | None = None
        """The receipts of the last computation."""

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowCache, (True,)

    def folders(self, run: Run, of_run: Place, shape: Shape) -> list[Place]:
        """Where a run writes each window. It reads them from the first."""
        is_job = run.records_in is not None
        if self.folder is None and not self.is_copy and not (is_job and math.prod(shape) > _MOST_KEPT):
            self.folder = scratch_folder()
            self._lease = Lease(self.folder)
        kept = [self.folder] if self.folder and replace(run, scratch=self.folder).shares_scratch() else []
        if kept and not (is_job and run.tags):
            return kept
        run.check_scratch()
        return [of_run, *kept]


@dataclass(eq=False)
class Segmenting(Sink[WindowFiles]):
    """The sink that segments each window into a file. Its value is those files."""

    segmenter: Segmenter
    cache: WindowCache
    takes_pieces = False

    def prepare(self, run: Run) -> None:
        roots = without_repeats(roots_of([self]), run, block := self.segmenter.grid.block, grow=False)
        self.inputs = restaged(roots, badly_chunked(roots, plan_whole(roots, block)), run).inputs

    def assumed(self, block: Shape) -> WindowFiles:
        return WindowFiles(self.segmenter.grid, None, np.empty((0, 3), np.uint32))

    def start(self, run: Run, block: Shape) -> Records:
        """The folder is not named after the inputs, whose stores in scratch follow the memory."""
        of_run, _ = run.scratch_for(self.segmenter)
        self._task = _Task(self.segmenter, self.cache.folders(run, of_run, self.shape))
        self._receipts = np.zeros((block_count(self.shape, block), 3), np.uint32)
        return run.records(self.inputs, of_run.name)

    def consumer(self) -> Consumer:
        return self._task

    def confirmed(self, entries: Iterable[Entry], workers: Workers) -> Iterator[Entry]:
        listed = list(entries)
        are_sound = in_waves(self._task.is_sound, listed, workers, 256 * workers.count)
        return (entry for entry, is_sound in zip(listed, are_sound, strict=True) if is_sound)

    def add(self, windows: Sequence[Window], result: Receipt) -> None:
        self._receipts[self.segmenter.grid.number(windows[0])] = result

    def finish(self) -> WindowFiles:
        now, before, self.cache.receipts = self._receipts, self.cache.receipts, self._receipts
        if before is not None and ((now[:, 0] == before[:, 0]) & (now[:, 1] != before[:, 1])).any():
            warn(
                "what func found earlier was no longer in scratch, and this time it found other instances, "
                "so the labels have changed; go on from the volume that save returns"
            )
        return WindowFiles(self.segmenter.grid, vars(self).pop("_task").folders[0], now)


class _Task:
    """Segments the windows of a pass. Each process has one, and so loads the model once."""

    def __init__(self, segmenter: Segmenter, folders: list[Place]) -> None:
        self.segmenter, self.folders = segmenter, folders
        self._lock, self._model = threading.Lock(), list[Any]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Task, (self.segmenter, self.folders)

    def take(self, state: None, window: Window, piece: Window, *blocks: Block) -> Receipt:
        """Segment a window and write its file.

        It all happens in this one call, which a cluster waits for instead of giving the block to another
        worker.
        """
        grid, arrays = self.segmenter.grid, self.segmenter.arguments(blocks)
        inputs = functools.reduce(lambda checksum, array: zlib.crc32(array.data, checksum), arrays, 0)
        files = [folder / file_name(grid.number(window), inputs) for folder in self.folders]
        stored = [read(file) for file in files]
        data = next((each for each in stored if each and receipt_for(each, inputs, grid)), None)
        data = data or encoded(self._labels(window, arrays), window, grid)
        for file, old in zip(files, stored, strict=True):
            if old != data:
                put(file, data)
        receipt = receipt_for(data, inputs, grid)
        assert receipt is not None
        return receipt

    def result(self, state: Receipt, window: Window) -> Receipt:
        return state

    def is_sound(self, entry: Entry) -> bool:
        """Whether a recorded block's file is as it was written. If so, the other folder gets a copy."""
        ((block,), receipt), grid = entry, self.segmenter.grid
        first, *others = (folder / file_name(grid.number(block), receipt[0]) for folder in self.folders)
        if (data := read(first)) is None or receipt_for(data, receipt[0], grid) != receipt:
            return False
        for file in others:
            put(file, data)
        return True

    def _labels(self, block: Window, arrays: list[Array]) -> Array:
        func, window = self.segmenter.func, self.segmenter.grid.window(block)
        place = f"the block {_shown(block, func.along)}, whose window is {_shown(window, func.along)}"
        model = self._set_up()
        try:
            found = func(window, *model, *arrays)
        except Exception as error:
            raise RuntimeError(f"func failed on {place}: {type(error).__name__}: {error}") from error
        lengths = [span.stop - span.start for span in window]
        return _checked(found, tuple(lengths[axis] for axis in func.along), place).reshape(lengths)

    def _set_up(self) -> list[Any]:
        with self._lock:
            if self.segmenter.setup is not None and not self._model:
                try:
                    self._model.append(self.segmenter.setup())
                except Exception as error:
                    raise RuntimeError(f"setup failed: {type(error).__name__}: {error}") from error
        return self._model


def _checked(found: Any, shape: Shape, place: str) -> Array:
    """Return what the segmenter gave as a NumPy array of ids, or say what is wrong with it."""
    if isinstance(found, tuple) or found is None:
        kind = "None" if found is None else "a tuple"
        raise TypeError(f"func returned {kind} for {place}; return the array of ids alone")
    labels = np.asarray(found.detach().cpu() if is_tensor(found) else found.get() if on_gpu(found) else found)
    if labels.shape != shape:
        raise ValueError(
            f"func returned shape {labels.shape} for {place}; it must return shape {shape}, with one id for "
            "each voxel. Name an input's channels with channel_axis"
        )
    if labels.dtype.kind not in "iu":
        raise TypeError(
            f"func returned {labels.dtype} for {place}; it must return an integer id for each object, as "
            "volmorph.label(mask)[0] does"
        )
    return labels


def _shown(window: Window, along: Shape) -> str:
    spans = (f"{s.start}:{s.stop}" if axis in along else str(s.start) for axis, s in enumerate(window))
    return f"[{', '.join(spans)}]"
