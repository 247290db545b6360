"""Fills boxes one after the other, a row at a time. Only the voxels in them are touched."""

from collections.abc import Sequence

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices, strides_of
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.erase.boxes import Boxes


def erase(blocks: Sequence[Block], boxes: Boxes) -> None:
    # The kernel walks two axes by itself.
    extra = max(2 - blocks[0].ndim, 0)
    starts, lengths, steps = (
        np.ascontiguousarray(np.hstack([np.full((len(x), extra), fill), x]))
        for x, fill in ((boxes.starts, 0), (boxes.stops - boxes.starts, 1), (boxes.steps, 0))
    )
    channel_axis = -1 if boxes.channel_axis is None else boxes.channel_axis + extra
    tables = (
        starts,
        lengths,
        steps,
        boxes.numbers,
        np.array(boxes.chosen, order="C"),
        np.array(boxes.values, order="C"),
    )
    noise = tuple(map(np.uint64, boxes.noise or (0, 0, 0)))
    edges = np.searchsorted(boxes.arrays, np.arange(len(blocks) + 1))
    for block, first, last in zip(blocks, edges, edges[1:], strict=False):
        if first < last:
            strides = strides_of((1,) * extra + block.shape)
            _fill(block.reshape(-1), strides, *tables, channel_axis, noise, first, last)


@kernel
def _fill(
    out: Block,
    strides: Indices,
    starts: Indices,
    lengths: Indices,
    steps: Indices,
    numbers: Indices,
    chosen: Block,
    values: Block,
    channel_axis: int,
    noise: tuple[int, int, int],
    first: int,
    last: int,
) -> None:
    outer = len(strides) - 2
    down, across = int(channel_axis == outer), int(channel_axis == outer + 1)
    for box in range(first, last):
        planes = 1
        for axis in range(outer):
            planes *= lengths[box, axis]
        for plane in range(planes):
            rest, at, number, channel = plane, 0, numbers[box], 0
            for axis in range(outer + 1, -1, -1):
                position = 0
                if axis < outer:
                    rest, position = divmod(rest, lengths[box, axis])
                at += (starts[box, axis] + position) * strides[axis]
                number += position * steps[box, axis]
                if axis == channel_axis:
                    channel = starts[box, axis] + position
            width, step = lengths[box, outer + 1], steps[box, outer + 1]
            for _ in range(lengths[box, outer]):
                if noise[1]:
                    for x in range(width):
                        if chosen[box, channel + across * x]:
                            out[at + x] = _noise(number + x * step, noise)
                elif across:
                    for x in range(width):
                        if chosen[box, channel + x]:
                            out[at + x] = values[box, channel + x]
                elif chosen[box, channel]:
                    out[at : at + width] = values[box, channel]
                at, number, channel = at + strides[outer], number + steps[box, outer], channel + down


@inlined
def _noise(number: int, noise: tuple[np.uint64, np.uint64, np.uint64]) -> np.uint64:
    state, digits, rebias = noise
    bits = state + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = (bits ^ (bits >> np.uint64(31))) >> (np.uint64(64) - digits)
    if rebias and bits:
        bits = (np.float64(bits).view(np.uint64) >> (np.uint64(53) - digits)) - rebias
    return bits
