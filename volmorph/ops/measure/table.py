"""A table with a row for each labelled object."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from volmorph.graph.passes.tables.keyed import KeyedReduction, ReduceByKey
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.measure.objects import Request, constant_table, object_table, object_tables
from volmorph.kernels.measure.tables import combine, keys_of
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_input, flag
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import summarise
from volmorph.ops.core.ids import check_ids
from volmorph.ops.core.several import Several
from volmorph.ops.core.table_units import ColumnNames
from volmorph.ops.labels.merge_faces import EXTRA_BYTES_FOR_IDS
from volmorph.ops.measure.columns import columns_of, units_of
from volmorph.ops.measure.in_parts import table_of
from volmorph.ops.measure.tallying import check_geometry
from volmorph.storage.formats.tables import InParts
from volmorph.windows import Shape

if TYPE_CHECKING:
    import pandas

_EXTRA_BYTES = 16
"""Bytes a voxel for a block's records and their copies. One with more objects than fit is taken in tiles."""


def measure_in_parts(
    labels: Any,
    intensity: Any = None,
    *,
    spacing: Any = None,
    axes: Any = None,
    shape: Any = False,
    weighted: Any = False,
    channel_axis: Any = None,
    named_columns: Any = False,
) -> Passes[InParts]:
    labels, dtype = check_ids(labels)
    batch, sides = check_geometry(labels, "labels", spacing, axes)
    intensities = _check_intensities(intensity, labels.shape)
    inputs, dtypes = [labels, *(x for x, _ in intensities.values())], [d for _, d in intensities.values()]
    shape, weighted = flag(shape, "shape"), flag(weighted, "weighted")
    if shape and len(sides) not in (2, 3):
        raise ValueError(
            f"shape=True needs two or three axes to measure along, but there are {len(sides)}; "
            "choose them with axes=, or leave shape out"
        )
    if intensity is None and (weighted or channel_axis is not None):
        option = "weighted=True" if weighted else f"channel_axis={channel_axis!r}"
        raise ValueError(f"{option} needs an intensity; pass one, or leave that option out")
    lengths = tuple(sides.get(axis, 0.0) for axis in range(labels.ndim))
    request = Request(batch, weighted, lengths if shape else None)
    columns = functools.partial(columns_of, labels.shape, lengths, tuple(intensities))
    units = units_of(lengths, tuple(intensities), shape, weighted)
    if labels.size == 0:
        return table_of(request.no_objects(labels.ndim, dtype, *dtypes), columns, units)
    widest = max((each.itemsize for each in dtypes), default=0)
    reduction = KeyedReduction(
        "measuring",
        functools.partial(object_table, request=request),
        functools.partial(combine, batch=batch),
        located=True,
        extra_bytes=(EXTRA_BYTES_FOR_IDS if batch.axes else _EXTRA_BYTES + 2 * widest)
        + shape * dtype.itemsize,
        reach=request.reach,
        keys=functools.partial(keys_of, batch=batch),
        in_parts=functools.partial(object_tables, request=request),
        of_constant=functools.partial(constant_table, intensities=tuple(dtypes), request=request),
        takes_constant=functools.partial(_has_closed_form, not (dtypes or batch.axes or shape)),
    )
    return table_of((yield from summarise(reduction, inputs, ReduceByKey.of)), columns, units)


