"""Feature transforms, which give each voxel the *load* of its nearest site: a label, say, or a position.

Each pass of the field moves the load along with it, so the time stays linear in the voxels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, as_lines, contiguous, host_block, index_dtype
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.cpu.ending import finish
from volmorph.kernels.distance.cpu.field import feature_pass
from volmorph.kernels.distance.cpu.scan import first_pass
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.windows import Shape

_TILE = 2**16
"""So many positions are divided at a time, which keeps the quotients in the cache."""


def carried(
    field: Block, load: Block, metric: Metric, axes: Sequence[int], missing: Any
) -> tuple[Block, Block]:
    return _passes(field.copy(order="C"), load.copy(order="C"), metric, axes, missing)


def carried_from_mask(x: Block, load: Block, metric: Metric, missing: Any) -> Block:
    return _from_mask(x, load.copy(order="C"), metric, missing)[1]


def nearest(x: Block, metric: Metric, ending: Ending | None) -> tuple[Block | None, Block]:
    flat = np.arange(x.size, dtype=index_dtype(x.size)).reshape(x.shape)
    bits = np.dtype(f"u{flat.itemsize}")
    field = _from_mask(x, flat.view(bits), metric, bits.type(np.iinfo(bits).max))[0]
    distances = finish(field, metric, ending, field.itemsize == ending.dtype.itemsize) if ending else None
    del field
    return distances, coordinates(x.shape, flat)


def coordinates(shape: Shape, flat: Block) -> Block:
    indices = host_block((len(shape), *flat.shape), np.dtype(np.int32))
    positions, rows = flat.reshape(-1), indices.reshape(len(shape), -1)

    def part(first: int, last: int) -> None:
        for start in range(first, last, _TILE):
            tile = slice(start, min(start + _TILE, last))
            rest = own = positions[tile]
            for axis in reversed(range(1, len(shape))):
                outer = rest // flat.dtype.type(shape[axis])
                np.minimum(rest - outer * flat.dtype.type(shape[axis]), own, out=rows[axis, tile])
                rest = outer
            rows[0, tile] = rest

    over_range(part, flat.size, flat.nbytes)
    return indices


def _from_mask(x: Block, load: Block, metric: Metric, missing: Any) -> tuple[Block, Block]:
    """Return the field of a mask's zeros, and move a contiguous load in place."""
    first, *others = metric.axes
    field = first_pass(as_lines(contiguous(x), first), metric, first, load=load, missing=missing)
    return _passes(field.reshape(x.shape), load, metric, others, missing)


def _passes(
    field: Block, load: Block, metric: Metric, axes: Sequence[int], missing: Any
) -> tuple[Block, Block]:
    """Extend a contiguous field, and move a contiguous load, in place."""
    for axis in sorted(axes):
        feature_pass(as_lines(field, axis), as_lines(load, axis), metric, axis, missing)
    return field, load
