"""What a pass does and costs, for plans and reports."""

import math
from dataclasses import dataclass

from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.planning.block_shape import Plan, estimate
from volmorph.windows import Reach, Shape, size_of


@dataclass
class Pass:
    name: str
    purpose: str | None
    """The step or output that it serves."""
    steps: list[str]
    """The named steps that it fuses."""
    reads: list[str]
    halo: Shape
    block: Shape
    tasks: int
    memory: int
    """The peak of each process."""
    bytes_read: int
    """Halos included. Like the other sizes, it is before compression."""
    bytes_written: int = 0
    to_scratch: bool = False
    tasks_resumed: int = 0
    """Those that an earlier run had done."""
    seconds: float | None = None

    @property
    def title(self) -> str:
        return self.name if self.purpose is None else f"{self.purpose}: {self.name}"

    @classmethod
    def of(cls, name: str, purpose: str | None, node: Node, plan: Plan, memory: int) -> "Pass":
        steps = in_order(node)
        fused, reads = (
            list(dict.fromkeys(s.label for s in steps if s.label and isinstance(s, Stored) == stored))
            for stored in (False, True)
        )
        cost = estimate(node, plan.piece, plan.block).reads if plan.tasks else ()
        read = sum(size_of(window) * source.dtype.itemsize for source, window in cost)
        whole = read * math.prod(node.shape) // max(math.prod(plan.piece), 1)
        halo = tuple(min(h, n - b) for h, n, b in zip(summed_halo(node), node.shape, plan.block, strict=True))
        return cls(name, purpose, fused, reads, halo, plan.block, plan.tasks, memory, whole)


def summed_halo(root: Node) -> Shape:
    """How far beyond a block a chain reads, on the wider side."""
    reaches: dict[Node, Reach] = {}
    for node in in_order(root):
        widest = Reach.none(len(node.shape))
        for source in node.inputs:
            widest |= reaches[source] if source.shape == node.shape else widest
        reaches[node] = widest + node.halo
    return reaches[root].symmetric().before
