"""Operators that are built on the Euclidean distance transform."""

import functools
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes, together
from volmorph.kernels.core.blocks import BOOL, Block
from volmorph.kernels.core.pointwise import subtract
from volmorph.kernels.distance import field as kernels
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run, run_global
from volmorph.ops.core.pointwise import is_zero, mapped
from volmorph.ops.distance import passes
from volmorph.ops.distance.arguments import (
    MaxDistance,
    Precision,
    check_distance,
    check_float,
    check_mask,
    euclidean,
    limited,
)
from volmorph.ops.distance.transforms import ended_field


@operator(gives.LENGTH)
def signed_distance(
    mask: takes.Mask,
    sampling: takes.Spacing = None,
    *,
    dtype: Precision = np.float64,
    max_distance: MaxDistance = None,
    axes: takes.Axes = None,
) -> Any:
    """The distance to the nearest voxel on the other side of the surface: negative inside, and never zero.

    {parameters}
    max_distance : float, optional
        Distances saturate here, on both sides.

    Examples
    --------
    >>> signed_distance([0, 0, 1, 1, 1]).tolist()
    [2.0, 1.0, -1.0, -2.0, -3.0]
    """
    x = check_mask(mask, "mask")
    metric, ending = limited(euclidean(x.shape, sampling, axes), check_float(dtype), max_distance)
    function = functools.partial(_signed, metric, ending)
    if passes.is_short(metric, x):
        return run(
            Stencil("signed distance", function, ending.dtype, metric.reach(x.shape), extra_bytes=24), [x]
        )
    solve = functools.partial(_signed_by_passes, metric, ending)
    return run_global("signed distance", function, solve, ending.dtype, [x])


@operator(gives.LABELS, {"distance": 2})
def expand_labels(
    labels: takes.Labels,
    distance: Annotated[float | str, roles.Distance(bare_is_isotropic=True)] = 1,
    spacing: takes.Spacing = 1,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Give each background voxel within `distance` the nearest label, as in scikit-image.

    Of labelled voxels that are equally near, the first in Fortran order gives its label.

    {parameters}
    labels : array
        NumPy, CuPy, dask, zarr or `Volume`, of any dtype, which is kept. Zero is background.
    distance : float
        How far labels grow, in the units of `spacing`. It may be infinite.
    spacing : float or sequence of float
        The spacing of the voxels along each axis. A `Volume`'s own is used only if `distance` has a unit.

    Examples
    --------
    >>> expand_labels([7, 0, 0, 0, 0, 9]).tolist()
    [7, 7, 0, 0, 9, 9]
    """
    x = check_mask(labels, "labels")
    metric = euclidean(x.shape, spacing, axes, "spacing").up_to(check_distance(distance, "distance"))
    function, dtype = functools.partial(_expanded, metric), x.dtype.newbyteorder("=")
    if passes.is_short(metric, x):
        return run(Stencil("expand labels", function, dtype, metric.reach(x.shape), extra_bytes=18), [x])
    return run_global("expand labels", function, functools.partial(_expanded_by_passes, metric), dtype, [x])


def _signed(metric: Metric, ending: Ending, x: Block) -> Block:
    return subtract(*(kernels.field_of(metric, metric.axes, side, ending) for side in (is_zero(x), x)))


def _signed_by_passes(metric: Metric, ending: Ending, run: Run, x: Node) -> Passes[Node]:
    masks = mapped("distance", is_zero, BOOL, x), x
    sides = yield from together(*(ended_field(metric, ending, run, mask) for mask in masks))
    return mapped("distance", subtract, ending.dtype, *sides)


def _expanded(metric: Metric, labels: Block) -> Block:
    return kernels.carried_from_mask(metric, 0, is_zero(labels), labels)


def _expanded_by_passes(metric: Metric, run: Run, labels: Node) -> Passes[Node]:
    return passes.carry(metric, 0, run, mapped("distance", is_zero, BOOL, labels), labels)
