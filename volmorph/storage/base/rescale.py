"""Stored numbers that stand for others: a sign, a slope or an offset that a file declares.

A reader wraps its source with `rescaled` or `as_unsigned`, or holds a `Rescale` and applies it to each read.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.dtypes import native
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.inventory import Inventory
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.windows import Window

_INTEGERS = tuple(np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui")


@dataclass(frozen=True)
class Rescale:
    """The map from a stored number to its value, which is `slope * stored + offset` in `dtype`."""

    dtype: np.dtype[Any]
    slope: float = 1
    offset: float = 0

    @classmethod
    def exact(cls, stored: np.dtype[Any], slope: float, offset: float) -> "Rescale | None":
        """Return the map with the narrowest dtype that is exact, or None if it changes nothing."""
        if (slope, offset) == (1, 0):
            return None
        return cls(exact_dtype(stored, [(slope, offset)]), slope, offset)

    def apply(self, voxels: NDArray[Any]) -> None:
        """Turn stored numbers, which were cast to `dtype`, into their values in place.

        Integers may wrap around in the cast and in each step. The result fits, so it is exact all the same.
        """
        slope: Any = self.slope
        offset: Any = self.offset
        if self.dtype.kind in "iu":
            slope, offset = (np.uint64(int(n) % 2**64).astype(self.dtype) for n in (slope, offset))
        if self.slope != 1:
            voxels *= slope
        if self.offset:
            voxels += offset

    def describe(self, stored: np.dtype[Any]) -> dict[str, str]:
        """Return the fact that `Source.describe` gives of this map."""
        factor = f"{self.slope:.9g} * " * (self.slope != 1)
        term = f" {'+-'[self.offset < 0]} {abs(self.offset):.9g}" * bool(self.offset)
        return {
            "stored": f"{stored.name}; read as "
            + (f"{factor}stored{term}" if factor or term else self.dtype.name)
        }


def exact_dtype(
    stored: np.dtype[Any], lines: Iterable[tuple[float, float]], bits: int | None = None
) -> np.dtype[Any]:
    """Return the narrowest dtype, no narrower than `stored`, for the values of all these slopes and offsets.

    `bits` is how many of the stored bits are in use. Fractions give float64.
    """
    lines = set(lines)
    if lines <= {(1, 0)}:
        return native(stored)
    if not all(math.isfinite(number) for line in lines for number in line):
        raise ValueError("it declares a slope or an offset that is not finite")
    if stored.kind in "iu" and all(number == int(number) for line in lines for number in line):
        bits = bits or 8 * stored.itemsize
        ends = (0, 2**bits - 1) if stored.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        values = [int(slope) * end + int(offset) for slope, offset in lines for end in ends]
        for dtype in _INTEGERS:
            limits = np.iinfo(dtype)
            if dtype.itemsize >= stored.itemsize and limits.min <= min(values) and max(values) <= limits.max:
                return dtype
    return np.result_type(stored, np.float64)


def rescaled(source: Source, slope: float = 1, offset: float = 0) -> Source:
    """Return a source of `slope * stored + offset`, in the narrowest dtype that is exact."""
    rescale = Rescale.exact(source.dtype, slope, offset)
    return RescaledSource(source, rescale) if rescale else source


def as_unsigned(source: Source) -> Source:
    """Return a source that reads the bits of signed integers as unsigned ones."""
    if source.dtype.kind != "i":
        return source
    return RescaledSource(source, Rescale(np.dtype(f"u{source.dtype.itemsize}")))


class RescaledSource(Source):
    """The values that the numbers of another source stand for. That one must not be a stream."""

    def __init__(self, stored: Source, rescale: Rescale) -> None:
        self.stored, self._rescale = stored, rescale
        self.shape, self.dtype, self.place = stored.shape, rescale.dtype, stored.place
        self.chunks, self.shards, self.gridded = stored.chunks, stored.shards, stored.gridded
        self.calibration, self.spare_axes = stored.calibration, stored.spare_axes
        self.caveats = stored.caveats

    def inventory(self) -> Inventory | None:
        return self.stored.inventory()

    def fill_value(self) -> np.generic:
        voxel = np.array([self.stored.fill_value()]).astype(self.dtype)
        self._rescale.apply(voxel)
        value: np.generic = voxel.flat[0]
        return value

    def stamp(self) -> Any:
        return self.stored.stamp()

    def fingerprint(self) -> str | None:
        own = self.stored.fingerprint()
        return own and digest([own, repr(self._rescale)])

    def describe(self) -> dict[str, str]:
        return self.stored.describe() | self._rescale.describe(self.stored.dtype)

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        dtype = self.stored.dtype
        if dtype.kind in "iu" and self.dtype.kind in "iu" and dtype.itemsize == self.dtype.itemsize:
            self.stored.read(window, out.view(dtype), cache)
        else:
            numbers = np.empty(out.shape, dtype)
            self.stored.read(window, numbers, cache)
            out[...] = numbers
        self._rescale.apply(out)
