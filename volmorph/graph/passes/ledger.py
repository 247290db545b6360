"""Which blocks of a pass each sink has had, in this run or in an earlier one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.graph.nodes.grid import blocks_per_axis
from volmorph.graph.nodes.roots import Demand
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Sink
from volmorph.graph.resume.records import Records
from volmorph.windows import Shape, Window, coarser


class Ledger:
    """Gives a sink its results, those of earlier runs first, and keeps its records."""

    def __init__(self, sink: Sink[Any], demand: Demand, block: Shape, records: Records, run: Run) -> None:
        self.sink, self.records, self._demand = sink, records, demand
        self._unit = tuple(max(n, 1) for n in sink.recorded_in(block))
        self._done = np.zeros(blocks_per_axis(sink.shape, self._unit), bool)
        for windows, result in sink.confirmed(records.earlier(), sink.workers or run.workers):
            places = [coarser(window, self._unit) for window in windows]
            if not any(self._done[at].all() for at in places):
                sink.add(windows, result)
                for at in places:
                    self._done[at] = True
        self.is_resumed = bool(self._done.any())

    def has(self, block: Window) -> bool:
        """Whether an earlier run has done this block of the pass."""
        return bool(self._done[coarser(self._demand.window(block), self._unit)].all())

    def add(self, blocks: Sequence[Window], result: Any) -> None:
        windows = [self._demand.window(block) for block in blocks]
        self.records.add(windows, result)
        self.sink.add(windows, result)
