"""What a segmenter found in each window of its grid, as one file for each block.

An instance with voxels in the block itself is a *piece*. Pieces are numbered from 1 by their first such
voxel, and the other instances after them, so the segmenter's own ids have no bearing on anything. A file
holds, as runs of these numbers, the block and each *seam*: the region that its window shares with that of a
neighbour.
"""

import functools
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.nodes.grid import block_number
from volmorph.graph.resume.parcels import Depot, Parcel
from volmorph.graph.resume.safe_pickle import pickled
from volmorph.graph.resume.segments import read_range
from volmorph.kernels.labels.run_length import Array, Runs
from volmorph.storage.files.places import Place
from volmorph.windows import Reach, Shape, Window, grow, overlap, within

Receipt = tuple[int, int, int]
"""What identifies a file: the checksum of its inputs, its own checksum, and the number of its pieces."""


@dataclass(frozen=True)
class WindowGrid:
    """The fixed grid of blocks and windows on which a segmenter runs."""

    shape: Shape
    block: Shape
    halo: Shape

    @property
    def reach(self) -> Reach:
        return Reach(self.halo, self.halo)

    @functools.cached_property
    def directions(self) -> list[Shape]:
        """The directions in which windows overlap. That of all zeros stands for the block itself."""
        spans = zip(self.shape, self.block, self.halo, strict=True)
        return list(itertools.product(*((-1, 0, 1) if b < n and h else (0,) for n, b, h in spans)))

    def window(self, block: Window) -> Window:
        return grow(block, self.reach, self.shape)

    def number(self, block: Window) -> int:
        return block_number(block, self.shape, self.block)

    def neighbours(self, block: Window) -> Iterator[tuple[Shape, Window]]:
        for direction in filter(any, self.directions):
            starts = [s.start + d * b for s, d, b in zip(block, direction, self.block, strict=True)]
            spans = list(zip(starts, self.block, self.shape, strict=True))
            if all(0 <= at < n for at, _, n in spans):
                yield direction, tuple(slice(at, min(at + b, n)) for at, b, n in spans)

    def seam(self, block: Window, neighbour: Window) -> Window:
        return overlap(self.window(block), self.window(neighbour))

    @property
    def head_bytes(self) -> int:
        """A file starts with rows of three int64: its own checksum, that of its body and the number of its
        pieces, and then the start, the size and the checksum of the runs in each direction."""
        return 24 * (1 + len(self.directions))


def file_name(number: int, inputs: int) -> str:
    """Name a block's file by the checksum of its inputs too, so that other voxels never find it."""
    return f"{number}-{inputs:08x}"


def encoded(labels: Array, block: Window, grid: WindowGrid) -> bytes:
    """The file of a block, from the integer ids in its window."""
    import pandas as pd  # it is slow to import

    window, runs = grid.window(block), Runs.of(labels)
    codes, ids = pd.factorize(runs.ids.astype(np.int64))
    runs = runs._replace(ids=codes.astype(np.int32))
    del codes
    heads = runs.heads()
    own = runs.cropped(within(window, block), heads)
    pieces = pd.unique(own.ids)
    pieces = pieces[ids[pieces] != 0]
    is_other = ids != 0
    is_other[pieces] = False
    numbers = ((len(pieces) + is_other.cumsum()) * is_other).astype(np.int32)
    numbers[pieces] = np.arange(1, len(pieces) + 1)

    parts: dict[Shape, Runs] = {}
    if len(pieces):
        parts[(0,) * len(block)] = own._replace(ids=numbers[own.ids]).narrowed()
        runs = runs._replace(ids=numbers[runs.ids])
        for direction, neighbour in grid.neighbours(block):
            parts[direction] = runs.cropped(within(window, grid.seam(block, neighbour)), heads).narrowed()
    body = [pickled(parts[direction]) if direction in parts else b"" for direction in grid.directions]
    starts = itertools.accumulate(map(len, body), initial=grid.head_bytes)
    rows = [(start, len(data), zlib.crc32(data)) for start, data in zip(starts, body, strict=False)]
    whole = functools.reduce(lambda checksum, data: zlib.crc32(data, checksum), body, 0)
    head = np.array([(0, whole, len(pieces)), *rows], "<i8")
    head[0, 0] = zlib.crc32(head.tobytes()[8:])
    return b"".join([head.tobytes(), *body])


def receipt_for(data: bytes | None, inputs: int, grid: WindowGrid) -> Receipt | None:
    """Return the receipt of a file's bytes, or None if the file is absent or damaged."""
    if data is None or len(data) < grid.head_bytes:
        return None
    own, body, pieces = np.frombuffer(data, "<i8", 3).tolist()
    view = memoryview(data)
    is_sound = (own, body) == (zlib.crc32(view[8 : grid.head_bytes]), zlib.crc32(view[grid.head_bytes :]))
    return (inputs, own, pieces) if is_sound else None


@dataclass(frozen=True, eq=False)
class WindowFiles:
    """The files of all blocks. Only those that the receipts describe are ever read."""

    grid: WindowGrid
    folder: Place | None
    receipts: Array
    """A row for each block, in C order. A plan has none."""

    @property
    def tagged_by(self) -> Any:
        return self.grid, self.receipts

    def pieces(self, block: Window) -> int:
        return int(self.receipts[self.grid.number(block), 2])

    def checksum(self, block: Window) -> int:
        return int(self.receipts[self.grid.number(block), 1])

    def read(self, block: Window, directions: list[Shape]) -> Iterator[Runs]:
        """The runs of a block that has pieces, in each of these directions."""
        assert self.folder is not None
        inputs, checksum, _ = self.receipts[number := self.grid.number(block)].tolist()
        name = file_name(number, inputs)
        head = read_range(self.folder / name, 0, self.grid.head_bytes)
        if len(head) != self.grid.head_bytes or zlib.crc32(head[8:]) != checksum:
            raise OSError(
                f"{self.folder / name}, which holds what func found in a block, was deleted or changed "
                "during the run; run again"
            )
        rows = np.frombuffer(head, "<i8").reshape(-1, 3)[1:]
        for direction in directions:
            start, size, checksum = rows[self.grid.directions.index(direction)].tolist()
            yield Depot(self.folder, 0).unpack(Parcel(size, None, name, start, checksum)).widened()

    def own(self, block: Window) -> Runs:
        return next(self.read(block, [(0,) * len(block)]))
