"""Launches `flood.cu`. The host waits once for every few rounds of relaxing, and once a round of jumping."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, Indices, index_dtype
from volmorph.kernels.core.cuda.launch import THREADS, WARP, blocks_for, power_of_two, resident_blocks, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.sort_keys import Keying, signed
from volmorph.kernels.reconstruction.seed_and_mask import Frame
from volmorph.kernels.watershed.costs import UNREACHED, Given, Nodes, level_dtype, levels_of
from volmorph.kernels.watershed.frames import row_starts
from volmorph.windows import ceil_div

TILES = (8, 8, 8), (1, 16, 32), (1, 1, 512)
_ROUNDS_A_WAIT = 4
_TILING = np.dtype(
    [(name, "i8") for name in ("margin", "size", "pitch", "plane", "depth")]
    + [(name, "i4") for name in ("height", "width", "down", "across")]
)


def mark_seeds(kinds: Block, frame: Frame) -> None:
    _launch("mark_seeds", (kinds.dtype,), frame.size, kinds, np.int64(frame.size), *_around(frame))


def flood(
    image: Block, markers: Block, kinds: Block, frame: Frame, given: Given, wanted: Indices
) -> tuple[Block, NDArray[Any], Nodes]:
    gpu, count = runtime(), len(given.places)
    xp, size, index = gpu.xp, np.int64(frame.size), index_dtype(frame.size + count + 1)
    levels, steps, their_anchors, places, labels = (to_device(x, True) for x in (*given.nodes, *given[1:]))
    dtype, table, rows = level_dtype(image.dtype), None, _rows(frame)
    if image.itemsize == 8:  # a key has 32 bits for a level, so wider values are replaced by their ranks
        image = levels_of(image)
        table = xp.sort(xp.concatenate([image.reshape(-1), levels]))
        image, levels = (xp.searchsorted(table, x).astype(np.uint32).view(np.int32) for x in (image, levels))
        image, levels = (x ^ np.int32(-(2**31)) for x in (image, levels))
    heights, keying = xp.empty(frame.size, np.uint32), map(np.int32, Keying.of(image.dtype)[:2])
    _launch("enter", (signed(image).dtype,), rows[1] * rows[3], signed(image), *rows, *keying, heights)
    del image
    keys, anchors = xp.full(frame.size + count, -1, np.int64), xp.full(frame.size + count, -1, index)
    planted = levels, steps, their_anchors, places, np.int64(count)
    _launch("plant", (index,), count, *planted, size, keys, anchors)
    _relax(keys, heights, kinds, frame)
    del heights

    links, around = xp.empty(frame.size, index), _around(frame)
    while True:
        has_changed = xp.zeros(1, np.int32)
        _launch("choose", (index,), size, keys, anchors, kinds, size, *around, links)
        _launch("jump", (index,), size, keys, kinds, size, links, anchors, has_changed)
        if not gpu.download(has_changed)[0]:
            break
    del links
    found, nodes = _traced(keys, anchors, wanted, table, dtype)
    out = xp.empty(markers.shape, markers.dtype)
    _launch("paint", (markers.dtype, index), rows[1] * rows[3], anchors, kinds, *rows, markers, labels, out)
    return out, found, nodes


def _relax(keys: Block, heights: Block, kinds: Block, frame: Frame) -> None:
    gpu = runtime()
    *outer, rows, pitch = (1, *frame.padded)
    depth, height, width = math.prod(outer), *(1, *frame.shape)[-2:]
    # The steps along the last two axes are -1, 0 or 1, and those axes have gaps if they are joined.
    x = (frame.offsets + 1) % pitch - 1 if pitch > width else 0 * frame.offsets
    y = ((frame.offsets - x) // pitch + 1) % rows - 1 if rows > height else 0 * x
    z = (frame.offsets - x - y * pitch) // (rows * pitch)
    steps = np.column_stack([z, np.column_stack([y, x]).astype(np.int32).view(np.int64)])
    tile = TILES[0 if z.any() else 1 if height > 1 else 2]
    deep, down, across = map(ceil_div, (depth, height, width), tile)
    tiles, threads = deep * down * across, math.prod(tile)
    tiling = struct(
        _TILING, frame.margin, frame.size, pitch, rows * pitch, depth, height, width, down, across
    )
    lists = gpu.xp.empty(2 * tiles, np.uint32)
    counts, listed_in = (gpu.xp.zeros(n, np.uint32) for n in (3, tiles))
    fixed = keys, heights, kinds, tiling, gpu.upload_table(steps), np.int32(len(steps)), np.uint32(tiles)
    kernel, blocks = specialise("flood.cu", "relax", *tile), resident_blocks(tiles * threads, threads)
    for done in itertools.count(1):
        gpu.launch(kernel, blocks, (threads,), (*fixed, np.uint32(done - 1), lists, counts, listed_in))
        if (tiles == 1 or done % _ROUNDS_A_WAIT == 0) and not gpu.download(counts)[done % 3]:
            return


def _traced(
    keys: Block, anchors: Block, wanted: Indices, table: Block | None, dtype: DType
) -> tuple[NDArray[Any], Nodes]:
    """The nodes at the wanted places, and the forest of those, on the host."""
    gpu = runtime()
    if not len(wanted):
        return wanted, Nodes(np.empty(0, dtype), np.empty(0, np.uint32), wanted)
    marks, count = gpu.xp.zeros(len(keys), np.uint8), np.int64(len(wanted))
    _launch("trace", (anchors.dtype,), count, gpu.upload(wanted), count, keys, anchors, marks)
    there = gpu.xp.flatnonzero(marks)
    kept, bits, leads = (np.array(gpu.download(x)) for x in (there, keys[there], anchors[there]))
    ranks = bits >> 32 & 2**32 - 1
    levels = ranks - 2**31 if table is None else np.array(gpu.download(table[gpu.upload(ranks)]))
    at = kept.searchsorted(wanted)
    found = np.where(np.append(kept, -1)[at] == wanted, at, UNREACHED)
    leads = np.where(leads < 0, leads, kept.searchsorted(leads))
    return found, Nodes(levels.astype(dtype), bits.astype(np.uint32), leads)


def _rows(frame: Frame) -> tuple[Block, np.int64, np.int64, np.int64]:
    """Where each row starts, their number and width, and how many threads share one."""
    starts, width = row_starts(frame), frame.shape[-1]
    lanes = min(power_of_two(width), max(WARP, power_of_two(width) // 16))
    return runtime().upload_table(starts), np.int64(len(starts)), np.int64(width), np.int64(lanes)


def _around(frame: Frame) -> tuple[Block, np.int32]:
    return runtime().upload_table(frame.offsets), np.int32(len(frame.offsets))


def _launch(name: str, types: tuple[DType, ...], items: int | np.int64, *arguments: Any) -> None:
    runtime().launch(specialise("flood.cu", name, *types), blocks_for(int(items)), (THREADS,), arguments)
