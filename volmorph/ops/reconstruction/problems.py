"""The seed and the mask from which each operator reconstructs, and what it makes of the result."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, array_module, on_gpu
from volmorph.kernels.core.border import limits
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.pointwise import apply_ufunc, cast, saturate
from volmorph.kernels.core.sort_keys import signed
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.reconstruction.stitch import Problem
from volmorph.windows import Shape


class FromSeed(Problem):
    """The reconstruction of a given seed under or over a given mask."""

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        return saturate(blocks[0], self.dtype), cast(blocks[1], self.dtype)


class FromEdge(Problem):
    """The reconstruction from the voxels at the edge of the volume, which fills hollows."""

    is_located = True

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        (x,), (low, high) = blocks, map(self.dtype.type, limits(self.dtype))
        if not any(self.footprint.active):
            return x, x
        seed = array_module(x).full(x.shape, high, self.dtype)
        # Voxels with a neighbour outside the volume drain, and are clipped to their own value.
        for axis, (start, n, reach) in enumerate(
            zip(corner, self.shape, self.footprint.reach.after, strict=True)
        ):
            for edge in (slice(max(reach - start, 0)), slice(max(n - reach - start, 0), None)):
                seed[(*[slice(None)] * axis, edge)] = low
        return seed, x


@dataclass(frozen=True)
class IntegerExtrema(Problem):
    """The h-extrema of integers. Differences are taken in an unsigned dtype, where they cannot overflow."""

    h: int
    working: DType

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        x = cast(blocks[0], self.working)
        return _shifted(x, self.h, self.erode), x

    def conclude(self, result: Block, extremes: NDArray[Any], *blocks: Block) -> Block:
        ranges = np.diff(_unsigned(extremes), axis=0)[0]
        if self.h > int(ranges.max()):
            return _no_marks(result)
        x, result = _unsigned(cast(blocks[0], self.working)), _unsigned(result)
        residue = apply_ufunc(np.subtract, *((result, x) if self.erode else (x, result)))
        return _marks(residue, self.h, ranges >= self.h)


@dataclass(frozen=True)
class FloatExtrema(Problem):
    """The h-extrema of floats. They round as scikit-image's do, which decides peaks of nearly height `h`."""

    h: float | np.number[Any]

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        (x,), xp = blocks, array_module(blocks[0])
        move, bits = np.add if self.erode else np.subtract, signed(x)
        # An infinite peak starts from the finite value beside it, for infinity less its allowance is NaN.
        infinity = signed(np.array(-np.inf if self.erode else np.inf, x.dtype))[()]
        bits = xp.asarray(bits - (bits == infinity))
        size = xp.asarray(bits & bits.dtype.type(np.iinfo(bits.dtype).max)).view(x.dtype)
        allowance = apply_ufunc(np.multiply, 2 * np.finfo(x.dtype).resolution, size)
        seed = apply_ufunc(move, apply_ufunc(move, bits.view(x.dtype), self.h), allowance)
        return _single_or_double(seed, x.dtype), _single_or_double(x, x.dtype)

    def conclude(self, result: Block, extremes: NDArray[Any], *blocks: Block) -> Block:
        low, high = extremes.astype(blocks[0].dtype)
        with np.errstate(all="ignore"):
            deep = (low != high) & (self.h <= high - low)
        if not deep.any():
            return _no_marks(result)
        x = cast(blocks[0], result.dtype)
        return _marks(apply_ufunc(np.subtract, *((result, x) if self.erode else (x, result))), self.h, deep)


@dataclass(frozen=True)
class Levelled(Problem):
    """The reconstruction from the image moved by `h`, which flattens its extrema."""

    h: int | float

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        x = cast(is_nonzero(blocks[0]) if blocks[0].dtype == bool else blocks[0], self.dtype)
        if self.dtype.kind != "f":
            return _shifted(x, math.floor(self.h), self.erode), x
        move = np.add if self.erode else np.subtract
        # An `h` that the dtype would round to infinity is taken in double precision.
        h = np.float64(self.h) if self.h > float(np.finfo(self.dtype).max) else float(self.h)
        return cast(apply_ufunc(move, x, h), self.dtype), x


def _shifted(x: Block, h: int, up: bool) -> Block:
    """Move integers by `h`, but no further than the end of their range."""
    (low, high), xp = map(int, limits(x.dtype)), array_module(x)
    h = min(h, high - low)
    bits = _unsigned(xp.minimum(x, x.dtype.type(high - h)) if up else xp.maximum(x, x.dtype.type(low + h)))
    moved: Block = (xp.add if up else xp.subtract)(bits, bits.dtype.type(h)).view(x.dtype)
    return moved


def _unsigned(x: Block) -> Block:
    return x.view(f"u{x.itemsize}")


def _single_or_double(x: Block, dtype: DType) -> Block:
    return cast(x, np.promote_types(dtype, np.float32))


def _marks(residue: Block, h: Any, deep: NDArray[np.bool_]) -> Block:
    """Mark where the residue is at least `h`, in the entries whose range is `deep` enough."""
    marks = apply_ufunc(np.greater_equal, residue, h)
    if not deep.all():
        marks &= to_device(deep, on_gpu(marks))
    return marks.view(np.uint8)


def _no_marks(like: Block) -> Block:
    zeros: Block = array_module(like).zeros(like.shape, np.uint8)
    return zeros
