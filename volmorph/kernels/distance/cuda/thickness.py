"""Launches `thickness.cu`."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, WARP, blocks_for, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.distance.thickness import Tree, packet_sides
from volmorph.windows import ceil_div


def cover(best: Block, offset: Block, tree: Tree, weights: Block) -> None:
    gpu, sides = runtime(), packet_sides(best.shape, weights, WARP)
    fields = ("shape", "i8"), ("offset", "i8"), ("power", "i8"), ("weight", "f8")
    layout = np.dtype([(name, code, (best.ndim,)) for name, code in fields])
    voxels = struct(layout, best.shape, offset, [side.bit_length() - 1 for side in sides], weights)
    boxes = math.prod(map(ceil_div, best.shape, sides))
    levels = gpu.upload_table(tree.levels), np.int32(len(tree.levels) - 1)
    arguments = best, np.int64(boxes), tree.peaks, *levels, voxels
    kernel = specialise("thickness.cu", "cover", best.dtype, best.ndim)
    gpu.launch(kernel, blocks_for(WARP * boxes), (THREADS,), arguments)
