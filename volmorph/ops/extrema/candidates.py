"""The two passes of `find_peaks`: the range of each entry, and then a sorted table of the candidates.

A *candidate* is a voxel above the threshold that no other in the box around it exceeds.
"""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.summaries import Reduction
from volmorph.graph.passes.tables.keyed import KeyedReduction, ReduceByKey, Spilled
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import BOOL, Block, DType, Indices, array_module, contiguous, on_gpu
from volmorph.kernels.core.border import limits
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.pointwise import apply_ufunc
from volmorph.kernels.core.sort_keys import signed, swap_keys
from volmorph.kernels.extrema.peaks import Runs, in_order, runs_of, unbeaten
from volmorph.ops.core.dispatch import run, summarise
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.thresholds.classes import least_above
from volmorph.windows import Reach, Shape, Window

_BYTES_AT_A_TIME = 2**26


class Ranges(NamedTuple):
    """The least and the greatest value in some entries of a batch."""

    entries: Indices
    lows: NDArray[Any]
    highs: NDArray[Any]


class Thresholds(NamedTuple):
    """For each entry, the least value of a peak, and whether it can have one. A constant entry cannot."""

    least: NDArray[Any]
    has_peaks: NDArray[np.bool_]


@dataclass(frozen=True)
class Search:
    """Where peaks are looked for. Tuples have a value for each axis."""

    batch: Batch
    radii: Shape
    """How far the box around a voxel reaches."""
    margins: Shape
    """The width of the border that holds no peaks."""
    dtype: DType
    ids: DType | None
    """The dtype of the labels, if there are any."""

    def candidates(
        self, image: Any, labels: Any, mask: Any, absolute: Any, relative: Any
    ) -> Passes[Iterable[Runs] | Spilled[Runs]]:
        """Find the candidates, sorted. The arrays have been checked, and are not empty."""
        ranges = yield from _ranges(image, self.batch, self.dtype)
        thresholds = _thresholds(ranges, absolute, relative)
        if not thresholds.has_peaks.any():
            return []
        least = thresholds.least[thresholds.has_peaks].min()
        regions = [x for x in (labels, mask) if x is not None]
        is_located = bool(regions) and any(self.margins)
        stencil = Stencil(
            "comparing neighbours",
            functools.partial(self._marks_inside_margins if is_located else self._marks, least),
            BOOL,
            Reach(self.radii, self.radii),
            extra_bytes=4 * max(self.dtype.itemsize, 2) + 4 + (self.ids.itemsize if self.ids else 0),
            located=is_located,
        )
        inputs = [image, run(stencil, [image, *regions]), *([] if labels is None else [labels])]
        reduction = KeyedReduction(
            "listing peaks",
            functools.partial(self._table, thresholds),
            in_order,
            located=True,
            extra_bytes=16 + self.dtype.itemsize + (self.ids.itemsize if self.ids else 0),
            keys=Runs.order,
            in_parts=functools.partial(self._tables, thresholds),
            of_constant=self._nothing,
            takes_constant=functools.partial(operator.gt, least),
        )
        found = yield from summarise(reduction, inputs, ReduceByKey.of)
        return found if isinstance(found, Spilled) else [found]

    def _marks(self, least: np.generic, image: Block, *regions: Block) -> Block:
        image = is_nonzero(image) if image.dtype == bool else image
        eligible, inside = apply_ufunc(np.greater_equal, image, least), None
        for region in map(is_nonzero, regions):
            inside = region if inside is None else inside & region
            eligible &= region
        return unbeaten(self.radii, image, eligible, inside, None if self.ids is None else regions[0])

    def _marks_inside_margins(self, least: np.generic, window: Window, _: Window, *blocks: Block) -> Block:
        """Mark as `_marks` does, but as in scikit-image the margins are taken out of the labels first."""
        spans = zip(window, self.margins, self.batch.shape, strict=True)
        inner = tuple(slice(max(m - s.start, 0), max(n - m - s.start, 0)) for s, m, n in spans)
        interior = array_module(blocks[0]).zeros(blocks[0].shape, bool)
        interior[inner] = True
        return self._marks(least, *blocks, interior)

    def _table(self, thresholds: Thresholds, *blocks: Block, origin: Shape | None = None) -> Runs:
        corner = origin or (0,) * blocks[0].ndim
        return in_order(list(self._tables(thresholds, *blocks, origin=corner, most_bytes=_BYTES_AT_A_TIME)))

    def _tables(
        self, thresholds: Thresholds, *blocks: Block, origin: Shape, most_bytes: int
    ) -> Iterator[Runs]:
        (image, marks), ids = blocks[:2], None if self.ids is None else blocks[2]
        yield self._nothing()
        image = is_nonzero(image) if image.dtype == bool else image
        for runs in runs_of(self.batch, image, marks, ids, origin, most_bytes):
            is_high = thresholds.has_peaks[runs.entries] & (runs.values >= thresholds.least[runs.entries])
            yield self._off_margins(runs.rows(is_high))

    def _off_margins(self, runs: Runs) -> Runs:
        """Cut away the parts of the runs that lie in the margins."""
        if not any(self.margins):
            return runs
        shape, margins = self.batch.shape, self.margins
        *outer, x = np.unravel_index(runs.starts, shape)
        start = np.maximum(x, margins[-1])
        lengths = np.minimum(x + runs.lengths, shape[-1] - margins[-1]) - start
        for index, margin, n in zip(outer, margins, shape, strict=False):
            lengths *= (margin <= index) & (index < n - margin)
        return runs._replace(starts=runs.starts + start - x, lengths=lengths).rows(lengths > 0)

    def _nothing(self, *_: object) -> Runs:
        return Runs.none(self.dtype, self.ids)


