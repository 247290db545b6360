"""Feature transforms, whose passes move a load along with the field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, as_lines, contiguous, index_dtype
from volmorph.kernels.distance.cpu.field import feature_pass, finish
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.windows import Shape


def carried(
    field: Block, load: Block, metric: Metric, axes: Sequence[int], missing: Any
) -> tuple[Block, Block]:
    return _passes(field.copy(order="C"), load.copy(order="C"), metric, axes, missing)


def carried_from_mask(x: Block, load: Block, metric: Metric, missing: Any) -> Block:
    return _passes(_seeds(x, metric), load.copy(order="C"), metric, metric.axes, missing)[1]


def nearest(x: Block, metric: Metric, ending: Ending | None) -> tuple[Block | None, Block]:
    flat = np.arange(x.size, dtype=index_dtype(x.size)).reshape(x.shape)
    bits = np.dtype(f"u{flat.itemsize}")
    field = _passes(_seeds(x, metric), flat.view(bits), metric, metric.axes, bits.type(np.iinfo(bits).max))[0]
    distances = finish(field, metric, ending, field.itemsize == ending.dtype.itemsize) if ending else None
    del field
    return distances, coordinates(x.shape, flat)


def coordinates(shape: Shape, flat: Block) -> Block:
    indices = np.empty((len(shape), *flat.shape), np.int32)
    rest = flat
    for axis in reversed(range(1, len(shape))):
        outer = rest // flat.dtype.type(shape[axis])
        indices[axis] = np.minimum(rest - outer * flat.dtype.type(shape[axis]), flat)
        rest = outer
    indices[0] = rest
    return indices


def _seeds(x: Block, metric: Metric) -> Block:
    return contiguous(np.where(x, metric.dtype.type(metric.far), metric.dtype.type(0)))


def _passes(
    field: Block, load: Block, metric: Metric, axes: Sequence[int], missing: Any
) -> tuple[Block, Block]:
    """Extend a contiguous field, and move a contiguous load, in place."""
    for axis in sorted(axes):
        feature_pass(as_lines(field, axis), as_lines(load, axis), metric, axis, missing)
    return field, load
