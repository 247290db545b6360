"""The stencils of linear filters: steps that are applied in turn, and sums of separable terms."""

import functools
from collections.abc import Sequence

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.pointwise import kernel_dtype
from volmorph.kernels.filters import linear, separable
from volmorph.kernels.filters.linear import Step
from volmorph.kernels.filters.separable import Taps
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.windows import Reach


def in_turn(name: str, steps: Sequence[Step], ndim: int, source: DType, dtype: DType) -> Stencil:
    """Return the stencil that applies steps one after another. No two of them share an axis."""
    function = functools.partial(linear.in_turn, steps=tuple(steps), dtype=dtype)
    each = linear.voxel_bytes(steps, source, dtype)
    tables = functools.partial(linear.table_bytes, tuple(steps), each)
    return Stencil(
        name, function, dtype, _reach(steps, ndim), _periodic(steps, ndim), each, table_bytes=tables
    )


def combined(
    name: str, terms: Sequence[Sequence[Taps]], ndim: int, source: DType, dtype: DType, norm: bool = False
) -> Stencil:
    """Return the stencil that sums separable terms, or with `norm` takes their Euclidean norm."""
    steps = tuple(taps for term in terms for taps in term)
    periodic = _periodic(steps, ndim)
    if any(taps.axis in periodic and taps.border.mode != Mode.WRAP for taps in steps):
        raise ArgumentValueError(
            "mode has 'wrap' for only some derivatives, but each applies its mode along every axis; "
            "give 'wrap' for all or for none"
        )
    function = functools.partial(separable.combined, terms=tuple(map(tuple, terms)), dtype=dtype, norm=norm)
    stages = max(map(len, terms), default=0)
    # A block for each stage, and for the norm of integers one of float64 that is then cut and saturated.
    each = source.itemsize + stages * kernel_dtype(dtype).itemsize + 12 * (np.float16 in (source, dtype))
    if norm and dtype.kind != "f":
        each = source.itemsize + max(8 * stages + 8, 32 + 2 * dtype.itemsize) + 4 * (source == np.float16)
    tables = functools.partial(linear.table_bytes, steps, each)
    return Stencil(name, function, dtype, _reach(steps, ndim), periodic, each, table_bytes=tables)


def _reach(steps: Sequence[Step], ndim: int) -> Reach:
    reach = Reach.none(ndim)
    for step in steps:
        reach |= linear.reach_of(step, ndim)
    return reach


def _periodic(steps: Sequence[Step], ndim: int) -> tuple[int, ...]:
    reach = _reach([step for step in steps if step.border.mode == Mode.WRAP], ndim)
    return tuple(axis for axis in range(ndim) if reach.before[axis] or reach.after[axis])
