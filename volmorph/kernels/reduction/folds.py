"""Reduces a block along some axes, at once or in parts that are merged later, with the same bits either way.

Extrema need no care for that. Sums are kept in integers (`tallies.py`), and become a float only at the end.
A standard deviation takes the mean first and then the squared distances from it, as NumPy's does, so a large
mean costs it no precision. Each voxel is read once, or for floats a second time from the cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, DType, array_module, contiguous, on_gpu
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.core.digit_sums import DIGIT, MOST_TERMS
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.core.threads import over_range, threads_for
from volmorph.kernels.reduction import tallies
from volmorph.kernels.reduction.backend import kernels_for
from volmorph.windows import Shape, ceil_div

EXTREMES = {"min": False, "max": True, "all": False, "any": True}
"""For each method that takes an extremum, whether that is the maximum."""
METHODS = ("sum", "mean", "std", "min", "max", "any", "all")

_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)
_FEW_LINES = 16
"""Fewer lines side by side do not fill a vector or a warp, and fewer in all do not keep threads busy."""


@dataclass(frozen=True)
class Fold:
    """One reduction. Its results and *partials* are flat, but for a first axis with a partial's words."""

    method: str
    source: DType
    dtype: DType
    """The dtype of the result."""
    count: int
    """How many voxels of the whole volume make one of the result."""
    ddof: float = 0

    @property
    def mean(self) -> "Fold":
        """The reduction that gives a standard deviation its centres."""
        return replace(self, method="mean", dtype=_FLOAT64, ddof=0)

    @property
    def partial_dtype(self) -> DType:
        return self.dtype if self.method in EXTREMES else _INT64

    def words(self, is_merged: bool) -> int:
        return 1 if self.method in EXTREMES else tallies.word_count(self._terms, is_merged)

    @property
    def copied_bytes(self) -> int:
        """The bytes that `whole` and `partial` may need for each voxel of their block."""
        is_converted = self.source.kind == "b" or self.source == np.float16 or self.method in ("any", "all")
        return self.source.itemsize + is_converted * kernel_dtype(self.source).itemsize

    def whole(self, block: Block, axes: Shape) -> Block:
        """Return the result from a block that spans these axes."""
        lines = self._lines(block, axes)
        if self.method in EXTREMES:
            return self._extremes(lines)
        return self._whole(lines, self.mean._whole(lines, None) if self.method == "std" else None)

    def partial(self, block: Block, axes: Shape, centres: Block | None = None) -> Block:
        """Return the partial of a block of up to `MOST_TERMS` along these axes. "std" needs `centres`."""
        lines = self._lines(block, axes)
        if self.method in EXTREMES:
            return self._extremes(lines)[None]
        centres = None if centres is None else contiguous(centres).reshape(-1)
        return kernels_for(lines).tally(lines, centres, 0, lines.shape[0] * lines.shape[2])

    def merged(self, partials: Block) -> Block:
        """Join partials on the host, along the middle of three axes."""
        if self.method in EXTREMES:
            return self._extremes(self._lines(partials, (1,)))[None]
        return tallies.merged(partials, self._terms)

    def merged_list(self, partials: Sequence[Block]) -> Block:
        """Join partials on the host, of which some may be merged already."""
        stacked = np.zeros((self.words(True), len(partials), partials[0].shape[1]), self.partial_dtype)
        for number, partial in enumerate(partials):
            stacked[: len(partial), number] = partial
        return self.merged(stacked)

    def finished(self, merged: Block) -> Block:
        """Return the result from a partial that `merged` gave, and that holds all of its voxels."""
        if self.method in EXTREMES:
            return merged.reshape(-1)
        return self._finished(tallies.with_carries(merged, self._terms))

    @property
    def _terms(self) -> DType:
        return _FLOAT64 if self.method == "std" else self.source

    def _lines(self, block: Block, axes: Shape) -> Block:
        """Return the block in a dtype that kernels take, with three axes. The middle one is reduced."""
        kept = [axis for axis in range(block.ndim) if axis not in axes]
        length = math.prod(block.shape[axis] for axis in axes)
        before = [axis for axis in kept if axis < max(axes, default=0)]
        after = kept[len(before) :]
        if math.prod(block.shape[axis] for axis in after) < min(_FEW_LINES, length):
            before, after = kept, []
        block = contiguous(block.transpose([*before, *sorted(axes), *after]))
        block = block.reshape(math.prod(block.shape[: len(before)]), length, -1)
        if block.dtype == BOOL or self.method in ("any", "all"):
            # The bytes of a bool array need not be 0 and 1, which only a sum would show.
            is_summed = self.method not in EXTREMES
            return cast(block.view(np.uint8) if is_summed else block, BOOL).view(np.uint8)
        return cast(block, kernel_dtype(block.dtype))

    def _extremes(self, lines: Block) -> Block:
        return cast(kernels_for(lines).extremes(lines, EXTREMES[self.method]), self.dtype)

    def _whole(self, lines: Block, centres: Block | None) -> Block:
        kernels, count = kernels_for(lines), lines.shape[0] * lines.shape[2]
        if lines.shape[1] > MOST_TERMS or (count < _FEW_LINES and threads_for(lines.nbytes) > 1):
            return to_device(self.finished(self._in_parts(lines, centres)), on_gpu(lines))
        if count <= kernels.BATCH and threads_for(lines.nbytes) == 1:
            return self._finished(kernels.tally(lines, centres, 0, count))
        out: Block = array_module(lines).empty(count, self.dtype)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, kernels.BATCH):
                size = min(kernels.BATCH, stop - first)
                out[first : first + size] = self._finished(kernels.tally(lines, centres, first, size))

        over_range(work, count, 0 if on_gpu(lines) else lines.nbytes)
        return out

    def _in_parts(self, lines: Block, centres: Block | None) -> Block:
        """Sum a few long lines in parts, so that threads can share them and no digit overflows."""
        kernels, (outer, length, inner) = kernels_for(lines), lines.shape
        step = min(MOST_TERMS, ceil_div(length, threads_for(lines.nbytes)))

        def of_part(start: int) -> Block:
            parts = []
            for k in range(outer):
                own = None if centres is None else centres[k * inner : (k + 1) * inner]
                parts.append(
                    np.array(to_host(kernels.tally(lines[k, start : start + step][None], own, 0, inner)))
                )
            return np.concatenate(parts, axis=1)

        starts = range(0, length, step)
        found = over_range(
            lambda first, stop: list(map(of_part, starts[first:stop])),
            len(starts),
            0 if on_gpu(lines) else lines.nbytes,
        )
        return self.merged_list([partial for group in found for partial in group])

    def _finished(self, tally: Block) -> Block:
        if self.dtype.kind != "f":  # As in NumPy, a sum of integers wraps around.
            return cast(tally[0] if len(tally) == 1 else (tally[-2] << DIGIT) + tally[-1], self.dtype)
        out: Block = array_module(tally).empty(tally.shape[1], _FLOAT64)
        divisor = 1 if self.method == "sum" else max(self.count - self.ddof, 0)
        kernels_for(tally).quotients(
            tally, self._terms.kind == "f", float(divisor), self.method == "std", out
        )
        return cast(out, self.dtype)
