"""Launches `contacts.cu`."""

import math
from collections.abc import Iterator

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.measure.contacts import ENTRY, WORDS
from volmorph.kernels.measure.tiles import Tile
from volmorph.windows import ceil_div, corner_of, shape_of

MOST_VOXELS = 2**27
"""With its halo, such a tile has fewer than 2**31 voxels."""
BRICK = (8, 16, 32)
VOXELS_FOR_A_SLOT = 128
"""This sizes the first hash table. One that proves too small gives way to one four times as large."""
LEAST_SLOTS, PROBES = 2**10, 64
_TILE = np.dtype([("start", "i8", 3), ("axes", "i4", (3, 3)), ("sizes", "i4", 5)])


def pair_records(tile: Tile, most: int, with_objects: bool) -> Iterator[Block]:
    for part in tile.cut(MOST_VOXELS):
        if (records := _records(part, most, with_objects)) is not None:
            yield records
        else:
            for quarter in part.cut(ceil_div(part.size, 4)):
                yield from pair_records(quarter, most, with_objects)


def _records(tile: Tile, most: int, with_objects: bool) -> Block | None:
    """Return the records of a tile on the host, or None if it has too many pairs."""
    gpu, labels = runtime(), tile.boxes(0)
    unsigned = labels.view(f"u{labels.itemsize}")
    labels = cast(unsigned, BOOL).view(np.uint8) if labels.dtype == BOOL else unsigned
    distances = cast(tile.lines(1), np.dtype(float)) if len(tile.blocks) > 1 else labels
    halo = np.subtract(labels.shape[1:], shape_of(tile.box))
    bricks = list(map(ceil_div, shape_of(tile.box), BRICK))
    last = max(power_of_two(2 * most), LEAST_SLOTS)
    slots = min(max(power_of_two(tile.size // VOXELS_FOR_A_SLOT), LEAST_SLOTS), last)
    while True:
        table, full = gpu.xp.zeros((slots, WORDS), np.int64), gpu.xp.zeros(1, np.int32)
        sizes = len(tile.blocks) > 1, with_objects, slots - 1, PROBES, 0
        layout = struct(_TILE, corner_of(tile.box) - halo, (labels.shape[1:], halo, bricks), sizes)
        kernel, threads = specialise("contacts.cu", "add_contacts", labels.dtype), (BRICK[1] * BRICK[2],)
        gpu.launch(kernel, len(labels) * math.prod(bricks), threads, (labels, distances, layout, table, full))
        if not gpu.download(full)[0]:
            break
        if slots == last:
            return None
        del table
        slots = min(4 * slots, last)
    found = table.take(gpu.xp.flatnonzero(table[:, ENTRY]), axis=0)
    if not len(found):
        return np.empty((0, WORDS), np.int64)
    arguments = labels, found, np.int64(len(found)), np.int64(labels.size // len(labels))
    gpu.launch(
        specialise("contacts.cu", "name_pairs", labels.dtype), blocks_for(len(found)), (THREADS,), arguments
    )
    records = np.array(gpu.download(found))
    records[:, ENTRY] = tile.entries[records[:, ENTRY]]
    return records
