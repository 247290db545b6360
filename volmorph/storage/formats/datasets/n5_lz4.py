"""N5's chunks in LZ4, which tensorstore does not read.

The Java library writes the stream of lz4-java's `LZ4BlockOutputStream`: pieces that each have a header and
are compressed or raw, and an empty piece at the end. z5 writes one bare LZ4 block.
"""

import itertools
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.inventory import ChunkAbsentError, Inventory
from volmorph.storage.files.places import read
from volmorph.windows import Shape, Window, coarser, overlap, within

_MAGIC = b"LZ4Block"
_PIECE = struct.Struct("<8sBIII")
"""The magic, the method, the stored and the decoded length, and a checksum."""
_RAW = 0x10


def read_lz4(
    folder: Path, chunks: Shape, window: Window, out: NDArray[Any], inventory: Inventory | None
) -> None:
    """Fill `out` with a window. An absent chunk reads as zeros, unless the inventory lists it."""
    out[...] = 0
    for index in itertools.product(*(range(span.start, span.stop) for span in coarser(window, chunks))):
        file = folder.joinpath(*map(str, index[::-1]))
        if (data := read(file)) is None:
            if inventory and inventory.has(index):
                raise ChunkAbsentError.of(file)
            continue
        try:
            voxels = _decoded(data, chunks, out.dtype)
        except (ValueError, RuntimeError, struct.error) as error:
            raise OSError(f"cannot read the chunk {file}: {error}") from error
        held = tuple(slice(i * c, i * c + n) for i, c, n in zip(index, chunks, voxels.shape, strict=True))
        common = overlap(held, window)
        out[within(window, common)] = voxels[within(held, common)]


def _decoded(data: bytes, chunks: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a chunk's voxels. One at the edge of the dataset may be smaller than the others."""
    header = struct.Struct(f">HH{len(chunks)}I")
    mode, ndim, *lengths = header.unpack_from(data)
    shape, body = lengths[::-1], data[header.size :]
    if mode or ndim != len(chunks) or any(n > c for n, c in zip(shape, chunks, strict=True)):
        raise ValueError(f"its header does not describe an array of up to {chunks}")
    size = math.prod(shape) * dtype.itemsize
    plain = _stream(body, size) if body.startswith(_MAGIC) else _block(body, size)
    return np.frombuffer(plain, dtype.newbyteorder(">")).reshape(shape)


def _stream(body: bytes, size: int) -> bytearray:
    plain, at = bytearray(), 0
    while len(plain) < size:
        magic, method, stored, length, _ = _PIECE.unpack_from(body, at)
        if magic != _MAGIC or not 0 < length <= size - len(plain):
            raise ValueError("its LZ4 stream is damaged")
        piece = body[at + _PIECE.size : (at := at + _PIECE.size + stored)]
        plain += piece if method & 0xF0 == _RAW else _block(piece, length)
    return plain


def _block(block: bytes, size: int) -> bytes:
    from numcodecs import LZ4

    return bytes(LZ4().decode(struct.pack("<I", size) + block))
