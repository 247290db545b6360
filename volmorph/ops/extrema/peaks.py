"""A table of the peaks of an image, with the results of `skimage.feature.peak_local_max`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from volmorph.graph.passes.tables.keyed import Spilled
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.extrema.peaks import Runs
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    check_spacing,
    per_axis,
    real_number,
    whole_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.table_units import LENGTH, NamedColumns
from volmorph.ops.extrema.candidates import Search
from volmorph.ops.extrema.plateaus import check_alike
from volmorph.ops.extrema.ties import first_of_each_entry, spaced
from volmorph.storage.formats.tables import Columns, InParts
from volmorph.warning import warn
from volmorph.windows import Shape

if TYPE_CHECKING:
    import pandas

MOST_AXES = 8


def _in_parts(
    image: Any,
    min_distance: Any = 1,
    threshold_abs: Any = None,
    threshold_rel: Any = None,
    *,
    exclude_border: Any = True,
    num_peaks: Any = None,
    labels: Any = None,
    mask: Any = None,
    spacing: Any = None,
    axes: Any = None,
    named_columns: Any = False,
) -> Passes[InParts]:
    image, dtype = check_input(image, "image")
    shape, along = image.shape, check_axes(axes, image.ndim)
    if not 1 <= len(along) <= MOST_AXES:
        raise ValueError(
            f"peaks are found along 1 to {MOST_AXES} axes, not {len(along)}; choose them with axes="
        )
    labels, mask = check_alike(labels, "labels", image), check_alike(mask, "mask", image)
    if labels is not None and labels.dtype.kind == "f":
        raise TypeError(f"labels has dtype {labels.dtype}, but ids are integers; convert them, or pass mask=")
    distances = _lengths(min_distance, "min_distance", along, shape)
    radii = tuple(min(math.floor(d), max(n - 1, 0)) for d, n in zip(distances, shape, strict=True))
    gaps = tuple(max(math.ceil(d) - 1, 0) for d in distances)
    if isinstance(exclude_border, bool | np.bool_):
        margins = tuple(math.floor(d) * bool(exclude_border) for d in distances)
    else:
        margins = tuple(map(math.ceil, _lengths(exclude_border, "exclude_border", along, shape)))
    _warn_of_coarse_axes(shape, distances, margins)
    _check_thresholds(threshold_abs, threshold_rel)
    count = None if num_peaks is None or num_peaks == math.inf else whole_number(num_peaks, "num_peaks", 1)
    steps, batch = check_spacing(spacing, along, image.ndim, "spacing"), Batch.beside(shape, along)
    search = Search(batch, radii, margins, dtype, None if labels is None else labels.dtype.newbyteorder("="))
    found: Iterable[Runs] | Spilled[Runs] = []
    if image.size:
        found = yield from search.candidates(image, labels, mask, threshold_abs, threshold_rel)

    def parts(function: Callable[[Columns], Any]) -> Iterator[Any]:
        peaks = spaced(found.parts(Runs._make) if isinstance(found, Spilled) else found, shape, gaps)
        if count is not None:
            peaks = first_of_each_entry(peaks, count, batch.at([n - 1 for n in shape]))
        is_empty = True
        for part in peaks:
            if len(part.starts):
                is_empty = False
                yield function(_columns(part, shape, steps))
        if is_empty:
            yield function(_columns(Runs.none(dtype, search.ids), shape, steps))

    return InParts(parts, {f"position_{axis}": LENGTH for axis in sorted(along)})


@operator(
    gives.table(in_parts=_in_parts),
    {},
    {"image": lambda x: x >> 13, "min_distance": 2, "exclude_border": False},
    {"min_distance": 2, "threshold_rel": 0.5, "exclude_border": 1, "labels": lambda x: (x >> 14) + 1},
)
def find_peaks(
    image: takes.Grey,
    min_distance: Annotated[float | str | Sequence[float | str], roles.Length()] = 1,
    threshold_abs: Annotated[float | None, roles.Threshold()] = None,
    threshold_rel: float | None = None,
    *,
    exclude_border: Annotated[bool | int | str | Sequence[int | str], roles.Length(math.ceil)] = True,
    num_peaks: int | None = None,
    labels: takes.Labels = None,
    mask: takes.Mask = None,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """List the place and the value of each peak, the highest first.

    A peak is a voxel above the threshold that no other exceeds within `min_distance` along every axis. Of
    equal peaks that are nearer to each other than that, the first in C order stays. These are the peaks of
    scikit-image's `peak_local_max`, whatever the chunks. A constant image has none, and NaN is a
    `ValueError`.

    The table is computed at the call, in two passes. To write one that is too large for memory, make it the
    output of a recipe for `run`.

    {parameters}
    min_distance : number, str or a sequence of them
        In voxels, or with a unit, as in ``"2um"``. One value, or one for each of the `axes`.
    threshold_abs : number, optional
        Peaks are above this value. By default it is the minimum of the image, or in a batch of its entry.
    threshold_rel : number, optional
        They are also above this fraction of the maximum.
    exclude_border : bool, int, str or a sequence of them
        The width of the margin that holds no peaks, in voxels or with a unit. True stands for `min_distance`.
    num_peaks : int, optional
        Only so many of the highest are listed, for each entry of a batch.
    labels : array, optional
        Integer ids of the image's shape. A voxel competes only with those of its own id, and zero has no
        peaks. As in scikit-image, the margin then takes no part either. Unlike there, a constant object has
        peaks like any other plateau.
    mask : array, optional
        Of the image's shape. It acts as labels with one id, and may be given beside them.

    Returns
    -------
    pandas.DataFrame
        A row for each peak, sorted by entry, by falling value, by label and then in C order. With ``k`` for
        the number of an axis, the columns are:

        ``index_k``
            The voxel, along every axis.
        ``position_k``
            The index times the spacing, along each of the `axes`.
        ``value``
            The image there, in its dtype.
        ``label``
            Only with `labels`: the id there.

    See Also
    --------
    local_maxima : Marks whole plateaus, as a mask.
    extended_maxima : Marks only the summits that stand out by some height.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> values = np.array([0, 0, 4, 4, 0, 0, 7, 0, 5, 0, 0], np.uint16)
    >>> volmorph.find_peaks(volmorph.asvolume(values, spacing="0.5um"), min_distance="1um")
       index_0  position_0  value
    0        6         3.0      7
    1        2         1.0      4
    """
    options = {"exclude_border": exclude_border, "num_peaks": num_peaks, "labels": labels, "mask": mask}
    table = yield from _in_parts(
        image, min_distance, threshold_abs, threshold_rel, **options, spacing=spacing, axes=axes
    )
    return table.whole()


def _warn_of_coarse_axes(shape: Shape, distances: Sequence[float], margins: Shape) -> None:
    """Sizes that suit the plane of a microscope's stack may give too many peaks along its depth, or none."""
    for axis, (length, distance, margin) in enumerate(zip(shape, distances, margins, strict=True)):
        if 0 < length <= 2 * margin:
            warn(
                f"exclude_border leaves nothing of axis {axis}, whose length is {length}, so there are no "
                "peaks; pass exclude_border=False, or leave that axis out of axes="
            )
        elif 0 < distance < 1 <= max(distances) and length > 1:
            warn(
                f"min_distance is less than one voxel along axis {axis}, so a spot has a peak in each slice "
                "that it spans; give a distance for each axis, with at least one voxel along that one"
            )


