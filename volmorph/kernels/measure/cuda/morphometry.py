"""Launches `morphometry.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, WARP, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.measure.morphometry import WORDS
from volmorph.windows import ceil_div

TILE = 2**27
PART = 16 * WARP
"""The words of 32 cells that a warp takes."""
_LAYOUT = np.dtype([("spans", "i4", (3, 3)), ("sizes", "i4", 5)])


def cell_counts(mask: Block, within: Block | None, spans: Block) -> Block:
    gpu = runtime()
    planes, rows = (spans[:2, 2] - spans[:2, 0]).tolist()
    parts = ceil_div(planes * rows * ceil_div(int(spans[2, 2]), 32), PART)
    layout = struct(_LAYOUT, spans, (2 * mask.shape[-1], len(mask), parts, PART, within is not None))
    records = gpu.xp.zeros((len(mask), WORDS), np.int64)
    kernel = specialise("morphometry.cu", "count_cells", "uint32")
    blocks = ceil_div(len(mask) * parts * WARP, THREADS)
    gpu.launch(kernel, blocks, (THREADS,), (mask, mask if within is None else within, layout, records))
    return np.array(gpu.download(records))
