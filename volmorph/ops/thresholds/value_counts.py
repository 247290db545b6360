"""What the valid voxels of a volume hold, found in as few passes as its dtype allows."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.summaries import Reduction
from volmorph.graph.passes.work import Passes
from volmorph.graph.planning.budget import require_room
from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import gpu
from volmorph.kernels.core.sort_keys import signed, swap_keys
from volmorph.kernels.histogram import class_sums, counting
from volmorph.kernels.histogram.bins import Bins, class_starts
from volmorph.ops.core.arguments import check_input, is_lazy, with_mask
from volmorph.ops.core.dispatch import summarise

Counts = NDArray[np.int64]

_FEW_BINS = 2**16
_COPIES_ON_CLIENT, _COPIES_IN_A_PASS = 8, 32
"""How many arrays of a number for each bin are alive at once. In a pass, counts wait to be summed."""


class ValueCounts:
    """Answers questions about the valid voxels, which are finite and inside the mask.

    8- and 16-bit data is counted value by value, once, and every question is answered from that. Wider
    data takes one pass for each question.
    """

    def __init__(self, x: Any, mask: Any, names: tuple[str, str] = ("x", "mask")) -> None:
        x, self.dtype = check_input(x, names[0])
        self._inputs, self._names = with_mask(x, mask, names[1]), names
        self._by_value = self.dtype.itemsize <= 2
        self._extremes: NDArray[Any] | None = None
        self._values: tuple[NDArray[Any], Counts] | None = None
        self.ready: dict[int, tuple[Counts, NDArray[Any]]] = {}
        """The counts and edges that came with the extremes, by their number of bins."""
        if x.size == 0:
            raise ValueError(f"{names[0]} of shape {x.shape} has no voxels")

    def require_room_for(self, bins: int) -> None:
        """Refuse a histogram of a lazy volume if its bins alone would break the memory budget."""
        if bins > _FEW_BINS and any(map(is_lazy, self._inputs)):
            copies = _COPIES_ON_CLIENT if self._by_value else _COPIES_IN_A_PASS
            require_room(8 * copies * bins, f"a histogram of {bins:,} bins", "use fewer bins")

    def extremes(self, bins: int = 0) -> Passes[NDArray[Any]]:
        """The least and the greatest value.

        An array on a GPU is also counted in so many equal `bins`, which spares it the wait for their edges.
        """
        self.require_room_for(bins)
        if self._by_value:
            return (yield from self.values())[0][[0, -1]]
        whole_on_gpu = on_gpu(self._inputs[0]) and not any(map(is_lazy, self._inputs))
        if self._extremes is None and whole_on_gpu and 0 < bins <= counting.MOST_CUT_ON_GPU:
            with gpu().device_of(self._inputs[0]):
                self._extremes, histogram = counting.equal_bins(bins, *self._inputs)
            if histogram is not None:
                self.ready[bins] = histogram
        if self._extremes is None:
            # With some range, a plan goes on to the pass that counts.
            assumed = np.array([0, 2**30], self.dtype)
            reduction = Reduction("finding the range", counting.extremes, _outermost, assumed=assumed)
            self._extremes = yield from summarise(reduction, self._inputs)
        if not len(self._extremes):
            raise self._nothing_valid()
        return self._extremes

    def values(self) -> Passes[tuple[NDArray[Any], Counts]]:
        """For 8- and 16-bit data, the values that occur, in order, and how often."""
        if self._values is not None:
            return self._values
        counts = yield from summarise(
            Reduction("counting", counting.value_counts, counting.total), self._inputs
        )
        occupied = np.flatnonzero(counts > 0)
        values, counts = counting.values_of(occupied, self.dtype), counts[occupied]
        if self.dtype.kind in "if":
            order = np.argsort(values, kind="stable")
            order = order[np.isfinite(values[order])]
            values, counts = values[order], counts[order]
        if not len(values):
            raise self._nothing_valid()
        self._values = values, counts
        return self._values

    def counts(self, edges: NDArray[Any]) -> Passes[Counts]:
        """The histogram. Each bin holds its left edge, and the last one its right edge too."""
        if self._by_value:
            values, counts = yield from self.values()
            exact = values.astype(np.float64)
            ends = np.r_[exact.searchsorted(edges[:-1], "left"), exact.searchsorted(edges[-1:], "right")]
            return np.asarray(np.diff(np.r_[0, counts.cumsum()][ends]))
        count = functools.partial(counting.bin_counts, Bins.of(edges, self.dtype))
        counts = yield from summarise(Reduction("counting", count, counting.total), self._inputs)
        if beyond := len(edges) - 1 - len(counts):  # bins that start beyond the dtype
            counts = np.pad(counts, (0, beyond))
        if not counts.any():
            yield from self.extremes()  # tells voxels that all lie outside the edges from there being none
        return counts

    def class_means(self, thresholds: Sequence[int | float]) -> Passes[tuple[Counts, NDArray[np.float64]]]:
        """How many voxels each class has, and their mean, which is NaN if there are none."""
        if self._by_value:
            values, counts = yield from self.values()
            classes = class_starts(thresholds, self.dtype).searchsorted(values, "right")
            totals = np.zeros(len(thresholds) + 1, np.int64)
            np.add.at(totals, classes, counts)
            sums = np.bincount(classes, counts * values.astype(np.float64), len(totals))
            return totals, np.divide(sums, totals, out=np.full(len(sums), np.nan), where=totals > 0)
        add = functools.partial(counting.class_sums, tuple(thresholds))
        found = yield from summarise(Reduction("summing", add, class_sums.combine), self._inputs)
        if not found.counts.any():
            raise self._nothing_valid()
        return found.counts, found.means(self.dtype)

    def _nothing_valid(self) -> ValueError:
        x, mask = self._names
        if len(self._inputs) == 1:
            return ValueError(f"{x} has no finite value: every voxel is NaN or infinite")
        also = f", or {x} is NaN or infinite everywhere inside it" if self.dtype.kind == "f" else ""
        return ValueError(f"{mask} is empty{also}")


def _outermost(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    values = np.concatenate(parts)
    # Keys tell -0.0 from 0.0, so the order of the parts cannot show.
    values = values[swap_keys(signed(values), values.dtype).argsort()]
    return values[[0, -1]] if len(values) else values