def _ranges(image: Any, batch: Batch, dtype: DType) -> Passes[Ranges]:
    count = math.prod(batch.shape[axis] for axis in batch.axes)
    reduction = Reduction(
        "finding the range",
        functools.partial(_ranges_of, batch),
        _combined,
        located=bool(batch.axes),
        extra_bytes=3 * dtype.itemsize,
        assumed=Ranges(np.arange(count), *(np.full(count, end, dtype) for end in limits(dtype))),
    )
    ranges = yield from summarise(reduction, [image])
    if np.isnan(ranges.lows).any() or np.isnan(ranges.highs).any():
        raise ValueError(
            "image holds NaN, which is neither higher nor lower than its neighbours; replace it by a number "
            "or an infinity"
        )
    return ranges


def _ranges_of(batch: Batch, image: Block, origin: Shape | None = None) -> Ranges:
    dtype, corner = image.dtype.newbyteorder("="), origin or (0,) * image.ndim
    window = tuple(slice(start, start + n) for start, n in zip(corner, image.shape, strict=True))
    if not image.size:
        return Ranges(np.empty(0, np.int64), np.empty(0, dtype), np.empty(0, dtype))
    along = tuple(axis for axis in range(image.ndim) if axis not in batch.axes) if batch.axes else None
    values = is_nonzero(image) if dtype == BOOL else image
    # CuPy would flush subnormal values to zero.
    by_keys = on_gpu(image) and dtype.kind == "f"
    if on_gpu(image):
        values = swap_keys(signed(contiguous(values)), dtype) if by_keys else contiguous(values)
    ends = np.array(to_host(array_module(image).stack([values.min(along), values.max(along)]))).reshape(2, -1)
    lows, highs = swap_keys(ends, dtype).view(dtype) if by_keys else ends.astype(dtype)
    return Ranges(batch.within(window).reshape(-1), lows, highs)


def _combined(parts: Sequence[Ranges]) -> Ranges:
    entries, lows, highs = map(np.concatenate, zip(*parts, strict=True))
    order = entries.argsort()
    heads = np.flatnonzero(np.diff(entries[order], prepend=-1))
    with np.errstate(invalid="ignore"):
        ends = np.minimum.reduceat(lows[order], heads), np.maximum.reduceat(highs[order], heads)
    return Ranges(entries[order][heads], *ends)


def _thresholds(ranges: Ranges, absolute: Any, relative: Any) -> Thresholds:
    dtype, has_peaks = ranges.lows.dtype, ranges.lows != ranges.highs
    least = ranges.highs.copy()
    for entry in np.flatnonzero(has_peaks):
        low, high = ranges.lows[entry], ranges.highs[entry]
        with np.errstate(over="ignore"):
            given = [low if absolute is None else absolute]
            given += [] if relative is None else [relative * high if relative else 0]
        bounds = [least_above(threshold, dtype) for threshold in given]
        bound = max(math.inf if each is None else each for each in bounds)
        if None in bounds or bound > high.item():
            has_peaks[entry] = False
            continue
        with np.errstate(over="ignore"):
            least[entry] = max(bound, low.item())
        if least[entry].item() < bound:  # it was rounded down
            least[entry] = np.nextafter(least[entry], dtype.type(np.inf))
    return Thresholds(least, has_peaks)
