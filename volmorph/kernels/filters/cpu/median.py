"""The median, or another rank, of the voxels at given offsets in a flat, padded block, in vectors.

A few cells go through a selection network (Batcher, 1968), which takes about 200 operations for 27. For more
cells, a radix selection settles the result's bits from the top, each by counting the cells below a candidate.
That takes one operation for each cell and bit.
"""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, Indices
from volmorph.kernels.core.cpu.jit import kernel, read_only
from volmorph.kernels.core.cpu.simd import VECTOR, WIDE, increased, load, ranked_at, splat, store, where_less
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.filters.median import ALWAYS_IN_NETWORK
from volmorph.windows import Shape, ceil_div


def most_in_network(dtype: DType) -> int:
    return ALWAYS_IN_NETWORK


def rank_by_network(padded: Block, offsets: Indices, rank: int, out: Block, steps: Shape) -> None:
    _run(_by_network, VECTOR, padded, offsets, (tuple(offsets.tolist()), (0,) * (rank + 1)), out)


def rank_by_bits(padded: Block, offsets: Indices, rank: int, out: Block) -> None:
    _run(_by_bits, WIDE, padded, offsets, (offsets, rank), out)


def _run(select: Any, size: int, padded: Block, offsets: Indices, arguments: Any, out: Block) -> None:
    lanes = size // out.itemsize
    if len(out) < lanes:
        longer = np.empty(lanes, out.dtype)
        select(read_only(np.pad(padded, (0, lanes))), *arguments, longer, 0, 1)
        out[:] = longer[: len(out)]
    else:
        steps = ceil_div(len(out), lanes)
        over_range(
            lambda *span: select(read_only(padded), *arguments, out, *span),
            steps,
            out.nbytes * len(offsets) // 4,
        )


@kernel
def _by_network(padded: Block, offsets: Shape, taken: Shape, out: Block, first: int, last: int) -> None:
    """The rank is one less than the length of `taken`, and so is compiled in."""
    lanes = VECTOR // out.itemsize
    for step in range(first, last):
        at = min(step * lanes, len(out) - lanes)
        store(out, at, ranked_at(padded, at, offsets, taken))


@kernel
def _by_bits(padded: Block, offsets: Indices, rank: int, out: Block, first: int, last: int) -> None:
    lanes = WIDE // out.itemsize
    for step in range(first, last):
        at = min(step * lanes, len(out) - lanes)
        best = zero = splat(0, load(padded, at, WIDE))
        ranks = splat(rank, zero)
        for bit in range(8 * out.itemsize - 1, -1, -1):
            candidate, below = increased(best, 1 << bit), zero
            for offset in offsets:
                below = where_less(load(padded, at + offset, WIDE), candidate, increased(below, 1), below)
            best = where_less(ranks, below, best, candidate)
        store(out, at, best)
