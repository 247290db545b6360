"""Launches `arg_extremum.cu`."""

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.border import Border, limits
from volmorph.kernels.core.cuda.launch import column_grid, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.morphology.arg_extremum import Winners

ROWS = 4
_IMAGES = np.dtype([("size", "i8"), ("length", "i8", 3), ("before", "i8", 2), ("after", "i8", 2)])


def arg_extremum(
    images: Block, offsets: NDArray[np.int64], heights: Block, border: Border, maximum: bool, out: Winners
) -> None:
    gpu, dtype, (height, width) = runtime(), images.dtype, images.shape[2:]
    cell = np.dtype(
        {"names": ["to_row", "height", "offset"], "formats": ["i8", dtype, "3i4"], "itemsize": 32}
    )
    table = np.zeros(len(offsets), cell)
    table["to_row"], table["height"], table["offset"] = offsets @ (height * width, width, 0), heights, offsets
    reach = -offsets[:, :2].min(axis=0, initial=0), offsets[:, :2].max(axis=0, initial=0)
    gpu.launch(
        specialise("arg_extremum.cu", "winners", dtype, out.voxels.dtype, maximum, ROWS),
        *column_grid(images.shape, ROWS),
        (
            images,
            out.values,
            out.voxels,
            np.uintp(0) if out.cells is None else out.cells,
            struct(_IMAGES, images.size, images.shape[1:], *reach),
            gpu.upload_table(table.view(np.uint8)),
            np.int32(len(offsets)),
            np.int32(border.mode),
            dtype.type(limits(dtype)[not maximum]),
            dtype.type(border.value),
        ),
    )
