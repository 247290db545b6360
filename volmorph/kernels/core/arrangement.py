"""The one arrangement of axes that neighbourhood kernels have to handle."""

import functools
import itertools
import math
from dataclasses import dataclass

from volmorph.kernels.core.blocks import Block, contiguous
from volmorph.kernels.core.footprint import Footprint
from volmorph.windows import Shape

SHORT_ROW = 16
"""Rows shorter than this waste most of a vector; transposing the block is cheaper."""


@dataclass(frozen=True)
class Arrangement:
    """A C-contiguous view or copy of a block, with a batch axis first and at least one axis after it.

    Neighbouring inactive axes are merged. The block is transposed only if its rows are short (as with
    interleaved channels), or if inactive axes would keep it from the kernels for three axes.
    """

    original: Shape
    order: Shape
    shape: Shape
    axes: tuple[int | None, ...]
    """The original axis behind each axis of `shape`; `None` for merged inactive ones."""

    def apply(self, block: Block) -> Block:
        return contiguous(block.transpose(self.order)).reshape(self.shape)

    def undo(self, block: Block) -> Block:
        transposed = block.reshape([self.original[axis] for axis in self.order])
        return contiguous(transposed.transpose([self.order.index(axis) for axis in range(len(self.order))]))

    def footprint(self, footprint: Footprint) -> Footprint:
        return _arranged(footprint, self.original, self.axes)


@functools.lru_cache(maxsize=256)
def _arranged(footprint: Footprint, shape: Shape, axes: tuple[int | None, ...]) -> Footprint:
    return _rearranged(footprint.clamped(shape), axes)


_rearranged = functools.lru_cache(maxsize=32)(Footprint.rearranged)
"""So that blocks of all shapes share one copy of a large mask."""


@functools.lru_cache(maxsize=256)
def arrangement_for(shape: Shape, active: tuple[bool, ...]) -> Arrangement:
    """Return the arrangement of a block for a footprint that reaches along the `active` axes."""
    order = list(range(len(shape)))
    arrangement = _merged(shape, active, order)
    if len(arrangement.shape) > 4:
        order.sort(key=active.__getitem__)
        arrangement = _merged(shape, active, order)
    if arrangement.shape[-1] < SHORT_ROW <= max(shape, default=0):
        longest = max(
            reversed(order), key=lambda axis: (active[axis] and shape[axis] >= SHORT_ROW, shape[axis])
        )
        order.sort(key=lambda axis: (axis == longest, active[axis]))
        arrangement = _merged(shape, active, order)
    return arrangement


def _merged(shape: Shape, active: tuple[bool, ...], order: list[int]) -> Arrangement:
    groups: list[tuple[int | None, int]] = []
    for is_active, axes in itertools.groupby(order, key=active.__getitem__):
        if is_active:
            groups += [(axis, shape[axis]) for axis in axes]
        elif (length := math.prod(shape[axis] for axis in axes)) > 1:
            groups.append((None, length))
    while len(groups) < 2 or groups[0][0] is not None:
        groups.insert(0, (None, 1))
    return Arrangement(shape, tuple(order), tuple(n for _, n in groups), tuple(axis for axis, _ in groups))
