"""Reduces a volume along axes in steps, so that no block needs to span a long axis.

The first step fuses with those before it, and turns each *cell* of voxels along the reduced axes into a
partial result. If one cell spans them, that is the result, and it fuses with what follows too. Otherwise the
partials go to scratch, which takes a small part of the volume's size, and further steps merge them in cells.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volmorph import config
from volmorph.graph.nodes.nodes import Need, Node, Setting, is_zero
from volmorph.graph.passes.deferred import Deferred
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import reading_unit
from volmorph.graph.passes.work import Passes
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.kernels.core.blocks import Block, array_module, crop
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.reduction.folds import EXTREMES, Fold
from volmorph.windows import (
    Shape,
    Window,
    broadcast_window,
    ceil_div,
    coarser,
    shape_of,
    stretch,
    tiles,
    whole,
)

_FEWEST, _MOST = 32, 2**21
"""A cell has enough voxels that partials are small beside them, and few enough for any budget."""
_FEWEST_MERGED, _MOST_MERGED = 8, 2**12
"""The limits of the partials in a cell that merges them."""
_SHARE = 4
"""A cell, times a chunk along the other axes, aims to take a task's memory divided by this."""
_LEAST_CHUNK = 2**10
"""A result does not keep its source's chunks if that leaves fewer voxels in each."""
_SLABS = 8
"""A merge holds up to so many copies of its partials, and so takes them in as many slabs."""


