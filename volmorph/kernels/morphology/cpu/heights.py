"""The extremum over a footprint with heights, in any rank.

Each cell of the footprint is one pass over an output row that stays in the level-1 cache, so the cost
is one vector operation for each cell and vector. Heights leave nothing to factorise.
"""

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices
from volmorph.kernels.core.border import Border, Mode, limits, source_indices
from volmorph.kernels.core.cpu.jit import Constant, inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import SCALAR, VECTOR, lift, load, pick, splat, store
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.morphology.heights import height_table


def nonflat_extremum(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    out = np.full_like(block, limits(block.dtype)[not maximum])
    reach = footprint.reach
    axes = zip(block.shape, reach.before, reach.after, strict=True)
    maps = [source_indices(-before, n + after, n, border.mode) for n, before, after in axes]
    # `sources[origins[axis] + position]` is the voxel that stands at a position along the axis.
    sources = np.concatenate(maps)
    origins = np.cumsum([0, *map(len, maps[:-1])]) + reach.before
    heights = height_table(footprint.heights, block.dtype)
    source = read_only(block)
    shape, offsets = np.array(block.shape), np.ascontiguousarray(footprint.offsets)
    constant = np.array([border.value] if border.mode == Mode.CONSTANT else [], block.dtype)

    def run(first: int, last: int) -> None:
        position = np.empty_like(shape)
        _rows(
            source,
            out.reshape(-1),
            shape,
            offsets,
            heights,
            sources,
            origins,
            constant,
            maximum,
            position,
            first,
            last,
        )

    over_range(run, block.size // block.shape[-1], block.nbytes * len(offsets))
    return out


@kernel
def _rows(
    source: Block,
    out: Block,
    shape: Indices,
    offsets: Indices,
    heights: Block,
    sources: Indices,
    origins: Indices,
    constant: Block,
    maximum: bool,
    position: Indices,
    first: int,
    last: int,
) -> None:
    width, lanes = shape[-1], VECTOR // source.itemsize
    for row in range(first, last):
        rest = row
        for axis in range(len(shape) - 2, -1, -1):
            rest, position[axis] = divmod(rest, shape[axis])
        to = row * width
        for cell in range(len(offsets)):
            height = heights[cell, 0], heights[cell, 1], heights[cell, 2]
            at = _source_row(shape, offsets, cell, sources, origins, position) * width
            if at < 0:
                if len(constant):
                    _meet_constant(out, to, width, constant[0], height, maximum)
                continue
            shift = offsets[cell, -1]
            start = min(max(-shift, 0), width)
            stop = max(min(width - shift, width), start)
            if stop - start >= lanes:
                for step in range(start, stop, lanes):
                    x = min(step, stop - lanes)  # meeting a value twice does no harm
                    _meet(out, to + x, source, at + x + shift, height, maximum, VECTOR)
            else:
                for x in range(start, stop):
                    _meet(out, to + x, source, at + x + shift, height, maximum, SCALAR)
            for edge in range(width - (stop - start)):
                x = edge if edge < start else edge + stop - start
                column = sources[origins[-1] + x + shift]
                if column >= 0:
                    _meet(out, to + x, source, at + column, height, maximum, SCALAR)
                elif len(constant):
                    _meet_constant(out, to + x, 1, constant[0], height, maximum)


@inlined
def _source_row(
    shape: Indices, offsets: Indices, cell: int, sources: Indices, origins: Indices, position: Indices
) -> int:
    row = 0
    for axis in range(len(shape) - 1):
        index = sources[origins[axis] + position[axis] + offsets[cell, axis]]
        if index < 0:
            return -1
        row = row * shape[axis] + index
    return row


@inlined
def _meet(out: Block, to: int, source: Block, at: int, height: Block, maximum: bool, size: Constant) -> None:
    lifted = lift(load(source, at, size), height[0], height[1], height[2])
    if maximum:
        store(out, to, pick(load(out, to, size), lifted, True))
    else:
        store(out, to, pick(load(out, to, size), lifted, False))


@inlined
def _meet_constant(out: Block, to: int, length: int, value: float, height: Block, maximum: bool) -> None:
    for at in range(to, to + length):
        best = load(out, at, SCALAR)
        store(out, at, pick(best, lift(splat(value, best), height[0], height[1], height[2]), maximum))
