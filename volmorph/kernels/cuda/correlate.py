"""Launches `correlate.cu`."""

import numpy as np

from volmorph.kernels.blocks import Block
from volmorph.kernels.border import Border
from volmorph.kernels.cuda.launch import THREADS, power_of_two, struct
from volmorph.kernels.cuda.seam import runtime
from volmorph.kernels.cuda.source import specialise
from volmorph.windows import ceil_div

_LINES = np.dtype([("shape", "i8", 3), ("values", "f8", 3), ("radius", "i4"), ("mode", "i4")])
RUN = 8
ACROSS = 64


def correlate(
    block: Block, out: Block, weights: Block, odd: bool, border: Border, bounds: tuple[float, float]
) -> None:
    """As on the CPU."""
    gpu, (outer, length, inner) = runtime(), block.shape
    across = min(power_of_two(inner), ACROSS)
    along = THREADS // across
    lines = struct(_LINES, block.shape, (border.value, *bounds), len(weights) - 1, border.mode)
    gpu.launch(
        specialise("correlate.cu", "correlate", block.dtype, out.dtype, odd, RUN),
        ceil_div(outer * ceil_div(length, RUN), along) * ceil_div(inner, across),
        (across, along),
        (block, out, gpu.upload(weights), lines),
    )
