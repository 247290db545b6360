"""Plans the passes of `box.cu`."""

import math

import numpy as np

from volmorph.kernels.core.cuda.launch import THREADS, VECTOR, WARP, Pass, power_of_two
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology.cuda.march import arrange, plan_march
from volmorph.windows import Reach, Shape, ceil_div

MOST_FUSED = 9
"""The longest window across planes or rows that the one-pass kernel takes."""
_MOST_ASIDE = 4
"""The most vectors that a thread of that kernel reads on either side of its own."""
RUN = 8
"""Neighbouring results that one thread of `long_box` makes."""


def plan_box(
    shape: Shape, footprint: Footprint, operation: str, lanes: int, multiprocessors: int
) -> list[Pass]:
    """Plan the passes over `(images, planes, rows, vectors)`, with `lanes` voxels in a vector."""
    passes = [
        _long_pass(shape, axis, footprint, operation) for axis in (1, 2) if footprint.shape[axis] > MOST_FUSED
    ]
    before, after = footprint.reach.before[-1], footprint.reach.after[-1]
    fused = footprint.along([axis for axis in (1, 2) if footprint.shape[axis] <= MOST_FUSED])
    # A longer window along the row is a shorter one, repeated.
    while before or after or any(fused.active) or not passes:
        left, right = min(before, _MOST_ASIDE * lanes), min(after, _MOST_ASIDE * lanes)
        space, arranged = arrange(shape, fused)
        march = plan_march(space, arranged.corner[1:3], arranged.shape[1:3], multiprocessors)
        kernel = specialise("box.cu", "box", operation, *arranged.shape[1:3], left, right)
        shared = 2 * VECTOR * math.prod(march.threads) if arranged.shape[2] > 1 else 0
        passes.append(Pass(kernel, march.blocks, march.threads, (march.argument,), shared))
        before, after, fused = before - left, after - right, Footprint.box(Reach.none(4))
    return passes


def _long_pass(shape: Shape, axis: int, footprint: Footprint, operation: str) -> Pass:
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    across = min(power_of_two(inner), WARP)
    along = min(THREADS // across, ceil_div(length, RUN))
    reach = np.int32(footprint.reach.before[axis]), np.int32(footprint.reach.after[axis])
    return Pass(
        specialise("box.cu", "long_box", operation, RUN),
        outer * ceil_div(inner, across) * ceil_div(length, RUN * along),
        (across, along),
        (np.int32(length), np.int64(inner), *reach),
    )
