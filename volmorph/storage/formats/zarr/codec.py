"""Encoding and decoding one file of a zarr array as volmorph writes it.

tensorstore computes CRC-32C without the processor's instruction for that, and
copies a chunk several times, so large chunks are faster this way.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.manifest import crc32c
from volmorph.storage.formats.zarr.chunk_files import NO_CHUNK, holds_data
from volmorph.windows import Shape, ceil_div, tiles, whole

SHUFFLES = {"shuffle": 1, "bitshuffle": 2}
"""Blosc's numbers for the names that zarr 3 uses."""
LARGE_CHUNK = 2**18
"""The bytes from which a chunk is coded here. For smaller ones, the calls cost more than they save."""
_RUN, _EVERY = 1024, 31
"""The voxels in each run of a sample, and the number of runs from which one is taken."""
_INCOMPRESSIBLE = 0.9
"""The ratio of a sample's compressed size to its size above which a chunk is stored uncompressed."""
_HEADER = struct.Struct("<4xI4xI")
"""Blosc's header, of which the decoded and the encoded size are read."""
_RESIDUE = crc32c(bytes(4))
"""The CRC-32C of any bytes that end in their own, as these do."""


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


def decode_into(data: bytes, out: NDArray[Any]) -> bool:
    """Fill a whole, contiguous chunk from its file in format 3. Return False unless the file is sound."""
    from numcodecs import Blosc

    if len(data) < _HEADER.size or _HEADER.unpack_from(data) != (out.nbytes, len(data) - 4):
        return False
    if crc32c(data) != _RESIDUE:
        return False
    try:
        Blosc().decode(memoryview(data)[:-4], out.view(np.uint8))
    except RuntimeError:  # This build of blosc may lack a compressor.
        return False
    return True


def _chunk(voxels: NDArray[Any], shape: Shape, blosc: dict[str, Any], has_crc: bool) -> list[bytes]:
    bits: Any = voxels.view(f"u{voxels.itemsize}")
    if bits.shape != shape:
        padded = np.zeros(shape, bits.dtype)
        padded[whole(bits.shape)] = bits
        bits = padded
    flat = np.ascontiguousarray(bits, bits.dtype.newbyteorder("<")).reshape(-1)
    data = _codec_for(flat, blosc).encode(flat)
    return _with_crc(data) if has_crc else [data]


def _codec_for(flat: NDArray[Any], blosc: dict[str, Any]) -> Any:
    """Choose by a sample how to compress a large chunk. Blosc's header notes the choice for any reader.

    Shuffling bytes suits smooth values, but doubles the time and the size for a few values that recur, such
    as distances. Compressing noise is slow and gains nothing.
    """
    from numcodecs import Blosc

    stated = Blosc(blosc["cname"], blosc["clevel"], SHUFFLES[blosc["shuffle"]])
    if flat.nbytes < LARGE_CHUNK:
        return stated
    sample = flat[: len(flat) // _RUN * _RUN].reshape(-1, _RUN)[::_EVERY].copy()
    codec, size = stated, len(stated.encode(sample))
    if flat.itemsize > 1:
        unshuffled = Blosc(blosc["cname"], blosc["clevel"], Blosc.NOSHUFFLE)
        if (other := len(unshuffled.encode(sample))) < size:
            codec, size = unshuffled, other
    return Blosc(blosc["cname"], 0, Blosc.NOSHUFFLE) if size > _INCOMPRESSIBLE * sample.nbytes else codec


def _with_crc(data: bytes) -> list[bytes]:
    return [data, crc32c(data).to_bytes(4, "little")]
