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
    """Measure each voxel's distance to the surface of a mask: negative inside, and positive outside.

    It is the Euclidean distance to the nearest voxel on the other side of the surface, so it is never zero.
    With SciPy, that is the distance transform of the background minus that of the mask.

    {parameters}
    max_distance : float or str, optional
        Longer distances are cut to this one, on both sides. It may have a unit, as in ``"20um"``.

    See Also
    --------
    distance_transform_edt : Measures only the inside.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([0, 0, 1, 1, 1], bool), spacing="0.5um")
    >>> np.asarray(volmorph.signed_distance(mask, max_distance="1.2um")).tolist()
    [1.0, 0.5, -0.5, -1.0, -1.2]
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
    """Grow each object into the background by up to `distance`, without any overlap, as in scikit-image.

    Each background voxel within that distance gets the nearest label. Of labelled voxels that are equally
    near, the first in Fortran order gives its label.

    {parameters}
    labels : array
        NumPy, CuPy, dask, zarr or `Volume`, of any dtype, which is kept. Zero is background.
    distance : float or str
        How far labels grow, in the units of `spacing` or with a unit, as in ``"2um"``. It may be infinite.
    spacing : float or sequence of float
        The spacing of the voxels along each axis. A `Volume`'s own is used only if `distance` has a unit.

    See Also
    --------
    erode_labels : Shrinks each object.
    watershed : Grows objects along the valleys of an image.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([7, 0, 0, 0, 0, 0, 9], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.expand_labels(labels, "1um")).tolist()
    [7, 7, 7, 0, 9, 9, 9]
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
