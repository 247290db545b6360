"""Converts a field to distances, as an `Ending` says, in one vectorised pass."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, host_block
from volmorph.kernels.core.cpu.jit import kernel, read_only
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.metric import Ending, Metric

_PIECE = 1024
"""So many values are copied and converted at a time."""


def finish(field: Block, metric: Metric, ending: Ending, in_place: bool = False) -> Block:
    out = field.view(ending.dtype) if in_place else host_block(field.shape, ending.dtype)
    values, results = read_only(field), out.reshape(-1)
    numbers = float(metric.far), ending.scale, ending.root, float(ending.saturated)

    def part(first: int, last: int) -> None:
        _finish(values[first:last], results[first:last], np.empty(_PIECE, field.dtype), *numbers)

    over_range(part, field.size, field.nbytes)
    return out


@kernel
def _finish(
    field: Block, out: Block, held: Block, far: float, scale: float, root: bool, saturated: float
) -> None:
    # Through a small copy, because LLVM would not vectorise a loop whose arrays may be the same memory.
    for start in range(0, len(field), len(held)):
        values, results = field[start : start + len(held)], out[start : start + len(held)]
        for k in range(len(values)):
            held[k] = values[k]
        for k in range(len(values)):
            value = np.float64(held[k])
            length = math.sqrt(value * scale) if root else value * scale
            results[k] = saturated if value >= far or length > saturated else length
