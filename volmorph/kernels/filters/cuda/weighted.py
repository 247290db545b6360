"""Launches `weighted.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices
from volmorph.kernels.core.cuda.launch import THREADS, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.filters.backend import Bounds
from volmorph.windows import Shape, ceil_div

_ROWS = np.dtype([("shape", "i8", 3), ("strides", "i8", 2), ("cells", "i8"), ("values", "f8", 3)])
RUN = 4
"""Results of a row that one thread makes."""


def weighted_sums(
    padded: Block, offsets: Indices, weights: Block, divisor: int, out: Block, strides: Shape, bounds: Bounds
) -> None:
    gpu, (planes, rows, width) = runtime(), out.shape
    # Neighbouring rows read the same voxels, so a thread block takes several where it can.
    across = min(power_of_two(ceil_div(width, RUN)), THREADS // min(power_of_two(planes * rows), 8))
    down = THREADS // across
    layout = struct(_ROWS, out.shape, strides, len(offsets), (divisor, *bounds))
    gpu.launch(
        specialise("weighted.cu", "weighted_sums", padded.dtype, out.dtype, RUN),
        ceil_div(planes * rows, down) * ceil_div(width, RUN * across),
        (across, down),
        (padded, gpu.upload_table(offsets), gpu.upload_table(weights), out, layout),
    )
