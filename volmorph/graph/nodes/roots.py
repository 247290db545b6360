"""The nodes that one pass evaluates together, as a single node that the planner can price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from volmorph.graph.nodes.nodes import Need, Node
from volmorph.storage import Layout
from volmorph.windows import Reach, Shape, Window, broadcast_window, coarser, grow

T = TypeVar("T")


class Demand(NamedTuple):
    """What one sink takes from each block of a pass."""

    inputs: int
    """How many of the roots are its own."""
    shape: Shape
    reach: Reach
    factors: Shape
    """How many voxels of the pass make one of the sink, along each axis. Only pyramids have more than one."""
    extra_bytes: int
    itemsize: int
    runs_on: str | None
    layout: Layout | None
    """That of the zarr array which it fills, if any."""

    def window(self, block: Window) -> Window:
        """A block of the pass, in the sink's own voxels."""
        return coarser(block, self.factors)


@dataclass(frozen=True, eq=False)
class Roots(Node):
    """It is never computed. Its dtype stands for the widest block that a sink makes from what it takes."""

    demands: tuple[Demand, ...]

    @property
    def extra_bytes(self) -> int:
        return max(demand.extra_bytes for demand in self.demands)

    @property
    def assembled(self) -> int:
        return sum(demand.itemsize for demand in self.demands)

    @property
    def runs_on(self) -> str | None:
        where = {demand.runs_on for demand in self.demands}
        return next((runs_on for runs_on in ("device", "host") if runs_on in where), None)

    @property
    def halo(self) -> Reach:
        widest = Reach.none(len(self.shape))
        for demand in self.demands:
            widest |= demand.reach
        return widest

    def extent(self, window: Window) -> Window:
        return grow(window, self.halo, self.shape)

    def needs(self, window: Window) -> list[Need]:
        return [
            (node, broadcast_window(grow(demand.window(window), demand.reach, demand.shape), node.shape))
            for demand, nodes in zip(self.demands, self.by_sink(self.inputs), strict=True)
            for node in nodes
        ]

    def by_sink(self, items: Sequence[T]) -> Iterator[tuple[T, ...]]:
        """Split a sequence with an item for each root into a tuple for each sink."""
        start = 0
        for demand in self.demands:
            yield tuple(items[start : start + demand.inputs])
            start += demand.inputs
