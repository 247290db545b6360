"""Separable linear filters on one block, for every dtype, from the kernels of either back end."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from volmorph.kernels.core.arena import lending
from volmorph.kernels.core.blocks import Block, DType, as_lines, contiguous, empty_like, on_gpu
from volmorph.kernels.core.border import Border, float_limits
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.core.threads import allow_threads, over_range
from volmorph.kernels.filters.backend import Merge, kernels_for
from volmorph.windows import ceil_div

_SLAB = 2**20
"""Voxels that go through two passes while they are in the cache."""


@dataclass(frozen=True)
class Taps:
    """Weights along one axis."""

    axis: int
    weights: tuple[float, ...]
    """The weights of the voxel and of those before it. The ones after it have the same, negated if `odd`."""
    odd: bool
    border: Border
    divisor: int = 1
    merge: Merge = Merge.NONE


def correlate(block: Block, passes: Sequence[Taps], dtype: DType) -> Block:
    """Apply the passes in turn. As in SciPy, each result is rounded to `dtype`, or cut toward zero."""
    if not passes or not block.size:
        return cast(block, dtype).copy()
    block, working = contiguous(cast(block, kernel_dtype(block.dtype))), kernel_dtype(dtype)
    first = min(taps.axis for taps in passes[-2:])
    if on_gpu(block) or len(passes) == 1 or math.prod(block.shape[first:]) > _SLAB:
        return cast(_one_by_one(block, passes, working), dtype)
    block = _one_by_one(block, passes[:-2], working)
    out = block if passes[:-2] else empty_like(block, working)
    source, target = (x.reshape(-1, *block.shape[first:]) for x in (block, out))
    _two_in_slabs(source, target, *(replace(taps, axis=taps.axis - first + 1) for taps in passes[-2:]))
    return cast(out, dtype)


def combined(block: Block, terms: Sequence[Sequence[Taps]], dtype: DType, norm: bool = False) -> Block:
    """Return the sum of several filters with equally many passes, or with `norm` the root of their squares.

    Each is what `correlate` gives, and neighbours share the passes that they start with. The norm of integers
    is taken in float64, and their terms may be negative whatever the `dtype`.
    """
    if not terms or not block.size:
        return cast(block, dtype).copy()
    block, working = contiguous(cast(block, kernel_dtype(block.dtype))), kernel_dtype(dtype)
    merges = [Merge.SQUARE * norm | Merge.ADD * (number > 0) for number in range(len(terms))]
    merges[-1] |= Merge.ROOT * norm
    total = working
    if norm and working.kind != "f":
        is_narrow = max(block.itemsize, working.itemsize) <= 2
        working, total = np.dtype(np.int32 if is_narrow else np.int64), np.dtype(np.float64)
        merges = [merge | Merge.CUT for merge in merges]
    out = empty_like(block, total)
    ended = [(*term[:-1], replace(term[-1], merge=Merge(m))) for term, m in zip(terms, merges, strict=True)]
    _merge_terms(block, ended, out, working, on_gpu(block) or math.prod(block.shape[1:]) > _SLAB)
    return cast(out, dtype)


def _merge_terms(
    block: Block, terms: Sequence[Sequence[Taps]], out: Block, dtype: DType, whole: bool
) -> None:
    """Merge the terms into `out`. Unless `whole`, those that leave the first axis alone go slab by slab."""
    if not whole and all(taps.axis for term in terms for taps in term):
        slab = min(ceil_div(_SLAB // 2, block[0].size), len(block))
        scratch_bytes = len(terms[0]) * (slab * block[0].size * out.itemsize + 2**12)

        def run(start: int, stop: int) -> None:
            # The slabs share their scratch, whose pages the allocator would give back after each.
            with allow_threads(1), lending([], scratch_bytes):
                for at in range(start, stop, slab):
                    part = slice(at, min(at + slab, stop))
                    _merge_terms(block[part], terms, out[part], dtype, True)

        over_range(run, len(block), 4 * block.nbytes)
    elif len(terms[0]) > 1:
        between = empty_like(block, dtype)
        for taps, group in itertools.groupby(terms, lambda term: term[0]):
            _merge_terms(apply_taps(taps, block, between), [term[1:] for term in group], out, dtype, whole)
    else:
        apply_taps(terms[0][0], block, out)
        if terms[1:]:
            _merge_terms(block, terms[1:], out, dtype, whole)


def _one_by_one(block: Block, passes: Sequence[Taps], dtype: DType) -> Block:
    buffers = [empty_like(block, dtype) for _ in passes[:2]]
    for turn, taps in enumerate(passes):
        block = apply_taps(taps, block, buffers[turn % 2])
    return block


def _two_in_slabs(source: Block, out: Block, one: Taps, other: Taps) -> None:
    """Apply two passes to one cached slab of the first axis at a time. `out` may be `source`."""
    slab = _SLAB // source[0].size

    def run(start: int, stop: int) -> None:
        between = np.empty((min(slab, stop - start), *source.shape[1:]), out.dtype)
        with allow_threads(1):
            for at in range(start, stop, slab):
                part = slice(at, min(at + slab, stop))
                apply_taps(other, apply_taps(one, source[part], between[: part.stop - at]), out[part])

    over_range(run, len(source), 4 * source.nbytes)


def apply_taps(taps: Taps, source: Block, out: Block) -> Block:
    """Apply one pass from a contiguous block to another, both of dtypes that kernels have."""
    lines = as_lines(source, taps.axis), as_lines(out, taps.axis)
    weights, bounds = np.array(taps.weights), float_limits(out.dtype)
    kernels_for(source).correlate(*lines, weights, taps.odd, taps.border, bounds, taps.divisor, taps.merge)
    return out
