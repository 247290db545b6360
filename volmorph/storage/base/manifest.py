"""The manifest of an output: which of its parts exist, and their checksums. See docs/architecture.md.

A part is a chunk or a shard of a zarr array, or a page of a TIFF.
"""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.windows import Shape, ceil_div

MANIFEST = "manifest"
"""The field of an output's provenance that holds its manifest."""

Checksums = NDArray[np.int64]
"""For each part its CRC-32C, or one of the two values below."""
ABSENT = -1
UNREADABLE = -2

_GROUPS = 256
"""The most checksums that a manifest holds. Beyond that, parts that follow each other share one."""
_POLYNOMIAL = 0x82F63B78


def crc32c(data: bytes | NDArray[Any], before: int = 0) -> int:
    """Return the checksum of contiguous bytes, which follow others whose checksum is `before`."""
    import google_crc32c

    return int(google_crc32c.extend(before, data))


def shifted(checksums: Checksums, count: int) -> Checksums:
    """Shift the checksums of pieces past `count` later bytes, so that their XOR is the whole's checksum.

    A CRC is a polynomial over GF(2), and each later byte multiplies it by x to the eighth.
    """
    factor, square = 1 << 31, 1 << 23
    while count:
        factor = _product(factor, square) if count & 1 else factor
        square, count = _product(square, square), count >> 1
    found: Checksums = _product(factor, checksums)
    return found


def _product(a: int, b: Any) -> Any:
    """Multiply polynomials over GF(2), modulo that of CRC-32C. `b` may be an array."""
    total = b & 0
    while a:
        total = total ^ b if a >> 31 else total
        a, b = (a << 1) & 0xFFFFFFFF, (b >> 1) ^ (b & 1) * _POLYNOMIAL
    return total


@dataclass(frozen=True)
class Manifest:
    """A mask of the parts that were saved, and a checksum for each group of consecutive parts."""

    unit: Shape
    """The shape of a part."""
    present: NDArray[np.bool_]
    groups: NDArray[np.uint32]

    @classmethod
    def of(cls, unit: Shape, checksums: Checksums) -> "Manifest":
        return cls(unit, np.asarray(checksums != ABSENT), _grouped(checksums))

    @classmethod
    def found_in(cls, provenance: Any) -> "Manifest | None":
        """Read the manifest in a provenance. Return None if it is damaged, or absent as in release 0.1."""
        try:
            found = provenance[MANIFEST]
            grid, bits = tuple(found["grid"]), zlib.decompress(base64.b64decode(found["present"]))
            present = np.unpackbits(np.frombuffer(bits, np.uint8))[: math.prod(grid)].reshape(grid)
            groups = np.frombuffer(base64.b64decode(found["checksums"]), "<u4")
            is_whole = len(groups) == len(_spans(present.size))
            return cls(tuple(found["unit"]), present.astype(bool), groups) if is_whole else None
        except (KeyError, TypeError, ValueError, zlib.error):
            return None

    def to_json(self) -> dict[str, Any]:
        return {
            "unit": list(self.unit),
            "grid": list(self.present.shape),
            "present": base64.b64encode(zlib.compress(np.packbits(self.present).tobytes())).decode(),
            "checksums": base64.b64encode(self.groups.astype("<u4").tobytes()).decode(),
        }

    def changed(self, found: Checksums) -> list[range]:
        """Return the groups of parts, numbered in C order, in which one that can be read is not as saved.

        A group with a part that is lost or unreadable cannot tell of its other parts, and is left out.
        """
        is_known = ((found == UNREADABLE) | ((found == ABSENT) & self.present)).ravel()
        pairs = zip(_spans(found.size), _grouped(found), self.groups, strict=True)
        return [span for span, now, was in pairs if now != was and not is_known[span.start : span.stop].any()]


def _spans(count: int) -> list[range]:
    step = max(ceil_div(count, _GROUPS), 1)
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def _grouped(checksums: Checksums) -> NDArray[np.uint32]:
    flat = np.ascontiguousarray(checksums, "<i8").ravel()
    return np.array([crc32c(flat[span.start : span.stop]) for span in _spans(flat.size)], np.uint32)
