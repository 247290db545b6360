"""What a pass does and costs, for plans and reports."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from volmorph.graph.nodes.grid import block_count
from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.planning.block_shape import Plan, estimate
from volmorph.windows import Reach, Shape, size_of


@dataclass
class SinkReport:
    name: str
    purpose: str | None
    """The step or output that it serves."""
    bytes_written: int
    to_scratch: bool


@dataclass
class PassReport:
    name: str
    """The names of its sinks, joined by plus signs."""
    purpose: str | None
    """The purposes of its sinks, joined by commas."""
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
    bytes_written: int
    to_scratch: bool
    """Whether it writes, and only to scratch."""
    sinks: list[SinkReport]
    tasks_resumed: int = 0
    """How many tasks an earlier run had done."""
    seconds: float | None = None
    tasks_constant: int = 0
    """How many tasks were spared, since their voxels were known to be constant."""

    @property
    def title(self) -> str:
        return title_of(self.sinks)

    @classmethod
    def of(
        cls, sinks: list[SinkReport], reads: Iterable[str | None], node: Node, plan: Plan, memory: int
    ) -> "PassReport":
        windows = estimate(node, plan.piece, plan.block).reads if plan.tasks else ()
        read = sum(size_of(window) * source.dtype.itemsize for source, window in windows)
        share = plan.tasks / block_count(node.shape, plan.block) if plan.tasks else 0
        spans = zip(summed_halo(node), node.shape, plan.block, strict=True)
        writing = [sink for sink in sinks if sink.bytes_written]
        return cls(
            name=" + ".join(_distinct(sink.name for sink in sinks)),
            purpose=", ".join(_distinct(sink.purpose for sink in sinks)) or None,
            steps=_distinct(step.label for step in in_order(node) if not isinstance(step, Stored)),
            reads=_distinct(reads),
            halo=tuple(min(h, n - b) for h, n, b in spans),
            block=plan.block,
            tasks=plan.tasks,
            memory=memory,
            bytes_read=int(share * (read * math.prod(node.shape) // max(math.prod(plan.piece), 1))),
            bytes_written=sum(sink.bytes_written for sink in writing),
            to_scratch=bool(writing) and all(sink.to_scratch for sink in writing),
            sinks=sinks,
        )


def title_of(sinks: Sequence[Any]) -> str:
    """What the report of a pass for these sinks has as its title."""
    name, purpose = (
        " + ".join(_distinct(s.name for s in sinks)),
        ", ".join(_distinct(s.purpose for s in sinks)),
    )
    return f"{purpose}: {name}" if purpose else name


def _distinct(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(name for name in names if name))


def summed_halo(root: Node) -> Shape:
    """How far beyond a block a chain reads, on the wider side."""
    reaches: dict[Node, Reach] = {}
    for node in in_order(root):
        widest = Reach.none(len(node.shape))
        for source in node.inputs:
            widest |= reaches[source] if source.shape == node.shape else widest
        reaches[node] = widest + node.halo
    return reaches[root].symmetric().before
