"""Writing an OME-Zarr image: the volume, and then each level from the one before, a pass for each."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from volmorph import config
from volmorph.graph.nodes.nodes import Need, Node, Setting, Sliced, Stored
from volmorph.graph.passes.reduction import Reduction, reduce_nodes
from volmorph.graph.passes.run import NotRun, Planned, Run, SourceChanged
from volmorph.graph.passes.write import store_node
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.resample.halving import count_changes, mean_of_cells, mode_of_cells
from volmorph.storage import Layout, open_source
from volmorph.storage.formats.zarr.ome_writer import ImageWriter, Level, Pyramid, space_axes
from volmorph.windows import Shape, Window

_HALVINGS = {"mean": mean_of_cells, "mode": mode_of_cells}


@dataclass(frozen=True, eq=False)
class Halved(Node):
    axes: Shape
    method: str

    @property
    def scratch(self) -> int:
        # A padded copy, the corners, and a few sums.
        return (2 * self.dtype.itemsize << len(self.axes)) + (40 if self.dtype.kind == "f" else 8)

    @property
    def place(self) -> str:
        return "host"

    def needs(self, window: Window) -> list[Need]:
        (finer,) = self.inputs
        doubled = (
            slice(2 * span.start, min(2 * span.stop, finer.shape[k])) if k in self.axes else span
            for k, span in enumerate(window)
        )
        return [(finer, tuple(doubled))]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return _HALVINGS[self.method](parts[0], self.axes)


def store_pyramid(
    fill: Callable[[Layout], None],
    dtype: DType,
    pyramid: Pyramid,
    method: str | None,
    writer: ImageWriter | None,
    run: Run,
) -> str:
    """`fill` writes the first level. Gives the `method`, which the voxels decide if it is None.

    A dry run has no writer.
    """

    def stored(number: int, level: Level, fill: Callable[[Layout], None]) -> Stored:
        if writer is None:
            fill(layout := Layout(level.shape, dtype, level.chunks, level.shards))
            node = Stored.of(Planned(layout))
        else:
            if number >= writer.whole:
                fill(store := writer.start_level(number))
                # Chunks that are gone would have been read as zeros.
                if number and not writer.holds(number - 1):
                    raise SourceChanged(
                        f"{writer.places[number - 1]} was deleted, or part of it, during the run"
                    )
                writer.finish_level(number, store)
            node = Stored.of(open_source(writer.places[number]))
        return replace(node, label=f"level {number}")

    first, *coarser = pyramid.levels
    finer = stored(0, first, fill)
    with config.pinned({"device": "cpu"}):  # this is less work than a trip to the GPU
        if method is None:
            method = "mean" if not coarser or _is_grey(finer, space_axes(pyramid.calibration)) else "mode"
        for number, level in enumerate(coarser, 1):
            halved = Halved(level.shape, dtype, level.chunks, (finer,), level.halved, method)
            finer = stored(
                number, level, functools.partial(store_node, halved, run=run, name=f"level {number}")
            )
    return method


def _is_grey(node: Node, space: Shape) -> bool:
    """Whether, along every axis, most voxels that are not zero are followed by another such value.

    Labels are constant over their objects, so that takes objects less than two voxels across. They are
    whole numbers too, even in floats, which is how Fiji stores more than 65,535 of them.
    """
    long = [k for k in space if node.shape[k] > 1]

    def shifted(axis: int | None) -> Node:
        starts = [int(k == axis) for k in range(len(node.shape))]
        spans = (
            range(at, at + n - (k in long)) for k, (at, n) in enumerate(zip(starts, node.shape, strict=True))
        )
        return Sliced.of(node, tuple(spans))

    reduction = Reduction("telling labels from grey", _count, _total, scratch=4 + node.dtype.itemsize)
    with contextlib.suppress(NotRun):  # either way, the levels take the same passes
        fractions, filled, *changes = reduce_nodes(reduction, [shifted(axis) for axis in (None, *long)])
        return bool(fractions or 2 * min(changes) > filled)
    return False


def _count(voxels: Block, *neighbours: Block) -> Block:
    fractions = np.count_nonzero(np.floor(voxels) != voxels) if voxels.dtype.kind == "f" else 0
    return np.append(fractions, count_changes(voxels, *neighbours))


def _total(counts: Sequence[Block]) -> Block:
    total: Block = np.sum(counts, axis=0)
    return total
