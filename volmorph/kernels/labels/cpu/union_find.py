"""Union-find in which no member comes before its root, within a block and between blocks.

Unions are Rem's, with splicing (Patwary, Blair and Manne 2010): amortised O(log n), and in practice one or
two steps.
"""

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel


@inlined
def unite(parents: Block, a: int, b: int) -> None:
    above_a, above_b = parents[a], parents[b]
    while above_a != above_b:
        if above_a < above_b:
            a, b, above_a, above_b = b, a, above_b, above_a
        parents[a] = above_b
        if above_a == a:
            break
        a, above_a = above_a, parents[above_a]


@kernel
def number_trees(parents: Block) -> int:
    """Replace each parent by the number of its tree, from 1 in the order of the roots. Gives their count."""
    count = 0
    for member in range(len(parents)):
        parent = parents[member]
        count += parent == member
        parents[member] = count if parent == member else parents[parent]
    return count


@kernel
def join_runs(parents: Block, ours: Block, theirs: Block, shifts: Block) -> None:
    """Unite the members of runs that hold the same value and overlap when `ours` are moved by a shift.

    A run is a row of start, stop, member and value. Both lists are in order.
    """
    for shift in shifts:
        i = j = 0
        while i < len(ours) and j < len(theirs):
            start, stop = ours[i, 0] + shift, ours[i, 1] + shift
            if start < theirs[j, 1] and theirs[j, 0] < stop and ours[i, 3] == theirs[j, 3]:
                unite(parents, ours[i, 2], theirs[j, 2])
            ends_first = stop < theirs[j, 1]
            i, j = i + ends_first, j + 1 - ends_first
