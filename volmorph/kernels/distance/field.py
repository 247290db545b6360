"""Distance fields, one axis at a time, on either back end.

Along each line, every voxel takes the least of "a voxel's value so far, plus the way from there". Doing so
along all axes gives the exact distance (Saito and Toriwaki 1994; Meijster, Roerdink and Hesselink 2000).

Between ids, a pass also counts the way to the nearest change of id along the line, and keeps the lesser. It
need not keep the ids apart otherwise, since whatever it takes from beyond a change is longer than that way.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import (
    BOOL,
    Block,
    array_module,
    as_lines,
    contiguous,
    empty_like,
    index_dtype,
    on_gpu,
)
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.backend import kernels_for
from volmorph.kernels.distance.metric import Ending, Kind, Metric
from volmorph.windows import Shape, Window, ceil_div, whole, with_entry


def field_of(metric: Metric, axes: Sequence[int], x: Block, ending: Ending | None = None) -> Block:
    """Return the field along `axes` of a mask or of ids, or with an `ending` its distances."""
    if x.size == 0:
        return empty_like(x, ending.dtype if ending else metric.dtype)
    kernels, ids = kernels_for(x), contiguous(x) if metric.between_ids else None
    first, *others = sorted(axes, reverse=metric.is_exact and kernels.ROWS_FIRST)

    def scanned() -> Block:
        mask = as_lines(contiguous(cast(x, BOOL)), first)
        return kernels.first_pass(mask, metric, first, joined=_joined(ids, first)).reshape(x.shape)

    return _spread(metric, others, scanned(), ids, ending)  # unnamed, the first field is freed early


def continued(metric: Metric, axes: Sequence[int], field: Block, ids: Block | None = None) -> Block:
    """Return a copy of a field that is extended along these further axes. Between ids it needs those too."""
    return _spread(metric, axes, field.copy(order="C"), None if ids is None else contiguous(ids))


def seeds(metric: Metric, x: Block) -> Block:
    """Return the field before any pass: 0 at the zeros of `x`, and `far` elsewhere."""
    field: Block = array_module(x).where(cast(x, BOOL), metric.dtype.type(metric.far), metric.dtype.type(0))
    return field


def carried(
    metric: Metric, axes: Sequence[int], missing: int, field: Block, load: Block
) -> tuple[Block, Block]:
    """Return the field continued along `axes`, and the feature transform: the `load`, such as a label, of
    each voxel's nearest site, or `missing`.

    Along each axis a tie goes to the lower index, and so in all to the first site in Fortran order.
    """
    if field.size == 0:
        return field.copy(), load.copy()
    bits, nothing = _as_bits(load, missing)
    field, moved = kernels_for(field).carried(field, bits, metric, axes, nothing)
    return field, moved.view(load.dtype)


def carried_from_mask(metric: Metric, missing: int, x: Block, load: Block) -> Block:
    """Return the load that is `carried` along all axes from the `seeds` of `x`."""
    if x.size == 0:
        return load.copy()
    bits, nothing = _as_bits(load, missing)
    return kernels_for(x).carried_from_mask(cast(x, BOOL), bits, metric, nothing).view(load.dtype)


def nearest(metric: Metric, ending: Ending | None, x: Block) -> tuple[Block | None, Block]:
    """Return the distances to the zeros of `x` if there is an `ending`, and the nearest ones' `coordinates`.

    Ties go as in `carried`.
    """
    if x.size == 0:
        return empty_like(x, ending.dtype) if ending else None, coordinates(x.shape, x)
    return kernels_for(x).nearest(cast(x, BOOL), metric, ending)


def ended(metric: Metric, ending: Ending, field: Block) -> Block:
    """Convert a field to distances, as `ending` says."""
    if field.size == 0:
        return cast(field, ending.dtype)
    return kernels_for(field).finish(contiguous(field), metric, ending)


def upper_bound(metric: Metric, x: Block) -> float:
    """Return a bound above every value of the field, cheaply, from this block's own zeros.

    Cells of a few voxels are sites if they hold one. No voxel is further from a zero than its cell is from
    such a cell, plus a cell's diagonal.
    """
    if metric.between_ids:
        return _upper_bound_between_ids(metric, contiguous(x))
    finest = min(metric.weights[axis] for axis in metric.axes)
    sides = [1 if not w or w > 9 * finest else 2 if w > 2 * finest else 4 for w in metric.weights]
    cells = cast(x, BOOL).view(np.uint8)
    for axis, side in enumerate(sides):
        for _ in range(side.bit_length() - 1):
            cells = halved(cells, axis, array_module(x).minimum)
    euclidean = metric.kind == Kind.EUCLIDEAN
    weights = tuple(w * side**2 if euclidean else w for w, side in zip(metric.weights, sides, strict=True))
    coarse = Metric(metric.kind, weights, 1, math.inf)
    if coarse.is_exact:
        coarse = coarse.below(2 * coarse.length(cells.shape))
    most = float(field_of(coarse, coarse.axes, cells).max())
    if most >= coarse.far:
        return math.inf
    diagonal = [min(side, n) - 1 for side, n in zip(sides, x.shape, strict=True)]
    return metric.beyond(most if euclidean else max(sides) * most, diagonal)


def _upper_bound_between_ids(metric: Metric, ids: Block) -> float:
    """A voxel at a change of id is at most one step from another id than any given one."""
    inside = ids != 0
    for axis in metric.axes:
        inside &= _same_as_before(ids, axis).reshape(ids.shape)
    bound = upper_bound(replace(metric, between_ids=False), inside)
    return metric.beyond(
        bound, with_entry((0,) * ids.ndim, max(metric.axes, key=metric.weights.__getitem__), 1)
    )


def halved(block: Block, axis: int, pick: Any, out: Block | None = None) -> Block:
    """The ufunc `pick` of each pair of neighbours along an axis. An odd last voxel stands alone."""
    before, length = (slice(None),) * axis, block.shape[axis]
    if out is None:
        shape = (*block.shape[:axis], ceil_div(length, 2), *block.shape[axis + 1 :])
        out = array_module(block).empty(shape, block.dtype)
    evens, odds = block[(*before, slice(0, length - 1, 2))], block[(*before, slice(1, None, 2))]
    pick(evens, odds, out=out[(*before, slice(0, length // 2))])
    if length % 2:
        out[(*before, slice(-1, None))] = block[(*before, slice(-1, None))]
    return out


def positions(xp: Any, shape: Shape, window: Window | None = None) -> Block:
    """The index in C order of each voxel of a volume, or of a window of it."""
    dtype = index_dtype(math.prod(shape))
    flat: Block = xp.zeros((), dtype)
    for span, length in zip(window or whole(shape), shape, strict=True):
        flat = flat[..., None] * dtype.type(length) + xp.arange(span.start, span.stop, dtype=dtype)
    return flat


def coordinates(shape: Shape, flat: Block) -> Block:
    """`positions` as int32 indices along a new first axis. -1 stays -1."""
    if flat.size == 0:
        indices: Block = array_module(flat).empty((len(shape), *flat.shape), np.int32)
        return indices
    return kernels_for(flat).coordinates(shape, flat)


def _as_bits(load: Block, missing: int) -> tuple[Block, Any]:
    bits = np.dtype(f"u{load.itemsize}")
    return load.view(bits), np.array(missing, load.dtype).view(bits)[()]


def _spread(
    metric: Metric, axes: Sequence[int], field: Block, ids: Block | None, ending: Ending | None = None
) -> Block:
    """Extend a contiguous field along more axes, and apply any `ending`. The field may be overwritten."""
    shape, axes = field.shape, [axis for axis in axes if field.shape[axis] > 1]
    for axis in axes:
        last = ending if axis == axes[-1] else None
        field = kernels_for(field).next_pass(
            as_lines(field, axis), metric, axis, last, joined=_joined(ids, axis)
        )
        field = field.reshape(shape)
    return ended(metric, ending, field) if ending and not axes else field


def _joined(ids: Block | None, axis: int) -> Block | None:
    return None if ids is None else _same_as_before(ids, axis)


def _same_as_before(ids: Block, axis: int) -> Block:
    """As lines, whether each voxel of a contiguous block is the first of its line or has the id before it."""
    same = as_lines(empty_like(ids, BOOL), axis)
    flat, inner, xp = ids.reshape(-1), same.shape[2], array_module(ids)

    def compare(first: int, last: int) -> None:
        xp.equal(flat[first:last], flat[inner:][first:last], out=same.reshape(-1)[inner:][first:last])

    over_range(compare, flat.size - inner, 0 if on_gpu(ids) else ids.nbytes)
    same[:, 0] = True
    return same
