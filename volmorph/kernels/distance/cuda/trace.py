"""Feature transforms: passes that note their offsets, and the launches of `trace.cu` that follow those."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, DType, as_lines, contiguous, index_dtype
from volmorph.kernels.core.cuda.launch import THREADS, VECTOR, blocks_for, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.distance.cuda.field import finish, next_pass, offsets_pass
from volmorph.kernels.distance.cuda.scan import first_pass
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.windows import Shape, ceil_div

_VOXELS = 4
"""Voxels that a thread follows at once."""
_MOST_PASSES = 8
_TRAIL = np.dtype([("size", "i8"), ("pitch", "i8"), ("passes", "i8"), ("stride", "i8", _MOST_PASSES)])


class _Trail:
    """The passes over a block, in the rising order of their axes that settles ties, and their offsets."""

    def __init__(self, shape: Shape, metric: Metric, axes: Sequence[int]) -> None:
        self._shape, self._size, self._metric = shape, math.prod(shape), metric
        self._axes = [axis for axis in sorted(axes) if shape[axis] > 1] or [axes[0]]
        dtype = np.int16 if max(shape[axis] for axis in self._axes) <= 2**15 else np.int32
        self._offsets = runtime().xp.empty((len(self._axes), ceil_div(self._size, VECTOR) * VECTOR), dtype)

    def field(self, start: Block, ending: Ending | None = None) -> Block:
        """Run the passes from a contiguous mask, or from a field, which may be overwritten."""
        for k in range(len(self._axes)):
            start = self._pass(start, k, ending if k == len(self._axes) - 1 else None)
        return start

    def note(self, start: Block) -> None:
        """Run the passes for their offsets alone."""
        *before, last = range(len(self._axes))
        for k in before or [last]:
            start = self._pass(start, k, None)
        if before:
            axis = self._axes[last]
            offsets_pass(as_lines(start, axis), self._metric, axis, self._offsets[last, : self._size])

    def loads(self, load: Block, missing: Any) -> Block:
        moved: Block = runtime().xp.empty(self._shape, load.dtype)
        self._follow("trace_loads", load.dtype, contiguous(load), moved, missing)
        return moved

    def indices(self) -> Block:
        indices: Block = runtime().xp.empty((len(self._shape), *self._shape), np.int32)
        self._follow("trace_indices", len(self._shape), _shape(self._shape), indices)
        return indices

    def _pass(self, block: Block, k: int, ending: Ending | None) -> Block:
        metric, axis, offsets = self._metric, self._axes[k], self._offsets[k, : self._size]
        if block.dtype != BOOL:
            return next_pass(as_lines(block, axis), metric, axis, ending, offsets).reshape(self._shape)
        field = first_pass(as_lines(block, axis), metric, axis, offsets).reshape(self._shape)
        return finish(field, metric, ending) if ending else field

    def _follow(self, name: str, variant: DType | int, *arguments: Any) -> None:
        strides = [math.prod(self._shape[axis + 1 :]) for axis in self._axes]
        padded = strides + [0] * (_MOST_PASSES - len(strides))
        trail = struct(_TRAIL, self._size, self._offsets.shape[1], len(strides), padded)
        kernel = specialise("trace.cu", name, self._offsets.dtype, index_dtype(self._size), variant)
        blocks = blocks_for(ceil_div(self._size, _VOXELS))
        runtime().launch(kernel, blocks, (THREADS,), (self._offsets, trail, *arguments))


def carried(
    field: Block, load: Block, metric: Metric, axes: Sequence[int], missing: Any
) -> tuple[Block, Block]:
    trail = _Trail(field.shape, metric, axes)
    return trail.field(field.copy(order="C")), trail.loads(load, missing)


def carried_from_mask(x: Block, load: Block, metric: Metric, missing: Any) -> Block:
    trail = _Trail(x.shape, metric, metric.axes)
    trail.note(contiguous(x))
    return trail.loads(load, missing)


def nearest(x: Block, metric: Metric, ending: Ending | None) -> tuple[Block | None, Block]:
    trail = _Trail(x.shape, metric, metric.axes)
    if ending:
        return trail.field(contiguous(x), ending), trail.indices()
    trail.note(contiguous(x))
    return None, trail.indices()


def coordinates(shape: Shape, flat: Block) -> Block:
    gpu = runtime()
    indices: Block = gpu.xp.empty((len(shape), *flat.shape), np.int32)
    arguments = contiguous(flat), np.int64(flat.size), _shape(shape), indices
    kernel = specialise("trace.cu", "as_indices", flat.dtype, len(shape))
    gpu.launch(kernel, blocks_for(flat.size), (THREADS,), arguments)
    return indices


def _shape(shape: Shape) -> Any:
    return struct(np.dtype([("length", "i8", (len(shape),))]), shape)
