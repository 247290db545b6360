"""Steps that no halo can serve. Each waits for passes of its own, and then stands for ordinary steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from volmorph.graph.nodes.nodes import Foreign, Node, Stored, chunks_of, in_order
from volmorph.graph.nodes.shared_steps import shared_steps
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stores import stores_in
from volmorph.graph.passes.streams import decoded, is_stream
from volmorph.graph.passes.work import Passes, Work, blamed_on
from volmorph.graph.passes.write import copied, is_cheap, stage
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.kernels.core.blocks import DType

Solve = Callable[..., Passes[Node]]
"""A generator from a `Run` and the inputs, which hold nothing deferred, to ordinary steps."""


@dataclass(frozen=True, eq=False)
class Deferred(Node):
    solve: Solve
    """It can be pickled, and is called once in each run. What it returns has this shape and dtype."""
    finds: tuple[str, ...] = field(default=(), kw_only=True)
    """The entries of `Run.found` that it depends on."""
    is_local = False

    @classmethod
    def of(cls, solve: Solve, dtype: DType, inputs: Sequence[Node]) -> "Deferred":
        chunks = chunks_of(inputs)
        return cls(inputs[0].shape, dtype, chunks, tuple(inputs), solve)


class Resolver:
    """Turns chains into ones that hold no stream, dask array or deferred step.

    All deferred steps whose inputs are ready wait at the same time, so their passes can be joined. A step
    that several passes would compute becomes a store: that of its output if it has one in `keepers`, and
    otherwise one in scratch.
    """

    def __init__(
        self, roots: Sequence[Node], run: Run, keepers: Mapping[Node, Callable[[Node], Node]] | None = None
    ) -> None:
        self._run, self._shared, self._keepers = run, shared_steps(roots), keepers or {}
        self._solving: dict[Node, Work[Node]] = {}

    def resolved(self, root: Node) -> Passes[Node]:
        new: dict[Node, Node] = self._run.once
        left = in_order(root)
        while True:
            sinks = []
            for node in left:
                if node in new or not all(source in new for source in node.inputs):
                    continue
                inputs = tuple(new[source] for source in node.inputs)
                if isinstance(node, Deferred):
                    if node not in self._solving:
                        self._solving[node] = Work(node.solve(self._run, *inputs), node.label, is_early=True)
                    if waiting := self._solving[node].waits_for():
                        sinks += waiting
                        continue
                    step = _labelled(self._solving.pop(node).value, node.label)
                else:
                    step = self._plain(node, inputs)
                new[node] = self._kept(node, step) if node in self._shared else step
            if root in new:
                return new[root]
            left = [node for node in left if node not in new]
            yield sinks

    def _plain(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node, Foreign):
            return _labelled(copied(node), node.label)
        if isinstance(node, Stored) and is_stream(node):
            copy: Node = self._run.once.setdefault(node.source, decoded(node, self._run))
            return copy
        return node.on(inputs)

    def _kept(self, original: Node, node: Node) -> Node:
        """A node of which any window is cheap, for several passes to read."""
        if 0 in node.shape or is_cheap(node):
            return node
        with blamed_on([node.label]):
            if original in self._keepers:
                ready = self._keepers[original](node)
            else:
                unit = node.grain or default_chunks(node.shape, node.dtype.itemsize)
                if not is_cheap(ready := without_repeats(node, self._run, unit)):
                    ready = stage("computing", ready, node.grain, can_be_bypassed=True)
        return replace(ready, chunks=node.chunks, label=node.label)


def resolved(node: Node, run: Run) -> Passes[Node]:
    """One chain, with nothing deferred."""
    return (yield from Resolver([node], run).resolved(node)) if is_deferred(node) else node


def is_deferred(*nodes: Node) -> bool:
    """Whether the chains hold a step that a `Resolver` must replace."""
    return any(not step.is_local or is_stream(step) for step in in_order(*nodes))


def _labelled(node: Node, label: str | None) -> Node:
    """The stores that a step has left for later passes to fill are named after it too."""
    for store in stores_in(node):
        store.sink.purpose = store.sink.purpose or label
    return replace(node, label=label)