def _lengths(value: Any, name: str, along: Shape, shape: Shape) -> list[float]:
    """Return a length for every axis. It is 0 along those of the batch, and at most the axis's own."""
    given = [real_number(each, name) for each in per_axis(value, len(along), name)]
    if not all(length >= 0 for length in given):
        raise ValueError(f"{name}={value!r} must not be negative or NaN; give a length of 0 or more")
    lengths = dict(zip(along, given, strict=True))
    return [min(lengths.get(axis, 0), n) for axis, n in enumerate(shape)]


def _check_thresholds(absolute: Any, relative: Any) -> None:
    if absolute is not None and math.isnan(real_number(absolute, "threshold_abs")):
        raise ValueError("threshold_abs is NaN; give a number, or leave it out")
    if relative is not None and not 0 <= real_number(relative, "threshold_rel") <= 1:
        raise ValueError(
            f"threshold_rel={relative!r} must be a fraction from 0 to 1; give a value as threshold_abs"
        )


def _columns(peaks: Runs, shape: Shape, spacing: Sequence[float]) -> Columns:
    """Turn peaks into the columns of the table. A spacing of 0 marks a batch axis."""
    indices = np.unravel_index(peaks.starts, [max(n, 1) for n in shape])
    return {
        **{f"index_{axis}": np.ascontiguousarray(index, np.int64) for axis, index in enumerate(indices)},
        **{f"position_{axis}": indices[axis] * step for axis, step in enumerate(spacing) if step},
        "value": peaks.values,
        **({} if peaks.ids is None else {"label": peaks.ids}),
    }
