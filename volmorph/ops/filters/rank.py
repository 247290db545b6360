"""The median and other rank filters, with the signatures and results of `scipy.ndimage`."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.filters.median import cells_in, ranked, table_bytes, voxel_bytes
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    border_in,
    check_axes,
    check_cval,
    check_input,
    check_output,
    per_axis,
    real_number,
    whole_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.elements import box
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.core.neighbourhood import Neighbourhood, footprint_mask, placed_footprint
from volmorph.ops.filters.filter_arguments import (
    OneAxis,
    OneMode,
    OneOrigin,
    OneSize,
    check_padding,
    filter_mode,
    one_axis,
)
from volmorph.ops.morphology.grey import maximum_filter, minimum_filter

_Size = Annotated[
    takes.Size,
    """int or sequence of int, optional
    The sides of a full box, in voxels or as in ``"5um"``, along the sorted `axes`.""",
]
_Mode = Annotated[OneMode, roles.PerAxis()]


@operator(gives.GREY, {"size": 3}, {"size": (1, 7, 5)}, keeps_ids=True, keeps_windows=True)
def median_filter(
    input: takes.Grey,
    size: _Size = None,
    footprint: takes.Footprint = None,
    output: takes.Output = None,
    mode: _Mode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Replace each voxel by the median of its neighbourhood, which removes noise and keeps edges.

    It takes the arguments of `scipy.ndimage.median_filter`. Of an even number of voxels, the median is the
    upper of the middle two. It is NaN if any of them is, where SciPy's answer depends on their order.

    {parameters}

    See Also
    --------
    rank_filter : Any other place in the sorted neighbourhood.
    percentile_filter : The same, given as a percentile.
    denoise_nl_means : Slower, but it keeps corners and thin lines too.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> noisy = volmorph.asvolume(np.uint8([1, 9, 1, 1, 5, 5]), spacing="0.5um")
    >>> print(np.asarray(volmorph.median_filter(noisy, size="1.5um")))
    [1 1 1 1 5 5]
    """
    return _filter(
        "median", lambda cells: cells // 2, input, size, footprint, output, mode, cval, origin, axes
    )


@operator(gives.GREY, {"rank": 2, "footprint": "ball:1"}, keeps_ids=True, keeps_windows=True)
def rank_filter(
    input: takes.Grey,
    rank: int,
    size: _Size = None,
    footprint: takes.Footprint = None,
    output: takes.Output = None,
    mode: _Mode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Replace each voxel by the value of a given rank in its sorted neighbourhood.

    It takes the arguments of `scipy.ndimage.rank_filter`. The result is NaN if any value in the neighbourhood
    is, where SciPy's answer depends on their order.

    {parameters}
    rank : int
        The place in the sorted values: 0 for the least, and -1 for the greatest.

    See Also
    --------
    percentile_filter : The same, given as a percentile.
    median_filter : The middle rank.
    minimum_filter : The first rank.
    maximum_filter : The last rank.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 9, 2, 5, 7, 3]), spacing="0.5um")
    >>> print(np.asarray(volmorph.rank_filter(row, -2, size="2.5um")))
    [9 5 7 7 5 7]
    """
    wanted = whole_number(rank, "rank")

    def among(cells: int) -> int:
        if not -cells <= wanted < cells:
            raise ArgumentValueError(
                f"rank={wanted} is outside a footprint of {cells} cells; use {-cells} to {cells - 1}"
            )
        return wanted % cells

    return _filter("rank", among, input, size, footprint, output, mode, cval, origin, axes)


@operator(gives.GREY, {"percentile": 20, "size": (1, 7, 5)}, keeps_ids=True, keeps_windows=True)
def percentile_filter(
    input: takes.Grey,
    percentile: float,
    size: _Size = None,
    footprint: takes.Footprint = None,
    output: takes.Output = None,
    mode: _Mode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Replace each voxel by a percentile of its neighbourhood. A low one estimates the background.

    As in `scipy.ndimage.percentile_filter`, of n voxels it takes the value of rank
    ``int(n * percentile / 100)``, without interpolation. The result is NaN if any of them is.

    {parameters}
    percentile : number
        From 0 to 100. A negative one counts from the top, so -20 is 80.

    See Also
    --------
    rank_filter : The same, given as a rank.
    median_filter : The 50th percentile.
    percentile : A percentile of the whole volume.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 9, 2, 5, 7, 3]), spacing="0.5um")
    >>> print(np.asarray(volmorph.percentile_filter(row, 25, size="2.5um")))
    [1 1 2 3 3 3]
    """
    percent = real_number(percentile, "percentile")
    if not -100 <= percent <= 100:
        raise ArgumentValueError(f"percentile={percent} must be from 0 to 100, or down to -100 from the top")

    def among(cells: int) -> int:
        return min(int(cells * (percent + 100.0 * (percent < 0)) / 100), cells - 1)

    return _filter("percentile", among, input, size, footprint, output, mode, cval, origin, axes)


