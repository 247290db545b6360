"""Exact percentiles, by radix selection: each pass counts the next digit of the wanted values' sort keys."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.histogram.key_bins import KeyBins, keys_of, values_at
from volmorph.ops.core import gives, roles
from volmorph.ops.core.arguments import small_array
from volmorph.ops.core.declaration import operator
from volmorph.ops.thresholds.entries import PooledAxes, for_each_entry
from volmorph.ops.thresholds.parameters import Image, Inside
from volmorph.ops.thresholds.value_counts import Counts, ValueCounts, affordable_bins

MOST_PERCENTILES = 1024
_DIGIT = 16
"""The most bits of a key that one pass settles."""
_MOST_BINS = 2**18
"""The most bins that a pass counts in. If many percentiles would need more, the digits get shorter."""


@dataclass(frozen=True)
class _OneOrSeveral(roles.Switch):
    def is_on(self, value: Any) -> bool:
        return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


@operator(
    gives.NUMBER,
    {"q": 99.5, "mask": ...},
    {"x": lambda x: x / np.float32(7) - 4000, "q": [1, 99]},
    {"x": lambda x: x / 7, "q": 50},
    {"x": lambda x: (x >> 8).astype(np.uint8), "q": 50, "axes": (1, 2)},
)
def percentile(
    x: Image,
    q: Annotated[ArrayLike, _OneOrSeveral(gives.NUMBERS)],
    mask: Inside = None,
    *,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find percentiles of the voxels inside a mask, exactly as NumPy would.

    They are computed at the call. Nothing is sorted or gathered, so the memory does not grow with the volume.
    Data of 8 or 16 bits takes one pass, of 32 bits two, and of 64 bits four. More than four percentiles may
    take a few more.

    {parameters}
    x : array
        NumPy, CuPy, dask, zarr or `Volume`. NaN is left out, as in `numpy.nanpercentile`; infinities count.
    q : number or sequence of numbers
        The percentiles to find, from 0 to 100. There may be up to 1,024.

    Returns
    -------
    NumPy scalar or array
        The axes of `q` come first. A percentile between two voxels is interpolated linearly. It is
        float64, except that for floats a single Python number gives their own dtype, as in NumPy.

    See Also
    --------
    histogram : The whole distribution of the values.
    percentile_filter : A percentile of the neighbourhood of each voxel.
    binarize : Takes a percentile as its threshold.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 3, 4, 100]))
    >>> print(volmorph.percentile(scan, 50))
    3.0
    >>> print(volmorph.percentile(scan, [0, 50, 100], mask=scan < 100))
    [1.  2.5 4. ]
    """
    shares, valid = _check_percentiles(q) / 100, ValueCounts(x, mask)
    is_kept = valid.dtype.kind == "f" and type(q) in (int, float)
    result = valid.dtype if is_kept else np.dtype(np.float64)
    most_bins = min(max(affordable_bins(), 2 ** (_DIGIT + 1)), _MOST_BINS)

    def find(entry: ValueCounts) -> Passes[Any]:
        if entry.is_narrow:
            values, counts = yield from entry.values(with_infinities=True)
            ranks, weights = _neighbours(shares.reshape(-1), int(counts.sum()))
            pairs = values[counts.cumsum().searchsorted(ranks, "right")]
        else:
            pairs, weights = yield from _select(entry, shares.reshape(-1), most_bins)
        lower, upper = pairs.reshape(2, -1)
        return _interpolated(lower, upper, weights, result).reshape(shares.shape)[()]

    return (yield from for_each_entry(find, valid, axes, min(shares.size << _DIGIT, most_bins)))


def _check_percentiles(q: Any) -> NDArray[np.float64]:
    sized = isinstance(q, list | tuple | range)
    if (count := len(q) if sized else getattr(q, "size", 1)) <= MOST_PERCENTILES:
        if isinstance(q, str | bool) or q is None:
            raise TypeError(f"q must be a number from 0 to 100, or a list of them, not {q!r}")
        given = small_array(q, "q").astype(np.float64)
        count = given.size
    if not 0 < count <= MOST_PERCENTILES:
        raise ValueError(
            f"q has {count:,} percentiles; give from 1 to {MOST_PERCENTILES:,}, or use histogram"
        )
    if not ((given >= 0) & (given <= 100)).all():
        raise ValueError(f"q={q!r} must be from 0 to 100")
    return given


def _neighbours(shares: NDArray[np.float64], voxels: int) -> tuple[Counts, NDArray[np.float64]]:
    """Return the ranks just below the percentiles and then those just above, and the latter's weights."""
    positions = (voxels - 1) * shares
    lower = np.minimum(positions.astype(np.int64), voxels - 1)
    weights = positions - lower
    return np.r_[lower, np.minimum(lower + (weights > 0), voxels - 1)], weights


def _select(
    valid: ValueCounts, shares: NDArray[np.float64], most_bins: int
) -> Passes[tuple[NDArray[Any], NDArray[np.float64]]]:
    """Return the values at the ranks of `_neighbours`, and its weights."""
    dtype, unknown = valid.dtype, 8 * valid.dtype.itemsize
    low, high = (
        keys_of(np.array([-np.inf, np.inf], dtype)).tolist() if dtype.kind == "f" else (0, 2**unknown - 1)
    )
    keys = np.zeros(2 * len(shares), f"u{dtype.itemsize}")
    ranks = weights = None
    while unknown:
        starts, ranges = np.unique(keys, return_inverse=True)
        width = min(int(math.log2(most_bins // len(starts))), _DIGIT)
        width = math.ceil(unknown / math.ceil(unknown / width))  # no longer than so many passes need
        unknown -= width
        bins = KeyBins(starts, unknown, width, low, high, is_dense=ranks is None)
        # A plan assumes some counts, so that it can go on to list the next pass.
        assumed = {"assumed": np.ones(1, np.int64)} if unknown else {}
        ends = np.r_[0, (yield from valid.key_counts(bins, **assumed)).cumsum()]
        if ranks is None:
            ranks, weights = _neighbours(shares, int(ends[-1]))
        ranks = ranks + ends[ranges << width]
        found = ends.searchsorted(ranks, "right") - 1
        if (found >> width != ranges).any() or found.max() >= bins.size:
            raise ValueError("x changed between two passes; if it is random or being written, save it first")
        ranks -= ends[found]
        keys += (found - (ranges << width)).astype(keys.dtype) << unknown
        del ends
    assert weights is not None
    return values_at(keys, dtype), weights


def _interpolated(
    lower: NDArray[Any], upper: NDArray[Any], weights: NDArray[np.float64], result: DType
) -> NDArray[Any]:
    """Interpolate with NumPy's roundings, but without its overflows."""
    with np.errstate(all="ignore"):
        if lower.dtype.kind == "f":
            gaps = (upper - lower).astype(result)
        else:
            gaps = (upper.view(f"u{upper.itemsize}") - lower.view(f"u{lower.itemsize}")).astype(result)
        start, end, rest = lower.astype(result), upper.astype(result), 1 - weights
        found = np.where(
            weights < 0.5, start + gaps * weights.astype(result), end - gaps * rest.astype(result)
        )
        safe = np.where(lower == upper, start, (start * rest + end * weights).astype(result))
    return np.where(np.isfinite(gaps), found, safe)
