"""Finds the range, histograms and class means of a volume, in as few passes as its dtype allows."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from volmorph import config
from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.summaries import Reduction
from volmorph.graph.passes.work import Passes
from volmorph.graph.planning.budget import BASE, require_room
from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import gpu
from volmorph.kernels.core.sort_keys import signed, swap_keys
from volmorph.kernels.histogram import class_sums, counting
from volmorph.kernels.histogram.bins import Bins, class_starts
from volmorph.kernels.histogram.key_bins import KeyBins
from volmorph.ops.core.arguments import check_input, is_lazy, with_mask
from volmorph.ops.core.dispatch import summarise

T = TypeVar("T")
Counts = NDArray[np.int64]

_FEW_BINS = 2**16
_COPIES_ON_CLIENT, _COPIES_IN_A_PASS = 8, 32
"""How many arrays of a number for each bin are alive at once. In a pass, counts wait to be summed."""


class NothingValid(ValueError):
    """Raised when no voxel is both finite and inside the mask."""


def affordable_bins() -> int:
    """Return the most bins that a pass can count in, so that their copies fit the memory of a task."""
    budget, block = config.get("memory"), config.get("block_memory")
    return max(int(block if budget is None else min(block, (budget - BASE) // 2)), 0) // (
        8 * _COPIES_IN_A_PASS
    )


class ValueCounts:
    """Answers questions about the valid voxels, which are finite and inside the mask.

    8- and 16-bit data is counted value by value, once, and every question is answered from that. Wider
    data takes one pass for each question.
    """

    entries_in_pass = 1
    """How many entries of a batch are counted in the same passes."""

    def __init__(self, x: Any, mask: Any, names: tuple[str, str] = ("x", "mask")) -> None:
        x, self.dtype = check_input(x, names[0])
        self.inputs, self._names = with_mask(x, mask, names[1]), names
        self.is_narrow = self.dtype.itemsize <= 2
        """Whether the dtype has so few values that each gets its own count."""
        self._extremes: NDArray[Any] | None = None
        self._values: tuple[NDArray[Any], Counts] | None = None
        self.histograms: dict[int, tuple[Counts, NDArray[Any]]] = {}
        """The counts and edges that came with the extremes, by their number of bins."""
        if x.size == 0:
            raise ValueError(f"{names[0]} of shape {x.shape} has no voxels")

    @property
    def is_whole_on_gpu(self) -> bool:
        return on_gpu(self.inputs[0]) and not any(map(is_lazy, self.inputs))

    def ask(self, reduction: Reduction[T]) -> Passes[T]:
        """Reduce the voxels. Every question is asked through this method, so a subclass can gather them."""
        return summarise(reduction, self.inputs)

    def require_memory_for(self, bins: int) -> None:
        """Refuse a histogram of a lazy volume if its bins alone would break the memory budget."""
        if bins > _FEW_BINS and any(map(is_lazy, self.inputs)):
            copies = _COPIES_ON_CLIENT if self.is_narrow else _COPIES_IN_A_PASS
            require_room(
                8 * copies * bins * (1 if self.is_narrow else self.entries_in_pass),
                f"a histogram of {bins:,} bins",
                "use fewer bins",
            )

    def extremes(self, bins: int = 0) -> Passes[NDArray[Any]]:
        """Return the least and the greatest value.

        An array on a GPU is also counted in so many equal `bins`, which spares it the wait for their edges.
        """
        self.require_memory_for(bins)
        if self.is_narrow:
            return (yield from self.values())[0][[0, -1]]
        if self._extremes is None and self.is_whole_on_gpu and 0 < bins <= counting.MOST_CUT_ON_GPU:
            with gpu().device_of(self.inputs[0]):
                self._extremes, histogram = counting.equal_bins(bins, *self.inputs)
            if histogram is not None:
                self.histograms[bins] = histogram
        if self._extremes is None:
            # A plan assumes some range, so that it can go on to list the pass that counts.
            assumed = np.array([0, 2**30], self.dtype)
            reduction = Reduction("finding the range", counting.extremes, _outermost, assumed=assumed)
            self._extremes = yield from self.ask(reduction)
        if not len(self._extremes):
            raise self.nothing_valid()
        return self._extremes

    def values(self, with_infinities: bool = False) -> Passes[tuple[NDArray[Any], Counts]]:
        """For 8- and 16-bit data, return the values that occur, in order, and how often each does."""
        if self._values is not None:
            return self._values
        counts = yield from self.ask(Reduction("counting", counting.value_counts, counting.total))
        occupied = np.flatnonzero(counts > 0)
        values, counts = counting.values_of(occupied, self.dtype), counts[occupied]
        if self.dtype.kind in "if":
            order = np.argsort(values, kind="stable")
            order = order[~np.isnan(values[order]) if with_infinities else np.isfinite(values[order])]
            values, counts = values[order], counts[order]
        if not len(values):
            raise self.nothing_valid()
        self._values = values, counts
        return self._values

    def counts(self, edges: NDArray[Any]) -> Passes[Counts]:
        """Return the histogram. Each bin holds its left edge, and the last one its right edge too."""
        if self.is_narrow:
            values, counts = yield from self.values()
            exact = values.astype(np.float64)
            ends = np.r_[exact.searchsorted(edges[:-1], "left"), exact.searchsorted(edges[-1:], "right")]
            return np.asarray(np.diff(np.r_[0, counts.cumsum()][ends]))
        count = functools.partial(counting.bin_counts, Bins.of(edges, self.dtype))
        counts = yield from self.ask(Reduction("counting", count, counting.total))
        if beyond := len(edges) - 1 - len(counts):  # bins that start beyond the dtype
            counts = np.pad(counts, (0, beyond))
        if not counts.any():
            yield from self.extremes()  # tells voxels that all lie outside the edges from there being none
        return counts

    def key_counts(self, bins: KeyBins, least: Any = None, assumed: Any = NotKnown) -> Passes[Counts]:
        """For wider data, return the counts of `counting.key_counts`, of which some must be above zero."""
        count = functools.partial(counting.key_counts, bins, least=least)
        # A mask is copied to bool, and again where it is broadcast.
        copies = (0 if least is None else 2 * least.itemsize) + 2 * len(self.inputs[1:])
        reduction = Reduction("counting", count, counting.total, extra_bytes=copies, assumed=assumed)
        counts = yield from self.ask(reduction)
        if not counts.any():
            raise self.nothing_valid()
        return counts

    def class_means(self, thresholds: Sequence[int | float]) -> Passes[tuple[Counts, NDArray[np.float64]]]:
        """Return the number of voxels in each class, and their mean, which is NaN if there are none."""
        if self.is_narrow:
            values, counts = yield from self.values()
            classes = class_starts(thresholds, self.dtype).searchsorted(values, "right")
            totals = np.zeros(len(thresholds) + 1, np.int64)
            np.add.at(totals, classes, counts)
            sums = np.bincount(classes, counts * values.astype(np.float64), len(totals))
            return totals, np.divide(sums, totals, out=np.full(len(sums), np.nan), where=totals > 0)
        add = functools.partial(counting.class_sums, tuple(thresholds))
        found = yield from self.ask(Reduction("summing", add, class_sums.combine))
        if not found.counts.any():
            raise self.nothing_valid()
        return found.counts, found.means(self.dtype)

    def nothing_valid(self) -> NothingValid:
        x, mask = self._names
        if len(self.inputs) == 1:
            return NothingValid(f"{x} has no finite value: every voxel is NaN or infinite")
        also = f", or {x} is NaN or infinite everywhere inside it" if self.dtype.kind == "f" else ""
        return NothingValid(f"{mask} is empty{also}")


def _outermost(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    values = np.concatenate(parts)
    # Keys tell -0.0 from 0.0, so the order of the parts cannot show.
    values = values[swap_keys(signed(values), values.dtype).argsort()]
    return values[[0, -1]] if len(values) else values
