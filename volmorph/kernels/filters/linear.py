"""Linear filters whose weights `separable.py` does not take: of several axes, uneven, or off their centre."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, array_module, empty_like, strides_of
from volmorph.kernels.core.border import Border, Mode, float_limits, limits
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import add, apply_ufunc, cast, kernel_dtype
from volmorph.kernels.filters import separable
from volmorph.kernels.filters.backend import kernels_for
from volmorph.kernels.filters.padding import cropped, flat_offsets, flat_span, pad, padding_voxels
from volmorph.kernels.filters.separable import Taps
from volmorph.windows import Reach, Shape

_FLOAT64 = np.dtype(np.float64)
_LEAST_ROW = 32
"""Shorter rows would not fill a vector, so their results are computed flat and then cropped."""
_CELL_BYTES = 40
"""The bytes of a weight and its offset, and of their copies that are reordered or uploaded."""


@dataclass(frozen=True)
class Weighted:
    """The sum over a footprint's cells of their voxels times their weights, over a divisor."""

    footprint: Footprint
    weights: bytes
    """A float64 for each set cell, in C order, which is the order of the sum."""
    border: Border
    divisor: int = 1
    last_first: bool = False
    """Whether the sum starts with the last cell, as SciPy's does along one axis."""

    def apply(self, block: Block, dtype: DType) -> Block:
        if not block.ndim:
            along_one = replace(self, footprint=self.footprint.rearranged((None,)))
            return along_one.apply(block.reshape(1), dtype).reshape(())
        padded = _padded(block, self.footprint.reach, self.border)
        strides = strides_of(padded.shape)
        offsets, weights = flat_offsets(self.footprint, strides), np.frombuffer(self.weights)
        if self.last_first:
            offsets, weights = np.roll(offsets, 1), np.roll(weights, 1)
        is_direct = block.ndim <= 3 and block.shape[-1] >= _LEAST_ROW
        out = empty_like(block if is_direct else padded, dtype)
        if is_direct:
            rows, steps = out.reshape((1, 1, *out.shape)[-3:]), (0, 0, *strides.tolist())[-3:-1]
        else:
            rows, steps = out.reshape(1, 1, -1)[..., : flat_span(block.shape, padded.shape)], (0, 0)
        kernels_for(block).weighted_sums(
            padded.reshape(-1), offsets, weights, self.divisor, rows, steps, float_limits(dtype)
        )
        return out if is_direct else cropped(out, block.shape)


@dataclass(frozen=True)
class OffCentre:
    """Taps whose centre is that of a footprint, instead of the voxel itself."""

    footprint: Footprint
    taps: Taps

    @property
    def border(self) -> Border:
        return self.taps.border

    def apply(self, block: Block, dtype: DType) -> Block:
        axis, radius = self.taps.axis, len(self.taps.weights) - 1
        out = separable.correlate(_padded(block, self.footprint.reach, self.border), [self.taps], dtype)
        return _along(out, axis, radius, block.shape[axis]).copy()


@dataclass(frozen=True)
class LongMean:
    """The mean over a box along one axis, in at most two sums for each bit of its length.

    Sums of 2, 4, 8 ... voxels are each made of two of the size before. Their order depends on the box alone,
    where the rounding of a running sum would depend on where the block starts.
    """

    footprint: Footprint
    border: Border

    def apply(self, block: Block, dtype: DType) -> Block:
        axis = self.footprint.active.index(True)
        size, length = self.footprint.shape[axis], block.shape[axis]
        sums = cast(_padded(block, self.footprint.reach, self.border), _FLOAT64)
        total = array_module(block).zeros(block.shape, _FLOAT64)
        for span in (1 << bit for bit in range(size.bit_length())):
            if size & span:
                total = add(total, _along(sums, axis, size % span, length))
            if 2 * span <= size:
                count = sums.shape[axis] - span
                sums = add(_along(sums, axis, 0, count), _along(sums, axis, span, count))
        del sums
        return cast(apply_ufunc(np.divide, total, float(size)), dtype)


Step = Taps | Weighted | OffCentre | LongMean


def in_turn(block: Block, steps: Sequence[Step], dtype: DType) -> Block:
    """Apply the steps in turn. As in SciPy, each result is rounded to `dtype`, or cut toward zero."""
    centred = [step for step in steps if isinstance(step, Taps)]
    if len(centred) == len(steps) or not block.size:
        return separable.correlate(block, centred, dtype)
    block, working = cast(block, kernel_dtype(block.dtype)), kernel_dtype(dtype)
    for step in steps:
        if isinstance(step, Taps):
            block = separable.correlate(block, [step], working)
        else:
            block = step.apply(block, working)
    return cast(block, dtype)


def reach_of(step: Step, ndim: int) -> Reach:
    """How far a step reads. A reflected position lies on the other side of the voxel."""
    if isinstance(step, Taps):
        radii = tuple((len(step.weights) - 1) * (axis == step.axis) for axis in range(ndim))
        return Reach(radii, radii)
    folds = step.border.mode in (Mode.REFLECT, Mode.MIRROR)
    return step.footprint.reach.symmetric() if folds else step.footprint.reach


def voxel_bytes(steps: Sequence[Step], source: DType, dtype: DType) -> int:
    """The bytes that `in_turn` needs for each voxel of the padded block."""
    widest = max(kernel_dtype(source).itemsize, kernel_dtype(dtype).itemsize)
    needed = source.itemsize + dtype.itemsize + 12 * (np.float16 in (source, dtype))
    if any(isinstance(step, LongMean) for step in steps):
        return needed + 36
    if padding := [step for step in steps if not isinstance(step, Taps)]:
        fits = all(_fits(step.border, source) and _fits(step.border, dtype) for step in padding)
        return needed + widest + (widest if fits else 16)
    return needed


def ring_bytes(weights: int, _: Shape) -> int:
    """The bytes of the separable kernel's ring buffer: for each weight, 128 doubles and a few indices."""
    return weights * 1200


def table_bytes(steps: Sequence[Step], each: int, shape: Shape) -> int:
    """The bytes for the weights of the steps, and for the padding of a block at `each` a voxel."""

    def of(step: Step) -> int:
        if isinstance(step, Taps):
            # With few weights the kernel keeps wider strips.
            return max(ring_bytes(2 * len(step.weights) - 1, shape), 2**15)
        tables = (
            of(step.taps) if isinstance(step, OffCentre) else _CELL_BYTES * math.prod(step.footprint.shape)
        )
        return tables + each * padding_voxels(shape, step.footprint.reach)

    return max(map(of, steps), default=0)


def _padded(block: Block, reach: Reach, border: Border) -> Block:
    """Pad a block. SciPy keeps `cval` in double precision, so a dtype that cannot hold it is widened."""
    return pad(block if _fits(border, block.dtype) else cast(block, _FLOAT64), reach, border)


def _fits(border: Border, dtype: DType) -> bool:
    (low, high), value = limits(dtype), border.value
    if border.mode != Mode.CONSTANT:
        return True
    with np.errstate(over="ignore"):
        return low <= value <= high and dtype.type(value).item() == value


def _along(block: Block, axis: int, start: int, count: int) -> Block:
    return block[(slice(None),) * axis + (slice(start, start + count),)]
