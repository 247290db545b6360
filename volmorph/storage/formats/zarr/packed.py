"""A mask in scratch as bits: a zarr array of bytes, each of which holds eight voxels along the last axis."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.inventory import Inventory
from volmorph.storage.base.manifest import Checksums
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.files.places import Place
from volmorph.storage.formats.zarr.writer import Layout, ZarrWriter
from volmorph.windows import Shape, Window, ceil_div, shape_of, tiles

_SLAB = 2**18
"""The number of voxels that are unpacked at a time, so that they stay in the processor's cache."""


def can_be_packed(layout: Layout) -> bool:
    """Tell whether an array is a mask whose chunks begin on byte boundaries."""
    return layout.dtype == bool and bool(layout.shape) and layout.chunks[-1] % 8 == 0


class PackedWriter(ZarrWriter):
    """A writer that takes blocks of a mask and stores bits. Its layout and `files` are those of the bytes."""

    def __init__(self, folder: Place, mask: Layout, **options: Any) -> None:
        shards = mask.shards and _in_bytes(mask.shards)
        super().__init__(folder, _in_bytes(mask.shape), np.uint8, _in_bytes(mask.chunks), shards, **options)

    def write(self, window: Window, block: NDArray[Any]) -> Checksums:
        return super().write(_bytes_of(window), np.packbits(block, axis=-1, bitorder="little"))

    def checked(self, window: Window) -> Checksums:
        return super().checked(_bytes_of(window))

    def keep_only(self, windows: Iterable[Window]) -> None:
        super().keep_only(map(_bytes_of, windows))


class PackedSource(Source):
    """The mask that a `PackedWriter` has stored, unpacked as it is read."""

    gridded = True

    def __init__(self, stored: Source, mask: Layout) -> None:
        self._stored, self.place = stored, stored.place
        self.shape, self.dtype, self.chunks, self.shards = mask.shape, mask.dtype, mask.chunks, mask.shards

    def fingerprint(self) -> str | None:
        return self._stored.fingerprint()

    def inventory(self) -> Inventory | None:
        if inventory := copy.copy(self._stored.inventory()):
            inventory.unit = self.shards or self.chunks
        return inventory

    def describe(self) -> dict[str, str]:
        return self._stored.describe()

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size:
            packed = np.empty(shape_of(_bytes_of(window)), np.uint8)
            self._stored.read(_bytes_of(window), packed, cache)
            first, width = window[-1].start % 8, out.shape[-1]
            rows, voxels = packed.reshape(-1, packed.shape[-1]), out.reshape(-1, width).view(np.uint8)
            for (some,) in tiles((len(rows),), (ceil_div(_SLAB, width),)):
                voxels[some] = np.unpackbits(rows[some], axis=1, bitorder="little")[:, first : first + width]


def _in_bytes(shape: Shape) -> Shape:
    return (*shape[:-1], ceil_div(shape[-1], 8))


def _bytes_of(window: Window) -> Window:
    return (*window[:-1], slice(window[-1].start // 8, ceil_div(window[-1].stop, 8)))
