"""Notes the blocks that each sink has had, in this run or an earlier one, and those that it can skip."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.constants import EmptySpace, Values
from volmorph.graph.nodes.grid import blocks_per_axis
from volmorph.graph.nodes.nodes import Need
from volmorph.graph.nodes.roots import Demand
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Sink
from volmorph.graph.resume.records import Entry, Records
from volmorph.windows import Shape, Window, boxes, broadcast_window, coarser, grow


@dataclass(frozen=True)
class Constant:
    """The result in the record of a region whose inputs hold just these values."""

    values: Values


class Ledger:
    """Gives a sink its results, those of earlier runs first, and keeps its records."""

    def __init__(self, sink: Sink[Any], demand: Demand, block: Shape, records: Records, run: Run) -> None:
        self.sink, self.records, self._demand, self._block = sink, records, demand, block
        self._unit = tuple(max(n, 1) for n in sink.recorded_in(block))
        self._done = np.zeros(blocks_per_axis(sink.shape, self._unit), bool)
        constants: list[Entry] = []

        def computed() -> Iterator[Entry]:
            for entry in records.earlier():
                if isinstance(entry[1], Constant):
                    constants.append(entry)
                else:
                    yield entry

        for windows, result in sink.confirmed(computed(), sink.workers or run.workers):
            places = [coarser(window, self._unit) for window in windows]
            if not any(self._done[at].all() for at in places):
                sink.add(windows, result)
                for at in places:
                    self._done[at] = True
        for (region,), constant in constants:
            self._add_constant(region, constant.values)

    def lacking(self) -> NDArray[np.bool_]:
        """A mask of the blocks of the pass that earlier runs have not done, nor `skip` has spared it."""
        done = self._done
        for axis, (n, block, unit) in enumerate(zip(self.sink.shape, self._block, self._unit, strict=True)):
            done = np.logical_and.reduceat(done, np.arange(0, n, block) // unit, axis)
        return np.asarray(~done)

    def skip(self, empty: EmptySpace) -> None:
        """Give the sink the regions in which its inputs are constant, if it can do without their blocks."""
        sink = self.sink

        def needs(region: Window) -> list[Need]:
            grown = grow(region, self._demand.reach, sink.shape)
            return [(node, broadcast_window(grown, node.shape)) for node in sink.inputs[: sink.deciding]]

        for region, values in empty.regions(sink.shape, self._block, needs):
            if sink.takes_constant(values) and self._add_constant(region, values):
                self.records.add([region], Constant(values))

    def add(self, blocks: Sequence[Window], result: Any) -> None:
        windows = [self._demand.window(block) for block in blocks]
        self.records.add(windows, result)
        self.sink.add(windows, result)

    def _add_constant(self, region: Window, values: Values) -> bool:
        """Give the sink what it still lacks of a region, and tell whether that was anything."""
        at = coarser(region, self._unit)
        lacking = list(boxes(np.asarray(~self._done[at])))
        for box in lacking:
            spans = zip(at, box, self._unit, self.sink.shape, strict=True)
            part = tuple(
                slice((a.start + b.start) * u, min((a.start + b.stop) * u, n)) for a, b, u, n in spans
            )
            self.sink.add_constant(part, values)
        self._done[at] = True
        return bool(lacking)