@operator(
    gives.table(in_parts=measure_in_parts),
    {},
    {"intensity": ...},
    {"intensity": ..., "shape": True, "weighted": True},
)
def measure(
    labels: takes.Labels,
    intensity: Annotated[Any, Several(gives.GREY)] = None,
    *,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    shape: bool = False,
    weighted: bool = False,
    channel_axis: int | str | None = None,
    named_columns: Annotated[bool, ColumnNames(ranked=("axis_length",))] = False,
) -> Passes["pandas.DataFrame"]:
    """Measure the size, the place, the shape and the intensity of each object.

    An object is all the voxels of one label other than zero, whether or not they touch. It does the work of
    scikit-image's `regionprops_table`, with columns of its own, and counts negative labels too.

    The table is computed at the call in one pass. Each block is measured where it lies, and memory follows
    the number of objects, not their ids. To write a table that is too large for memory to a file, make it the
    output of a recipe for `run`.

    Parameters
    ----------
    labels : array
        NumPy, CuPy, dask, zarr or `Volume`, of any integer dtype. A bool mask is one object, with label 1.
    intensity : array, or list or dict of arrays, optional
        Of any kinds and dtypes, and of the same shape. An array may also have an axis of channels.
    spacing : number or sequence of numbers, optional
        A voxel's length along each of the `axes`. By default a `Volume`'s own spacing, or else 1.
    axes : sequence of int, optional
        The axes to measure along; the others are a batch, whose entries are measured apart. By default all
        but a `Volume`'s time and channels.
    shape : bool
        Whether to add the columns of shape. It needs two or three `axes`.
    weighted : bool
        Whether to add the sum of each intensity, and the centroid that it weights.
    channel_axis : int or str, optional
        The axis of `intensity` that holds channels. `labels` lacks it, or has length 1 there. By default a
        `Volume`'s axis of channels or colours, or else the last.
    named_columns : bool
        Whether columns are named by axis and unit, as ``centroid_z_um`` in the place of ``centroid_0``.

    Returns
    -------
    pandas.DataFrame
        A row for each object, sorted by entry and then by label. ``attrs["units"]`` has the unit of each
        column that has one. With ``k`` for the number of an axis, the columns are:

        ``index_k``
            Only for batch axes, which have no part in the other columns: where the entry lies.
        ``label``, ``voxels``
            The id, and how many voxels have it.
        ``volume``
            ``voxels`` times the product of `spacing`.
        ``bbox_start_k``, ``bbox_stop_k``
            The bounding box, as the indices of a slice, whatever the spacing.
        ``centroid_k``
            The mean index times the spacing.
        ``equivalent_diameter``
            Of the N-dimensional ball of that volume, in the units of `spacing`.
        ``touches_border``
            Whether a voxel has the first or the last index of some axis.
        ``surface_area``, ``sphericity``
            This and the next three only with `shape`. The area by Crofton's formula, in 2-D the perimeter;
            and that of the ball of the same volume, divided by it.
        ``euler_number``
            Pieces minus tunnels plus cavities, or in 2-D pieces minus holes. Corners connect voxels.
        ``axis_length_i``, ``axis_direction_i_k``
            The axes of the ellipsoid with the same second moments, longest first, and their unit vectors.
        ``feret_min``, ``feret_max``
            The least and the greatest width along 25 fixed directions, or 24 in 2-D.
        ``intensity_mean``, ``intensity_min``, ``intensity_max``, ``intensity_std``
            Only with `intensity`. The variance is divided by ``voxels``. One NaN in an object makes all
            four NaN. Each of several intensities has its key, or its number, in the names of its columns, as
            in ``intensity_gfp_mean`` and ``intensity_0_mean``.
        ``intensity_sum``, ``intensity_centroid_k``
            Only with `weighted`. The centroid is NaN where the sum is 0.

    See Also
    --------
    label : Makes the labels from a mask.
    select_labels : Keeps the objects whose rows meet a condition.
    relabel : Paints a column into the objects.
    contacts : Gives a row for each pair of objects that touch.
    morphometry : Gives one row for a whole mask.

    Notes
    -----
    The table is the same bit for bit whatever the blocks, the workers and the device. Intensities are summed
    in integers, so the standard deviation is accurate however large the mean.

    References
    ----------
    Lehmann and Legland, "Efficient N-dimensional surface estimation using Crofton formula and run-length
    encoding", 2012.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([[7, 7, 0], [0, 0, 2]], np.int32), spacing="0.5um")
    >>> image = np.array([[1, 3, 0], [0, 0, 5]], np.uint16)
    >>> table = volmorph.measure(labels, image, named_columns=True)
    >>> table[["label", "voxels", "volume_um2", "centroid_x_um", "intensity_mean"]]
       label  voxels  volume_um2  centroid_x_um  intensity_mean
    0      2       1        0.25           1.00             5.0
    1      7       2        0.50           0.25             2.0
    """
    options = {"spacing": spacing, "axes": axes, "shape": shape, "weighted": weighted}
    return (yield from measure_in_parts(labels, intensity, channel_axis=channel_axis, **options)).whole()


def _check_intensities(intensity: Any, shape: Shape) -> dict[str, tuple[Any, DType]]:
    """Each array and its dtype, by the prefix of its columns."""
    given = {} if intensity is None else {"intensity": ("intensity", intensity)}
    if isinstance(intensity, Mapping):
        given = {f"intensity_{key}": (f"intensity[{key}]", x) for key, x in intensity.items()}
    found = {}
    for prefix, (name, x) in given.items():
        found[prefix] = x, _ = check_input(x, name)
        if x.shape != shape:
            advice = (
                "say which axis holds its channels with channel_axis=" if x.ndim == len(shape) + 1 else ""
            )
            raise ValueError(
                f"{name} has shape {x.shape}, but labels has shape {shape}; "
                f"{advice or 'crop or resample one to the other'}"
            )
    return found


def _has_closed_form(is_geometry: bool, label: np.generic) -> bool:
    """Return whether a box of one label need not be read.

    That holds for the background, and for an object if only its size and place are measured, outside a batch.
    """
    return is_geometry or not label
