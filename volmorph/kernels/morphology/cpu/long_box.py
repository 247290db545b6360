"""The extremum over a box with long sides, in any rank, at a cost that hardly depends on them.

Across rows this is van Herk's algorithm (Pattern Recognition Letters 13, 1992): rows come in groups as long
as the side, and each window is the end of one group and the start of the next. That takes three operations a
voxel, in a ring that stays in the cache. Along a row, windows grow fourfold at each step, on the way into the
ring. So the last two axes take one pass over memory, and each other axis one more, in place.
"""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices, as_lines, host_block
from volmorph.kernels.core.border import Border
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import VECTOR, aligned, load, pick, prefetch, splat, store
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.threads import over_range, split
from volmorph.windows import Shape, ceil_div

LEAST_BYTES = 2**20
"""Smaller blocks are in the cache anyway, and take the general sweep."""
_LEAST_SIDE = 10
_RING_BYTES, _LEAST_STRIP = 2**16, 512
_AHEAD = 2**12
"""Bytes by which reading from memory starts early."""


def suits(block: Block, footprint: Footprint, border: Border) -> bool:
    return (
        block.nbytes >= LEAST_BYTES
        and block.shape[-1] * block.itemsize >= 2 * VECTOR
        and not border.mode.reads_block
        and footprint.is_box
        and max(footprint.shape) >= _LEAST_SIDE
    )


def extremum(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    """Return the extremum of a block that `suits` this kernel, and has a batch axis first."""
    out, fill = host_block(block.shape, block.dtype), block.dtype.type(border.fill(block.dtype, maximum))
    *across, along = zip(footprint.reach.before, footprint.reach.after, strict=True)
    for axis in reversed(range(block.ndim - 1)):
        if any(across[axis] + along):
            _pass(as_lines(block, axis), as_lines(out, axis), across[axis], along, fill, maximum)
            block, along = out, (0, 0)
    return out


def _pass(source: Block, out: Block, across: Shape, along: Shape, fill: float, maximum: bool) -> None:
    """Take the extremum over a reach `across` rows and one `along` them; without the latter, in place."""
    (images, rows, columns), lanes = source.shape, VECTOR // source.itemsize
    tall, wide = sum(across) + 1, sum(along) + 1
    least = max(max(_RING_BYTES // tall, _LEAST_STRIP) // source.itemsize, 4 * wide)
    cuts = np.array([*(lanes * start for start, _ in split(columns // lanes, columns // least)), columns])
    width = int(np.diff(cuts).max())
    pitch = (ceil_div(width + wide, lanes) + 1) * lanes
    spans = [4**k for k in range(max(math.ceil(math.log2(wide) / 2), 1))]
    # Each step reads the line before at four offsets. The last one makes the window just long enough.
    steps = np.minimum(np.outer(spans, range(4)), wide - np.array(spans)[:, None])
    layout = rows, columns, across[0], tall, along[0], wide, pitch, ceil_div(_AHEAD // source.itemsize, width)

    def run(first: int, last: int) -> None:
        scratch = aligned((tall + 2) * pitch, source.dtype)
        _strips(read_only(source), out.reshape(-1), scratch, cuts, steps, layout, fill, maximum, first, last)

    over_range(run, images * (len(cuts) - 1), source.nbytes)


@kernel
def _strips(
    source: Block,
    out: Block,
    scratch: Block,
    cuts: Indices,
    steps: Indices,
    layout: Shape,
    fill: float,
    maximum: bool,
    first: int,
    last: int,
) -> None:
    rows, columns = layout[0], layout[1]
    for job in range(first, last):
        image, strip = divmod(job, len(cuts) - 1)
        place = image * rows * columns, cuts[strip], cuts[strip + 1]
        # Each call has a constant direction, so that its loops hold a single instruction.
        if maximum:
            _strip(source, out, scratch, place, steps, layout, fill, True)
        else:
            _strip(source, out, scratch, place, steps, layout, fill, False)


@inlined
def _strip(
    source: Block,
    out: Block,
    scratch: Block,
    place: Shape,
    steps: Indices,
    layout: Shape,
    fill: float,
    maximum: bool,
) -> None:
    """The scratch holds a line, the extremum of the group so far, and the ring."""
    (image, start, stop), (rows, columns, up, tall, left, wide, pitch, ahead) = place, layout
    lanes, width, slot = VECTOR // out.itemsize, stop - start, 0
    low, high = max(start - left, 0), min(stop - left + wide - 1, columns)
    outside = splat(fill, load(scratch, 0, VECTOR))
    for y in range(-up, rows - up + tall - 1):
        inside, line = 0 <= y < rows, low - start + left
        for i in range(0, line if inside else pitch, lanes):
            store(scratch, i, outside)
        if inside:
            for i in range(line + high - low, width + wide - 1, lanes):
                store(scratch, i, outside)
            for step in range(0, high - low, lanes):
                i = min(step, high - low - lanes)
                prefetch(source, image + (y + ahead) * columns + low + i, VECTOR)
                store(scratch, line + i, load(source, image + y * columns + low + i, VECTOR))
        for k in range(len(steps) - 1 if inside else 0):
            offsets = steps[k, 1], steps[k, 2], steps[k, 3]
            for i in range(0, width + wide - 4 * offsets[0], lanes):
                store(scratch, i, _best_of_four(scratch, i, offsets, maximum))
        offsets, own = (steps[-1, 1], steps[-1, 2], steps[-1, 3]), (2 + slot) * pitch
        # At the ends of a group, the row itself stands in for what there is none of.
        earlier, rest = pitch if slot else own, own + pitch if slot + 1 < tall else own
        done = y + up - tall + 1
        to = image + done * columns + start
        for step in range(0, width, lanes):
            i = min(step, width - lanes)
            row = _best_of_four(scratch, i, offsets, maximum)
            store(scratch, own + i, row)
            best = pick(row, load(scratch, earlier + i, VECTOR), maximum)
            store(scratch, pitch + i, best)
            if done >= 0:
                prefetch(out, to + ahead * columns + i, VECTOR)
                store(out, to + i, pick(best, load(scratch, rest + i, VECTOR), maximum))
        slot += 1
        if slot == tall:
            slot = 0
            for i in range(own - lanes, 3 * pitch - 1, -lanes):
                store(scratch, i, pick(load(scratch, i, VECTOR), load(scratch, i + pitch, VECTOR), maximum))


@inlined
def _best_of_four(line: Block, at: int, offsets: Shape, maximum: bool) -> Block:
    first = pick(load(line, at, VECTOR), load(line, at + offsets[0], VECTOR), maximum)
    second = pick(load(line, at + offsets[1], VECTOR), load(line, at + offsets[2], VECTOR), maximum)
    best: Block = pick(first, second, maximum)
    return best