@operator(gives.GREY, {"size": 4, "axis": 1}, keeps_ids=True, keeps_windows=True)
def minimum_filter1d(
    input: takes.Grey,
    size: OneSize,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: str = "reflect",
    cval: takes.Cval = 0.0,
    origin: OneOrigin = 0,
) -> Any:
    """Replace each voxel by the least of its neighbours along one axis.

    It takes the arguments of `scipy.ndimage.minimum_filter1d`. The result is NaN if any of those neighbours
    is.

    {parameters}
    mode : str
        What lies beyond the edge: "reflect", "constant", "nearest", "mirror", "wrap", or "ignore" for
        nothing at all.

    See Also
    --------
    minimum_filter : The same along several axes.
    maximum_filter1d : The greatest of them.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([2, 8, 0, 4, 1, 9]), spacing="0.5um")
    >>> print(np.asarray(volmorph.minimum_filter1d(row, size="1.5um", axis="x")))
    [2 0 0 0 1 1]
    """
    x, _ = check_input(input)
    return minimum_filter(x, size, None, output, mode, cval, origin, axes=(one_axis(axis, x.ndim),))


@operator(gives.GREY, {"size": 4, "axis": 1}, keeps_ids=True, keeps_windows=True)
def maximum_filter1d(
    input: takes.Grey,
    size: OneSize,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: str = "reflect",
    cval: takes.Cval = 0.0,
    origin: OneOrigin = 0,
) -> Any:
    """Replace each voxel by the greatest of its neighbours along one axis.

    It takes the arguments of `scipy.ndimage.maximum_filter1d`. The result is NaN if any of those neighbours
    is.

    {parameters}
    mode : str
        What lies beyond the edge: "reflect", "constant", "nearest", "mirror", "wrap", or "ignore" for
        nothing at all.

    See Also
    --------
    maximum_filter : The same along several axes.
    minimum_filter1d : The least of them.
    project : The greatest along a whole axis.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([2, 8, 0, 4, 1, 9]), spacing="0.5um")
    >>> print(np.asarray(volmorph.maximum_filter1d(row, size="1.5um", axis="x")))
    [8 8 8 4 9 9]
    """
    x, _ = check_input(input)
    return maximum_filter(x, size, None, output, mode, cval, origin, axes=(one_axis(axis, x.ndim),))


def _filter(
    name: str,
    rank_among: Callable[[int], int],
    input: Any,
    size: Any,
    footprint: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Any:
    """Apply a rank filter. `rank_among` gives the rank from the number of cells in the footprint."""
    x, source = check_input(input)
    along = check_axes(axes, x.ndim)
    if size is None and footprint is None:
        raise ArgumentValueError("give size or footprint, such as size=3 or footprint='ball:2'")
    mask = footprint_mask(size, footprint, len(along))
    placed = placed_footprint(
        box(per_axis(size, len(along), "size")) if mask is None else mask, origin, along, x.ndim
    )
    check_padding(x.shape, placed.reach, "size" if mask is None else "footprint")
    checked = filter_mode(mode)
    around = Neighbourhood(placed, ((checked, along),), check_cval(cval, source, checked == Mode.CONSTANT))
    dtype, out = check_output(output, source, x.shape)
    rank, each = rank_among(cells_in(placed)), voxel_bytes(placed, source)
    function = functools.partial(_ranked, placed, border_in(source, checked, around.cval), rank, dtype)
    tables = functools.partial(table_bytes, placed, checked, source, each, rank)
    return run(
        Stencil(name, function, dtype, around.reach, around.periodic, each, table_bytes=tables), [x], out
    )


def _ranked(footprint: Footprint, border: Border, rank: int, dtype: DType, x: Block) -> Block:
    return cast(ranked(x, footprint, border, rank), dtype)
