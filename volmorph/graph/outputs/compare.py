"""Compares a stored array with the result that it should hold."""

from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.graph.planning.thick_blocks import thick_unit
from volmorph.kernels.core.blocks import Block
from volmorph.storage import Layout, Source


def same_voxels(node: Node, stored: Source, layout: Layout) -> Passes[bool]:
    """Whether the source has this layout and the node's values."""
    facts = ((each.shape, each.dtype, each.chunks, each.shards) for each in (stored, layout))
    if next(facts) != next(facts):
        return False
    if 0 in node.shape:
        return True
    # The stored chunks may be slices, for which the node would compute mostly halo.
    reduction, unit = Reduction("comparing", _same, all, extra_bytes=3), thick_unit([node], lambda _: True)
    return (yield from Reduce.of(reduction, [node, Stored.of(stored)], chunks=unit))


def _same(a: Block, b: Block) -> bool:
    """Tell whether two blocks are equal. Floats are compared by their bits, but all NaNs are equal."""
    if a.dtype.kind != "f":
        return not (a != b).any()
    return not ((a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")) & ((a == a) | (b == b))).any()