def folded(node: Node, fold: Fold, axes: Shape, keepdims: bool) -> Node:
    """Return the lazy reduction of a volume that is not empty."""
    unit = tuple(map(min, node.chunks or reading_unit(node), node.shape))
    kept, across = (tuple(1 if k in axes else n for k, n in enumerate(each)) for each in (node.shape, unit))
    chunks = _chunks_of_result(kept, across, fold)
    share, partial_bytes = (
        config.get("block_memory") // _SHARE,
        fold.words(True) * fold.partial_dtype.itemsize,
    )
    across = stretch(across, share // partial_bytes)
    unit = tuple(n if axis in axes else across[axis] for axis, n in enumerate(unit))
    cell = _cell(node.shape, axes, unit, share // node.dtype.itemsize, _FEWEST, _MOST)
    if _spans(cell, node.shape, axes):
        return _Folded.result([node], fold, axes, cell, keepdims, chunks)
    if math.prod(across) == 1:
        across = stretch(kept, share // (node.dtype.itemsize * math.prod(cell)))
    centres = [folded(node, fold.mean, axes, True)] if fold.method == "std" else []
    step = _Folded.partial([node, *centres], fold, axes, cell, across, is_merge=False)
    while True:
        stored, shape = Deferred.of(_as_it_is, step.dtype, [step]), step.shape[1:]
        cell = _cell(shape, axes, across, share // partial_bytes, _FEWEST_MERGED, _MOST_MERGED)
        if _spans(cell, shape, axes):
            return _Folded.result([stored], fold, axes, cell, keepdims, chunks, is_merge=True)
        step = _Folded.partial([stored], fold, axes, cell, across, is_merge=True)


def _chunks_of_result(kept: Shape, across: Shape, fold: Fold) -> Shape:
    """Return the source's chunks, or multiples that stand for about 64 MiB of it, to give many tasks."""
    if math.prod(across) >= _LEAST_CHUNK:
        return default_chunks(across, fold.dtype.itemsize)
    weight = min(max(fold.count * fold.source.itemsize // 16, fold.dtype.itemsize), 2**17)
    spans = zip(default_chunks(kept, weight), across, kept, strict=True)
    return tuple(min(ceil_div(wanted, unit) * unit, n) for wanted, unit, n in spans)


def _as_it_is(run: Run, node: Node) -> Passes[Node]:
    """Return the node unchanged. Deferring a step stores its input in scratch, which is the purpose here."""
    yield from ()
    return node


def _spans(cell: Shape, shape: Shape, axes: Shape) -> bool:
    return all(cell[axis] == shape[axis] for axis in axes)


def _cell(shape: Shape, axes: Shape, unit: Shape, voxels: int, fewest: int, most: int) -> Shape:
    """Return the shape of a cell: whole chunks along the reduced axes, if the limits allow, and 1 elsewhere.

    It has from `fewest` to `most` voxels. Times `unit` along the other axes, it aims for so many `voxels`.
    """
    cell = [n if axis in axes else 1 for axis, n in enumerate(unit)]
    wanted_voxels = voxels * math.prod(cell) // math.prod(unit)
    while math.prod(cell) > most:
        longest = cell.index(max(cell))
        cell[longest] = ceil_div(cell[longest], 2)
    for axis in sorted(axes, reverse=True):
        while cell[axis] < shape[axis]:
            longer = min(2 * cell[axis], shape[axis])
            if math.prod(cell) // cell[axis] * longer > min(max(wanted_voxels, fewest), most):
                break
            cell[axis] = longer
    return tuple(cell)


@dataclass(frozen=True, eq=False)
class _Folded(Node):
    """One step of a reduction.

    It takes voxels, with their means for a standard deviation, or else partials. A partial is several
    integers, its *words*, which lie along a first axis.
    """

    fold: Fold
    axes: Shape
    cell: Shape
    is_merge: bool
    """Whether it takes partials."""
    shown: Shape | None
    """The volume's axes that the result has, or None if the step gives partials."""

    @classmethod
    def partial(
        cls, inputs: Sequence[Node], fold: Fold, axes: Shape, cell: Shape, across: Shape, is_merge: bool
    ) -> "_Folded":
        cells, words = map(ceil_div, inputs[0].shape[is_merge:], cell), fold.words(is_merge)
        chunks = (words, *across)
        return cls(
            (words, *cells), fold.partial_dtype, chunks, tuple(inputs), fold, axes, cell, is_merge, None
        )

    @classmethod
    def result(
        cls,
        inputs: Sequence[Node],
        fold: Fold,
        axes: Shape,
        cell: Shape,
        keepdims: bool,
        chunks: Shape,
        is_merge: bool = False,
    ) -> "_Folded":
        shown = tuple(axis for axis in range(len(cell)) if keepdims or axis not in axes)
        shape = tuple(1 if axis in axes else inputs[0].shape[is_merge + axis] for axis in shown)
        chunks = tuple(chunks[axis] for axis in shown)
        return cls(shape, fold.dtype, chunks or None, tuple(inputs), fold, axes, cell, is_merge, shown)

    @property
    def grain(self) -> Shape | None:
        """The shape of a partial step's files in scratch, which allows as many tasks as the cells do."""
        return self.chunks if self.shown is None else None

    @property
    def runs_on(self) -> str:
        return "host" if self.is_merge else "device"

    @property
    def extra_bytes(self) -> int:
        merged = self.fold.words(True) * self.fold.partial_dtype.itemsize
        each = 2 * merged if self.is_merge else self.fold.copied_bytes
        finishing = 3 * merged + (8 if self.fold.method in EXTREMES else 32)
        return ceil_div(each * math.prod(self.cell) + finishing, self.shape[0] if self.shown is None else 1)

    def extent(self, window: Window) -> Window:
        return (slice(0, self.shape[0]), *window[1:]) if self.shown is None else window

    def needs(self, window: Window) -> list[Need]:
        source, *centres = self.inputs
        shape = source.shape[self.is_merge :]
        shown = range(len(shape)) if self.shown is None else self.shown
        spans = dict(zip(shown, window[self.shown is None :], strict=True))
        wanted = tuple(
            slice(spans[axis].start * side, min(spans[axis].stop * side, n)) if axis in spans else slice(0, n)
            for axis, (side, n) in enumerate(zip(self.cell, shape, strict=True))
        )
        words = whole(source.shape[: self.is_merge])
        return [(source, words + wanted), *((node, broadcast_window(wanted, node.shape)) for node in centres)]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        block, *centres = map(to_host, parts) if self.is_merge else parts
        if self.shown is not None:
            result = (
                self.fold.finished(self._merged(block))
                if self.is_merge
                else self.fold.whole(block, self.axes)
            )
            return to_device(result.reshape(shape_of(window)), setting.on_gpu)
        out: Block = array_module(block).empty(shape_of(self.extent(window)), self.dtype)
        shape, words = block.shape[self.is_merge :], whole(block.shape[: self.is_merge])
        sides = [self.cell[axis] if axis in self.axes else n for axis, n in enumerate(shape)]
        for tile in tiles(shape, sides):
            part, target = crop(block, words + tile), crop(out, (slice(None), *coarser(tile, self.cell)))
            partial = self._merged(part) if self.is_merge else self.fold.partial(part, self.axes, *centres)
            target[...] = partial.reshape(target.shape)
        return to_device(out[window[0]], setting.on_gpu)

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        """Zeros give zeros, as results and as partials, unless they are divided by zero."""
        is_known = all(map(is_zero, values)) and self.fold.count > self.fold.ddof
        return self.dtype.type(0) if is_known else None

    def _merged(self, partials: Block) -> Block:
        along = [1 + axis for axis in self.axes]
        lines = np.moveaxis(partials, along, range(1, 1 + len(along)))
        lines = lines.reshape(len(lines), math.prod(partials.shape[k] for k in along), -1)
        slabs = np.array_split(lines, min(_SLABS, lines.shape[2]), axis=2)
        return np.concatenate(list(map(self.fold.merged, slabs)), axis=1)
