"""A table with a row for each slice along an axis, such as the porosity at each depth."""

import functools
import sys
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.measure.profile import INSIDE, NONZERO, empty_slices, means, merge, slice_tallies
from volmorph.kernels.measure.tallies import Tally
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_input, whole_number, with_mask
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.table_units import LENGTH, NamedColumns
from volmorph.ops.measure.in_parts import table_of
from volmorph.ops.measure.tallying import Tallying, check_geometry, index_columns, zero_skipped
from volmorph.storage.formats.tables import Columns, InParts
from volmorph.windows import Reach

if TYPE_CHECKING:
    import pandas

_OneAxis = Annotated[int | str | None, roles.Axes(least=sys.maxsize)]
"""It may be named like `axes`, but the spatial axes never become its default."""


def _in_parts(
    x: Any,
    axis: Any = None,
    within: Any = None,
    *,
    spacing: Any = None,
    axes: Any = None,
    named_columns: bool = False,
) -> Passes[InParts]:
    x, dtype = check_input(x, "x")
    batch, sides = check_geometry(x, "x", spacing, axes)
    axis = min(sides) if axis is None else _check_axis(axis, x.ndim)
    # The axis comes last, so that the rows of an entry follow each other.
    slices = Batch(x.shape, (*(other for other in batch.axes if other != axis), axis))
    tally = yield from Tallying(
        "profiling",
        slices,
        Reach.none(x.ndim),
        slice_tallies,
        functools.partial(empty_slices, batch=slices),
        functools.partial(zero_skipped, within is None),
        merge,
    ).passes(with_mask(x, within, "within"))
    columns = functools.partial(_columns, slices, sides.get(axis), dtype)
    return table_of(tally, columns, {"position": LENGTH} if axis in sides else {})


@operator(gives.table(in_parts=_in_parts), {}, {"axis": 2, "within": ...})
def profile(
    x: takes.Grey,
    axis: _OneAxis = None,
    within: takes.Mask = None,
    *,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """Measure the fraction of foreground and the mean value in each slice along an axis.

    An example is the porosity at each depth. It takes whole slices, where scikit-image's `profile_line`
    samples along a line.

    The table is computed at the call in one pass. Values are summed in integers, so it is the same bit for
    bit whatever the blocks and the device.

    {parameters}
    x : array
        NumPy, CuPy, dask, zarr or `Volume`: a mask, labels or grey values.
    axis : int or str, optional
        The axis along which the slices follow each other; a `Volume`'s may be named. By default the first of
        `axes` in the array. Along a batch axis, such as time, each entry is one slice.
    within : array, optional
        Of any kind, dtype and shape that broadcasts to `x`. Only voxels where it is not zero count.

    Returns
    -------
    pandas.DataFrame
        A row for every slice, also for one that is empty, sorted by entry of the batch and then by slice:

        ``index_k``
            Only for the other batch axes: where the entry lies along axis ``k``.
        ``slice``, ``position``
            The index along `axis`, and that times the spacing. A batch axis has no ``position``.
        ``voxels``, ``total_voxels``
            How many voxels that count are not zero, and how many count.
        ``fraction``
            Their ratio, such as the porosity; NaN if no voxel counts.
        ``mean``
            Of the voxels that count; NaN if none does, or if one of them is NaN.

    See Also
    --------
    morphometry : Gives the fraction in the whole sample.
    cylinder_mask : Makes a `within` for a round sample.
    project : Reduces along an axis, and keeps the others.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([[0, 0, 0, 0], [0, 2, 4, 6]], np.uint16), spacing="0.5um")
    >>> volmorph.profile(image, "y")
       slice  position  voxels  total_voxels  fraction  mean
    0      0       0.0       0             4      0.00   0.0
    1      1       0.5       3             4      0.75   3.0
    """
    return (yield from _in_parts(x, axis, within, spacing=spacing, axes=axes)).whole()


def _check_axis(axis: Any, ndim: int) -> int:
    """Return the number of the axis. On a `Volume` it arrives as a list of one."""
    if isinstance(axis, str):
        raise TypeError(f"axis={axis!r} is a name, but only a Volume has named axes; give the axis's number")
    number = whole_number(axis[0] if isinstance(axis, list) and len(axis) == 1 else axis, "axis")
    if not -ndim <= number < ndim:
        raise ValueError(f"axis={number} is out of range for an input with {ndim} axes; give 0 to {ndim - 1}")
    return number % ndim


def _columns(slices: Batch, side: float | None, dtype: DType, tally: Tally) -> Columns:
    indices = index_columns(tally.keys[0], slices)
    index, voxels, total = indices.popitem()[1], tally.sums[NONZERO], tally.sums[INSIDE]
    return {
        **indices,
        "slice": index,
        **({} if side is None else {"position": index * side}),
        "voxels": voxels,
        "total_voxels": total,
        "fraction": np.divide(voxels, total, out=np.full(len(total), np.nan), where=total > 0),
        "mean": means(tally, dtype),
    }
