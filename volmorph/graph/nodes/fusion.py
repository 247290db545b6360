"""Makes one stencil of two that follow each other, where what passes between them need not be a block."""

from collections import Counter
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from volmorph.graph.nodes.nodes import Applied, Node, in_order


@runtime_checkable
class Fusible(Protocol):
    """The function of a stencil with one input, which has no periodic axis."""

    def then(self, other: Any) -> Any:
        """A function that does its work and then that of another of its class, on the same window."""


def fused(root: Node) -> Node:
    """The same chain, but that a fusible step which feeds only another is part of that one."""
    steps = in_order(root)
    uses = Counter(source for step in steps for source in step.inputs)
    new: dict[Node, Node] = {}
    for step in steps:
        new[step] = second = step.on(tuple(new[source] for source in step.inputs))
        if isinstance(second, Applied) and len(step.inputs) == 1 and uses[step.inputs[0]] == 1:
            (first,) = second.inputs
            if isinstance(first, Applied) and len(first.inputs) == 1:
                new[step] = _joined(first, second) or second
    return new[root]


def _joined(first: Applied, second: Applied) -> Applied | None:
    a, b = first.stencil, second.stencil
    if not isinstance(a.function, Fusible) or type(a.function) is not type(b.function):
        return None
    # The second works on the window of the first, which must not take more memory than was planned.
    if b.extra_bytes + b.dtype.itemsize > a.extra_bytes + a.dtype.itemsize:
        return None
    stencil = replace(a, function=a.function.then(b.function), dtype=b.dtype, reach=a.reach + b.reach)
    return replace(second, inputs=first.inputs, stencil=stencil)
