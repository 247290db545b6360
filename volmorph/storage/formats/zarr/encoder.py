"""Encodes one file of a zarr array that volmorph writes, for an object store."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.manifest import crc32c
from volmorph.storage.formats.zarr.chunk_files import NO_CHUNK, holds_data
from volmorph.windows import Shape, ceil_div, tiles, whole

SHUFFLES = {"shuffle": 1, "bitshuffle": 2}
"""Blosc's numbers for the names that zarr 3 uses."""


def encoded(
    voxels: NDArray[Any], chunks: Shape, shards: Shape | None, blosc: dict[str, Any], has_crc: bool
) -> bytes:
    """Return the file of a chunk or a shard. At the array's edge, `voxels` are fewer than it holds."""
    if shards is None:
        return b"".join(_chunk(voxels, chunks, blosc, has_crc))
    index = np.full((*map(ceil_div, shards, chunks), 2), NO_CHUNK, "<u8")
    parts: list[bytes] = []
    offset = 0
    for tile in tiles(voxels.shape, chunks):
        if holds_data(voxels, tile):
            chunk = _chunk(np.asarray(voxels[tile]), chunks, blosc, has_crc)
            size = sum(map(len, chunk))
            index[tuple(s.start // n for s, n in zip(tile, chunks, strict=True))] = offset, size
            parts += chunk
            offset += size
    return b"".join([*parts, *_with_crc(index.tobytes())])


def _chunk(voxels: NDArray[Any], shape: Shape, blosc: dict[str, Any], has_crc: bool) -> list[bytes]:
    from numcodecs import Blosc

    bits: Any = voxels.view(f"u{voxels.itemsize}")
    if bits.shape != shape:
        padded = np.zeros(shape, bits.dtype)
        padded[whole(bits.shape)] = bits
        bits = padded
    codec = Blosc(blosc["cname"], blosc["clevel"], SHUFFLES[blosc["shuffle"]])
    data = codec.encode(np.ascontiguousarray(bits, bits.dtype.newbyteorder("<")))
    return _with_crc(data) if has_crc else [data]


def _with_crc(data: bytes) -> list[bytes]:
    return [data, crc32c(data).to_bytes(4, "little")]
