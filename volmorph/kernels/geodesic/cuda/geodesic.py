"""Launches `geodesic.cu`. The host waits once for each burst of rounds, to see whether a tile is active."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, Indices, backend_named
from volmorph.kernels.core.cuda.launch import THREADS, WARP, blocks_for, resident_blocks, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.devices import host_solving, to_gpu, to_host
from volmorph.kernels.geodesic.steps import Frame
from volmorph.windows import Shape, ceil_div

CUBE, SHEET = (8, 8, 8), (1, 16, 32)
"""The shapes of tiles."""
_FRAME = np.dtype(
    [
        *((name, "i8", 4) for name in ("shape", "strides", "tile", "tiles")),
        ("weights", "i8", 8),
        ("lead", "i8"),
    ]
)
_LISTS, _TOO_FAR, _STAMPS = 3, 3, 4
_PIECE = 1024
_LONGEST_BURST = 64
"""The most rounds that are launched before the host waits."""
_VOXELS_A_ROUND, _LEAST_ROUNDS = 512, 256
"""The CPU solves about so many voxels in the time of a launch. A maze that takes longer is left to it."""


def spread(mask: Block, sources: Block, places: Indices, seeds: Block, frame: Frame) -> Block | None:
    gpu, dtype, tile, layout = runtime(), seeds.dtype, _tile(frame), _layout(frame)
    grid = layout["tiles"][0].tolist()
    tiles, threads = math.prod(grid), math.prod(tile)
    costs, state = gpu.xp.empty(frame.size, dtype), gpu.xp.zeros(_STAMPS + tiles, np.int32)
    lists = gpu.xp.empty(tiles, np.int32), gpu.xp.empty(tiles, np.int32)
    _launch("begin", (dtype,), _row_threads(frame), mask, sources, layout, costs, state, lists[1])
    if len(seeds):
        starts = gpu.upload_table(places), gpu.upload_table(seeds), np.int64(len(seeds))
        _launch("plant", (dtype,), len(seeds), *starts, layout, costs, state, lists[1])

    relax = specialise("geodesic.cu", "relax", dtype, *tile)
    blocks = resident_blocks(tiles * threads, threads)
    turn, burst = 1, min(2 * max(grid[1:]) + 2, _LONGEST_BURST)
    while turn < _LEAST_ROUNDS + mask.size // _VOXELS_A_ROUND:
        for _ in range(burst):
            arguments = layout, np.int32(turn), costs, state, lists[turn % 2], lists[1 - turn % 2]
            gpu.launch(relax, blocks, (threads,), arguments)
            turn += 1
        found = gpu.download(state[:_STAMPS])
        if found[_TOO_FAR] or not found[turn % _LISTS]:
            return None if found[_TOO_FAR] else costs
    del costs
    on_host = to_host(mask), to_host(sources)
    with host_solving():
        solved = backend_named("geodesic.cpu.buckets").spread(*on_host, places, seeds, frame)
    return None if solved is None else to_gpu(solved)


def lengths(costs: Block, frame: Frame, base: int, scale: float, dtype: DType) -> Block:
    out: Block = runtime().xp.empty(frame.shape, dtype)
    arguments = costs, _layout(frame), np.int64(base), np.float64(scale), out
    _launch("lengths", (costs.dtype, dtype), _row_threads(frame), *arguments)
    return out


def _tile(frame: Frame) -> Shape:
    return CUBE if frame.shape[1] > 1 else SHEET


def _layout(frame: Frame) -> NDArray[Any]:
    tile = (1, *_tile(frame))
    tiles = tuple(map(ceil_div, frame.shape, tile))
    return struct(_FRAME, frame.shape, frame.strides, tile, tiles, frame.weights, frame.lead)


def _row_threads(frame: Frame) -> int:
    """A warp for each piece of a row."""
    return math.prod(frame.shape[:3]) * WARP * ceil_div(frame.shape[3], _PIECE)


def _launch(name: str, types: tuple[DType, ...], threads: int, *arguments: Any) -> None:
    runtime().launch(specialise("geodesic.cu", name, *types), blocks_for(threads), (THREADS,), arguments)
