"""The sink that writes a TIFF file or a folder of slices, which only this process touches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from volmorph.graph.executors.workers import Threads, Workers, local_threads
from volmorph.graph.nodes.nodes import in_order, premises_of
from volmorph.graph.passes.audit import confirmed
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer, Deliver, Grid, Sink
from volmorph.graph.passes.stores import stores_in
from volmorph.graph.passes.write import MOSTLY_HALO, stage, well_chunked
from volmorph.graph.planning.block_shape import default_chunks, plan_blocks
from volmorph.graph.resume.records import Entry, Records
from volmorph.storage.formats.tiff.slice_writer import SliceWriter
from volmorph.storage.formats.tiff.writer import TiffWriter
from volmorph.windows import Shape, Window


@dataclass(eq=False)
class TiffWrite(Sink[None]):
    """A sink that writes blocks of whole rows into TIFF pages."""

    row: Shape
    writer: TiffWriter | SliceWriter | None
    """The writer, or None in a plan."""
    is_kept: bool
    """Whether the unfinished file is kept for the next run."""

    @property
    def unit(self) -> Shape:
        return self._band

    @property
    def bytes_written(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def prepare(self, run: Run) -> None:
        """Choose the blocks, and whether what must be computed goes through scratch first.

        It does if a cluster computes it, if blocks of whole rows would be mostly halo, or if the file is not
        kept.
        """
        (node,) = self.inputs
        self.dtype, self.grid = node.dtype, Grid.REQUIRED
        self.workers = None if isinstance(run.workers, Threads) else Threads(local_threads())
        # Whole chunks side by side, so that none is decoded twice, if there is room for that.
        band = tuple(map(min, map(max, self.row, node.chunks or self.row), node.shape))
        self._band = band if 3 * math.prod(band) * node.dtype.itemsize <= run.budget.block else self.row
        if is_direct := self.is_kept and self.workers is None:
            node = without_repeats(node, run, self.unit)
            is_direct = plan_blocks(node, self.unit, run.budget.block, 1).overhead <= MOSTLY_HALO
        if not is_direct and any(step.runs_on for step in in_order(node)):
            node = stage(
                "computing", without_repeats(node, run, default_chunks(node.shape, node.dtype.itemsize))
            )
        self.inputs = (well_chunked(node, self.unit, run),)

    def assumed(self, block: Shape) -> None:
        return None

    def recorded_in(self, block: Shape) -> Shape:
        return self.row

    def start(self, run: Run, block: Shape) -> Records:
        assert self.writer is not None
        return run.records(stores_in(*self.inputs), premises_of(*self.inputs), writer=self.writer.token)

    def consumer(self) -> Consumer:
        assert self.writer is not None
        return Deliver(self.writer.write)

    def confirmed(self, entries: Iterable[Entry], workers: Workers) -> Iterable[Entry]:
        """Return the entries whose rows are sound. Each holds the checksums of its rows in each page."""
        assert self.writer is not None
        return confirmed(list(entries), self.writer.checked, workers, self.dtype.itemsize)

    def add(self, windows: Sequence[Window], result: Any) -> None:
        assert self.writer is not None
        self.writer.add(windows[0], result)

    def finish(self) -> None:
        pass
