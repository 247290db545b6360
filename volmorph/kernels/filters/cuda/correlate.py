"""Launches `correlate.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.cuda.launch import THREADS, WARP, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.filters.backend import Bounds, Merge
from volmorph.windows import ceil_div

_LINES = np.dtype(
    [("shape", "i8", 3), ("values", "f8", 4), ("radius", "i4"), ("mode", "i4"), ("fold", "i4", 4)]
)
RUN = 8
"""Neighbouring results that one thread makes."""
MOST_UNROLLED = 16
"""The largest radius that is compiled into the kernel."""


def correlate(
    block: Block,
    out: Block,
    weights: Block,
    odd: bool,
    border: Border,
    bounds: Bounds,
    divisor: int = 1,
    merge: Merge = Merge.NONE,
) -> None:
    gpu, (outer, length, inner) = runtime(), block.shape
    across = min(power_of_two(inner), WARP)
    along = THREADS // across
    radius = len(weights) - 1
    folds = radius + RUN < length < 2**29 and inner < 2**32
    fold = _fold(border.mode, length if folds else 1)
    lines = struct(_LINES, block.shape, (border.value, *bounds, divisor), radius, border.mode, (*fold, merge))
    unrolled = radius if folds and radius <= MOST_UNROLLED else 0
    finishes = divisor != 1 or bool(merge)
    gpu.launch(
        specialise("correlate.cu", "correlate", block.dtype, out.dtype, odd, RUN, folds, unrolled, finishes),
        ceil_div(outer * ceil_div(length, RUN), along) * ceil_div(inner, across),
        (across, along),
        (block, out, gpu.upload_table(weights), lines),
    )


def _fold(mode: Mode, length: int) -> tuple[int, int, int]:
    """Return the `slope`, `before` and `after` by which the kernel maps a position outside into the line."""
    folds = {
        Mode.REFLECT: (-1, -1, 2 * length - 1),
        Mode.MIRROR: (-1, 0, 2 * length - 2),
        Mode.WRAP: (1, length, -length),
    }
    return folds.get(mode, (0, 0, length - 1))
