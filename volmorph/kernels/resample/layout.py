"""Brings a block of any rank into the form that the kernels take: a batch and three axes."""

import itertools
import math
from collections.abc import Callable, Mapping

from volmorph.kernels.core.blocks import Block, DType, contiguous, empty_like
from volmorph.windows import Shape

MOST_AXES = 3
_SHORTEST_ROW = 8
"""A shorter last axis that does not change, such as colours, is moved into the batch."""

Along = tuple[int | None, ...]
"""For each of a kernel's three axes, the block's axis that changes there, or None."""


def in_three_axes(
    work: Callable[[Block, Along, Block], None], block: Block, lengths: Mapping[int, int], dtype: DType
) -> Block:
    """Return the result of `work(block, along, out)`, in which up to three axes get these new `lengths`."""
    shape = tuple(lengths.get(axis, n) for axis, n in enumerate(block.shape))
    order = list(range(block.ndim))
    groups = _groups(order, lengths)
    is_stub = groups[-1][0] not in lengths and _size(shape, groups[-1]) < _SHORTEST_ROW
    if is_stub or len(groups) > MOST_AXES + (groups[0][0] not in lengths):
        order.sort(key=lambda axis: axis in lengths)
        groups = _groups(order, lengths)
    groups = [[]] * (MOST_AXES + 1 - len(groups)) + groups
    along = tuple(group[0] if group and group[0] in lengths else None for group in groups[1:])
    source = contiguous(block.transpose(order)).reshape([_size(block.shape, group) for group in groups])
    merged = tuple(_size(shape, group) for group in groups)
    out = empty_like(block, dtype, merged)
    work(source, along, out)
    back = sorted(range(block.ndim), key=order.__getitem__)
    return contiguous(out.reshape([shape[axis] for axis in order]).transpose(back))


def _groups(order: list[int], changing: Mapping[int, int]) -> list[list[int]]:
    """Group the axes: each that changes by itself, and neighbours that do not change together."""
    runs = itertools.groupby(order, lambda axis: axis if axis in changing else None)
    return [list(run) for _, run in runs]


def _size(shape: Shape, axes: list[int]) -> int:
    return math.prod(shape[axis] for axis in axes)
