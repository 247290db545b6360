"""The first pass of a distance field: the nearest zero of a mask along the middle one of three axes.

It counts the steps since the last zero, forward and then back, for many lines side by side so that its loops
vectorise. That visits each voxel twice (the first phase of Meijster, Roerdink and Hesselink 2000).
"""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, host_block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.cpu.arithmetic import EUCLIDEAN, as_bytes, numbers_of
from volmorph.kernels.distance.metric import Metric
from volmorph.windows import ceil_div

ROWS_FIRST = False
"""The first pass is quickest across planes."""

_COLUMNS = 1024
"""The scan takes this many lines at a time, which are still in the cache on its way back."""


def first_pass(
    x: Block,
    metric: Metric,
    axis: int,
    *,
    joined: Block | None = None,
    load: Block | None = None,
    missing: Any = 0,
) -> Block:
    """Return the field along one axis. Each voxel of an unsigned `load` gets its site's, or `missing`.

    The load is contiguous, and is changed in place.
    """
    field = host_block(x.shape, metric.dtype)
    arguments = as_bytes(x), as_bytes(joined), field.reshape(-1), *x.shape[1:], *numbers_of(metric, axis)

    def part(first: int, last: int) -> None:
        loads = (None, None) if load is None else (load.reshape(-1), np.zeros(_COLUMNS, load.dtype))
        _scan(*arguments, np.empty(_COLUMNS, field.dtype), *loads, missing, first, last)

    over_range(part, len(x) * ceil_div(x.shape[2], _COLUMNS), field.nbytes)
    return field


@kernel
def _scan(
    x: Block,
    joined: Block | None,
    field: Block,
    length: int,
    inner: int,
    kind: int,
    weight: Any,
    far: Any,
    counts: Block,
    loads: Block | None,
    held: Block | None,
    missing: Any,
    first: int,
    last: int,
) -> None:
    same, tiles = type(far), -(-inner // _COLUMNS)
    # Counts stop where they mean "far", so that their squares cannot overflow.
    most = far if kind != EUCLIDEAN else same(math.sqrt(far / weight) + 1)
    for tile in range(first, last):
        column = tile % tiles * _COLUMNS
        start, width = tile // tiles * length * inner + column, min(_COLUMNS, inner - column)
        counts[:width] = most
        for at in range(start, start + length * inner, inner):
            voxels, row = x[at : at + width], field[at : at + width]
            if joined is not None:
                _restart(counts, joined[at : at + width])
            for k in range(width):
                counts[k] = row[k] = min(same(counts[k] + 1), most) if voxels[k] else same(0)
            if loads is not None and held is not None:
                own = loads[at : at + width]
                for k in range(width):
                    earlier, here = held[k], own[k]
                    held[k] = own[k] = earlier if voxels[k] else here
        counts[:width] = most
        for at in range(start + (length - 1) * inner, start - 1, -inner):
            row = field[at : at + width]
            if loads is not None and held is not None:
                own = loads[at : at + width]
                for k in range(width):
                    later, here = held[k], own[k]
                    held[k] = own[k] = later if same(counts[k] + 1) < row[k] else here
            for k in range(width):
                counts[k] = count = min(same(counts[k] + 1), row[k])
                way = same(weight * same(count * count)) if kind == EUCLIDEAN else count
                row[k] = min(way, far) if count < most else far
            if joined is not None:
                _restart(counts, joined[at : at + width])
            if loads is not None:
                own = loads[at : at + width]
                for k in range(width):
                    here = own[k]
                    own[k] = here if row[k] < far else missing


@inlined
def _restart(counts: Block, joined: Block) -> None:
    """Set the count to 0 on each line that has a change of id here."""
    for k in range(len(joined)):
        count = counts[k]
        counts[k] = count if joined[k] else type(count)(0)
