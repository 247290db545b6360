"""Launches `median.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.windows import ceil_div


def median_by_network(padded: Block, offsets: Block, out: Block) -> None:
    lane = lane_for(out.dtype)
    kernel = specialise("median.cu", "by_network", out.dtype, lane, len(offsets))
    arguments = padded, struct(np.dtype([("item", "i8", offsets.shape)]), offsets), out, np.int64(out.size)
    runtime().launch(
        kernel, ceil_div(out.size, THREADS * (2 if lane.itemsize == 2 else 1)), (THREADS,), arguments
    )


def median_by_bits(padded: Block, offsets: Block, out: Block) -> None:
    gpu = runtime()
    arguments = padded, gpu.upload_table(offsets), np.int32(len(offsets)), out, np.int64(out.size)
    gpu.launch(specialise("median.cu", "by_bits", out.dtype), blocks_for(out.size), (THREADS,), arguments)


def lane_for(dtype: DType) -> DType:
    """Return the dtype that voxels are compared in: GPUs compare two 16-bit lanes at once, but not bytes."""
    return np.dtype(f"{dtype.kind}{max(dtype.itemsize, 2)}")
