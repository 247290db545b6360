"""Launches `shapes.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block, contiguous
from volmorph.kernels.core.cuda.launch import WARP, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.measure.backend import DIRECTIONS, SHAPE_WORDS, Search
from volmorph.windows import Window, ceil_div, corner_of, shape_of

_WARPS = 4
_TILE = np.dtype([("sign", "u8"), ("patches", "i8"), ("sizes", "i4", 10)])


def shape_sums(labels: Block, inner: Window, search: Search, weights: Block) -> tuple[Block, Block]:
    gpu, count = runtime(), len(search.keys)
    planes, rows, columns = shape_of(inner)
    patches = len(labels) * planes * ceil_div(rows, WARP) * ceil_div(columns, WARP)
    tile = struct(_TILE, search.sign, patches, (*labels.shape[1:], *corner_of(inner), *shape_of(inner), 0))
    sums = gpu.xp.zeros((count, SHAPE_WORDS), np.int64)
    extremes = gpu.xp.empty((count, 2, DIRECTIONS), np.int32)
    extremes[...] = gpu.upload_table(np.array([[2**31 - 1], [-(2**31)]], np.int32))
    tables = map(gpu.upload_table, (search.keys, search.firsts, weights))
    kernel = specialise("shapes.cu", "add_shapes", labels.dtype)
    arguments = contiguous(labels), tile, *tables, sums, extremes
    gpu.launch(kernel, ceil_div(patches, _WARPS), (_WARPS * WARP,), arguments)
    return to_host(sums), to_host(extremes)
