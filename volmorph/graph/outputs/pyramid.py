"""The passes of an OME-Zarr image: the volume, and each coarser level from the one before.

A level is a store like any other, so the planner makes it from the block in hand while such blocks fit.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from volmorph.graph.nodes.nodes import Node, Reshaped, Sliced, Stored, in_order
from volmorph.graph.nodes.regridded import Regridded
from volmorph.graph.nodes.regridding import Regridding
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.outputs.specs import Image
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Grid
from volmorph.graph.passes.stores import Store
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes, Work, together
from volmorph.graph.passes.write import Write, is_cheap
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.resample import cells
from volmorph.kernels.resample.changes import count_changes
from volmorph.storage import Layout, ZarrWriter
from volmorph.storage.formats.zarr.ome_writer import ImageWriter, Level, Pyramid, space_axes
from volmorph.windows import Reach, Shape, Window

_HALVINGS = {"mean": cells.mean_of_cells, "mode": cells.mode_of_cells}
_USUAL = "mean"
_REDONE = "if {} turns out to hold labels, its coarser levels are made again, by the mode"


class LevelStore(Store):
    """The store of one level of an image."""

    def __init__(
        self,
        pyramid: Pyramid,
        dtype: DType,
        writer: ImageWriter | None,
        number: int,
        method: str | None = None,
    ) -> None:
        """`writer` is None in a plan, and `method` is None for the first level."""
        level = pyramid.levels[number]
        super().__init__(Layout(level.shape, dtype, level.chunks, level.shards))
        self._writer, self._number, self._method = writer, number, method
        self.is_skipped = False

    def open(self, run: Run, *content: object) -> ZarrWriter | None:
        assert self._writer is not None
        self.place, self._passes = self._writer.places[self._number], run.passes
        if self.is_skipped or self._writer.holds(self._number, self._method):
            return None
        return self._writer.start_level(self._number)

    def seal(self, writer: ZarrWriter) -> None:
        assert self._writer is not None
        self._writer.finish_level(self._number, writer, self._method, len(self._passes))

    def is_whole(self) -> bool:
        return self._writer is not None and self._writer.holds(self._number)


def write_levels(first: Write, image: Image, writer: ImageWriter | None) -> Passes[str]:
    """Write all levels, and give their method, which the voxels decide if the image has none."""
    pyramid, method = image.pyramid, image.known_method

    def coarser(method: str, kept: Sequence[Write] = ()) -> list[Write]:
        sinks = [first, *kept]
        for number, level in list(enumerate(pyramid.levels))[len(sinks) :]:
            finer = Stored.of(sinks[-1].store, f"level {number - 1}")
            store = LevelStore(pyramid, first.dtype, writer, number, method)
            node = next_level(finer, level, method)
            sinks.append(Write(f"level {number}", (node,), store, variant=method, grid=Grid.REQUIRED))
        return sinks[1:]

    guessed: list[Write] = []
    if method is None:
        # Raw scans and floats are nearly always grey, so levels that join the first pass are made on that
        # guess. What an operator gives in integers is too often not, and waits.
        is_raw = is_cheap(image.node) and all(step.is_local for step in in_order(image.node))
        is_likely = (is_raw or first.dtype.kind == "f") and not pyramid.calibration.may_hold_ids(first.dtype)
        guessed = coarser(_USUAL) if is_likely else []
        # If an earlier run has come further, it may have found otherwise, and its levels are left alone.
        is_late = writer is not None and writer.holds(0)
        for sink in guessed:
            assert isinstance(sink.store, LevelStore)
            sink.store.is_skipped = is_late
        note = _REDONE if guessed else None
        deciding = Work(together(first, method_for(Stored.of(first.store, "level 0"), pyramid, note)))
        while sinks := deciding.waits_for():
            yield [*sinks, *(sink for sink in guessed if not sink.is_done)]
        method = deciding.value[1]
        guessed = [sink for sink in guessed if sink.is_done and method == _USUAL and not is_late]
    yield from together(first, *coarser(method, guessed))
    return method


def next_level(node: Node, level: Level, method: str) -> Node:
    """Make a level from the one before, on the host, since that is less work than a trip to the GPU."""
    if level.steps is not None:
        return _nearest(node, Regridding(level.steps, is_linear=False), level)
    binning = level.binning
    if binning.shape(node.shape) != level.shape:
        spans = zip(level.shape, binning.factors, node.shape, strict=True)
        node = Sliced.of(node, tuple(range(min(count * side, n)) for count, side, n in spans))
    extra_bytes = cells.extra_bytes(node.dtype, binning.factors)
    function = functools.partial(_HALVINGS[method], factors=binning.factors)
    stencil = Stencil(
        method, function, node.dtype, Reach.none(len(node.shape)), extra_bytes=extra_bytes, runs_on="host"
    )
    return Reshaped.of(binning, stencil, node)


def _nearest(node: Node, grid: Regridding, level: Level) -> Node:
    # A copy after each axis, and the positions along one.
    extra_bytes = (
        math.ceil(2 * node.dtype.itemsize * math.prod(max(float(step), 1.0) for step in grid.steps)) + 8
    )
    function, reach = functools.partial(_taken, grid, node.shape), Reach.none(len(node.shape))
    stencil = Stencil("nearest", function, node.dtype, reach, (), extra_bytes, runs_on="host", located=True)
    return Regridded(level.shape, node.dtype, level.chunks, (node,), grid, stencil)


def _taken(grid: Regridding, source: Shape, window: Window, _: Window, block: Block) -> Block:
    for axis, samples in grid.samples(window, source).items():
        block = block.take(samples.lower, axis)
    return block


def method_for(node: Node, pyramid: Pyramid, note: str | None = None) -> Passes[str]:
    """Tell grey values from labels, and return how their levels are made: "mean" or "mode".

    They are grey if along every axis most voxels that are not zero are followed by another such value. Labels
    are constant over their objects, so that would take objects less than two voxels across. Labels are whole
    numbers too, even in floats, which is how Fiji stores more than 65,535 of them.
    """
    long = tuple(k for k in space_axes(pyramid.calibration) if node.shape[k] > 1)
    # Without coarser levels, only the mark of a label image depends on it.
    if not long or (len(pyramid.levels) == 1 and not pyramid.calibration.may_hold_ids(node.dtype)):
        return _USUAL
    count, none = functools.partial(_count, long), (0,) * len(node.shape)
    fractions, filled, *changes = yield from Reduce.of(
        Reduction(
            "telling labels from grey",
            count,
            _total,
            extra_bytes=4 + node.dtype.itemsize,
            assumed=(1, 1, 1),
            skips_zeros=True,
        ),
        [node],
        reach=Reach(none, tuple(int(k in long) for k in range(len(none)))),
        runs_on="host",
        note=note,
    )
    return "mean" if fractions or 2 * min(changes) > filled else "mode"


def _count(long: Shape, block: Block) -> Block:
    """Count a block's fractions, its voxels that are not zero, and its changes along the `long` axes.

    Along those, the last voxel is halo or the end of the volume, and counts only as a neighbour.
    """
    block = to_host(block)

    def shifted(axis: int | None) -> Block:
        spans = (slice(1, None) if k == axis else slice(-1 if k in long else None) for k in range(block.ndim))
        return block[tuple(spans)]

    voxels = shifted(None)
    fractions = np.count_nonzero(np.floor(voxels) != voxels) if voxels.dtype.kind == "f" else 0
    return np.append(fractions, count_changes(voxels, *map(shifted, long)))


def _total(counts: Sequence[Block]) -> Block:
    total: Block = np.sum(counts, axis=0)
    return total
