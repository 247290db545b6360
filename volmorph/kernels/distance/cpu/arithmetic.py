"""The arithmetic that the passes of a distance field share. `cuda/metric.cuh` gives the same bits."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, read_only
from volmorph.kernels.core.cpu.simd import multiply_add
from volmorph.kernels.distance.metric import NARROW, Kind, Metric

EUCLIDEAN, TAXICAB, CHESSBOARD = map(int, Kind)


def numbers_of(metric: Metric, axis: int) -> tuple[int, Any, Any]:
    """Return the kind, the axis's weight and `far`, in the types that kernels take."""
    return int(metric.kind), metric.dtype.type(metric.weight(axis)), metric.dtype.type(metric.far)


def as_bytes(mask: Block | None) -> Block | None:
    return None if mask is None else read_only(mask.view(np.uint8))


@inlined
def is_whole(value: Any) -> bool:
    """Return whether the value has an integer type, which the compiler folds to a constant."""
    return bool(type(value)(0.5) == 0)


@inlined
def extended(value: Any, steps: int, kind: int, weight: Any) -> Any:
    """Return a value as seen from `steps` away. Integers are capped beyond `far`, so as not to overflow."""
    same = type(value)
    if kind != EUCLIDEAN:
        way = same(min(steps, NARROW) if is_whole(value) else steps)
        return same(value + way if kind == TAXICAB else max(value, way))
    if is_whole(value):
        return same(value + min(np.int64(weight) * min(steps, 2**15) ** 2, NARROW))
    return same(multiply_add(np.float64(weight), np.float64(steps) * steps, np.float64(value)))
