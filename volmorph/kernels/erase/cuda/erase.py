"""Launches `erase.cu`."""

from collections.abc import Sequence

import numpy as np

from volmorph.kernels.core.blocks import Block, strides_of
from volmorph.kernels.core.cuda.launch import THREADS, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.erase.boxes import Boxes

VOXELS = 16
"""Voxels that each thread fills."""
_NOISE = np.dtype([("state", "u8"), ("digits", "u8"), ("rebias", "u8")])


def erase(blocks: Sequence[Block], boxes: Boxes) -> None:
    gpu, dtype, lengths = runtime(), blocks[0].dtype, boxes.stops - boxes.starts
    strides = np.array([strides_of(block.shape) for block in blocks])[boxes.arrays]
    addresses = np.array([gpu.address(block) for block in blocks], np.uint64).view(np.int64)[boxes.arrays]
    tiles = -(-lengths.prod(axis=1) // (THREADS * VOXELS))
    table = np.column_stack(
        [
            tiles.cumsum() - tiles,
            np.searchsorted(boxes.images, boxes.images, "right"),
            addresses + dtype.itemsize * (boxes.starts * strides).sum(axis=1),
            boxes.numbers,
            boxes.starts,
            lengths,
            strides,
            boxes.steps,
        ]
    )
    # In one piece, because small copies cost by their number.
    packed = gpu.upload_table(
        np.concatenate([x.ravel().view(np.uint8) for x in (table, boxes.values, boxes.chosen)])
    )
    gpu.launch(
        specialise("erase.cu", "erase", dtype, blocks[0].ndim, VOXELS),
        int(tiles.sum()),
        (THREADS,),
        (
            packed,
            np.int32(len(table)),
            packed[table.nbytes :],
            packed[table.nbytes + boxes.values.nbytes :],
            np.int64(boxes.chosen.shape[1]),
            np.int32(-1 if boxes.channel_axis is None else boxes.channel_axis),
            struct(_NOISE, *(boxes.noise or (0, 0, 0))),
        ),
    )
