"""Maximum spanning forests, for levels on a graph in which a path carries no more than its lowest edge.

Kruskal's algorithm (1956) takes the edges from the highest down, and hangs one root on the other. Between any
two nodes the forest then carries what the graph did. Nodes that are to be kept are hung only on each other,
so the rest can be cut off now and get their levels later. The cost is that of sorting the edges.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, index_dtype
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.reconstruction.seed_and_mask import Edges


class Forest(NamedTuple):
    """A forest as its edges. The edge from a node to its parent comes after those from its children."""

    children: NDArray[Any]
    parents: NDArray[Any]
    weights: NDArray[Any]

    @classmethod
    def spanning(cls, kept: NDArray[np.bool_], edges: Edges) -> "Forest":
        """Return the maximum spanning forest. `kept` marks the nodes that may hang only on each other."""
        index = index_dtype(len(kept))
        # For narrow keys, NumPy's stable sort is a radix sort.
        order = np.argsort(edges.weights, kind="stable" if edges.weights.itemsize <= 2 else None)[::-1]
        first, second = (x[order].astype(index, copy=False) for x in edges[:2])
        used = np.zeros(len(order), bool)
        _hang(first, second, kept, np.arange(len(kept), dtype=index), used)
        return cls(first[used], second[used], edges.weights[order[used]])

    def edges(self) -> Edges:
        return Edges(*self)

    def only(self, chosen: NDArray[np.bool_]) -> "Forest":
        return Forest(*(x[chosen] for x in self))

    def roots(self, count: int) -> NDArray[Any]:
        """Return the root of each of `count` nodes."""
        roots = np.arange(count, dtype=self.children.dtype)
        _inherit(self.children, self.parents, roots)
        return roots

    def pass_up(self, levels: NDArray[np.int64]) -> None:
        _carry(self.children, self.parents, self.weights.astype(np.int64), levels, False)

    def pass_down(self, levels: NDArray[np.int64]) -> None:
        _carry(self.parents, self.children, self.weights.astype(np.int64), levels, True)


@inlined
def _root(above: Block, node: int) -> int:
    while above[node] != node:
        above[node] = above[above[node]]
        node = above[node]
    return node


@kernel
def _hang(first: Block, second: Block, kept: Block, above: Block, used: Block) -> None:
    """Run Kruskal's algorithm on sorted edges, rewriting each used edge as one from a child to its parent."""
    for edge in range(len(first)):
        a, b = _root(above, first[edge]), _root(above, second[edge])
        if a != b:
            child, parent = (a, b) if (kept[b] if kept[a] != kept[b] else a > b) else (b, a)
            above[child] = parent
            first[edge], second[edge], used[edge] = child, parent, True


@kernel
def _inherit(children: Block, parents: Block, names: Block) -> None:
    for edge in range(len(children) - 1, -1, -1):
        names[children[edge]] = names[parents[edge]]


@kernel
def _carry(sources: Block, targets: Block, weights: Block, levels: Block, backward: bool) -> None:
    for turn in range(len(sources)):
        edge = len(sources) - 1 - turn if backward else turn
        levels[targets[edge]] = max(levels[targets[edge]], min(levels[sources[edge]], weights[edge]))
