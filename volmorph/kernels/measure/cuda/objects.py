"""Launches `objects.cu`."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, contiguous
from volmorph.kernels.core.cuda.launch import MOST_AXES, THREADS, WARP, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.digit_sums import digit_count
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.measure.tables import LEAST, MOST
from volmorph.windows import ceil_div

FIRST_SLOTS = 2**17
"""The size of the first hash table. One that proves too small gives way to one four times as large."""
PROBES = 64
_TILE = np.dtype([("sizes", "i4", 7), ("shape", "i4", MOST_AXES)])


def records(
    labels: Block, intensity: Block | None = None, *, most: int, weighted: bool = False
) -> Block | None:
    gpu, rank = runtime(), labels.ndim
    labels = contiguous(labels).view(f"u{labels.itemsize}")
    values = labels if intensity is None else _readable(intensity)
    *outer, rows, columns = (1, *labels.shape)
    patches = math.prod(outer) * ceil_div(rows, WARP) * ceil_div(columns, WARP)
    blank = [0, 0] + [MOST] * rank + [0] * 2 * rank
    if intensity is not None:
        blank += [MOST, LEAST] + [0] * (3 + 2 * rank * weighted) * digit_count(values.dtype)
    on_device = gpu.upload_table(np.array(blank, np.int64))
    enough = power_of_two(2 * min(labels.size, 256**labels.itemsize))

    def add(summary: str, table: Block) -> Block:
        slots, full = len(table), gpu.xp.zeros(1, np.int32)
        sizes = rank, rows, columns, patches, len(blank), slots - 1, slots if slots == enough else PROBES
        tile = struct(_TILE, sizes, labels.shape + (1,) * (MOST_AXES - rank))
        kernel = specialise("objects.cu", "add_objects", labels.dtype, summary)
        gpu.launch(kernel, ceil_div(patches * WARP, THREADS), (THREADS,), (labels, values, tile, table, full))
        return full  # type: ignore[no-any-return]

    last = power_of_two(2 * most)
    slots = min(FIRST_SLOTS, last)
    while True:
        table = gpu.xp.empty((min(slots, enough), len(blank)), np.int64)
        table[...] = on_device
        if not gpu.download(add("Geometry" if intensity is None else f"Range<{values.dtype}>", table))[0]:
            break
        if slots == last:
            return None
        slots = min(4 * slots, last)
    if intensity is not None:
        add(f"Moments<{values.dtype}>", table)
        if weighted:
            add(f"Weighted<{values.dtype}>", table)
    found: Block = table.take(gpu.xp.flatnonzero(table[:, 0]), axis=0)
    return found


def _readable(intensity: Block) -> Block:
    block = to_device(intensity, True)
    return contiguous(cast(block, kernel_dtype(block.dtype)))
