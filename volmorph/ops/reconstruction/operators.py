"""Grey reconstruction and what is built on it, with the results of `skimage.morphology`."""

import math
from typing import Annotated, Any

import numpy as np

from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.footprint import Footprint
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.elements import box, mask_from
from volmorph.ops.core.neighbourhood import placed_footprint
from volmorph.ops.reconstruction.problems import FloatExtrema, FromEdge, FromSeed, IntegerExtrema, Levelled
from volmorph.ops.reconstruction.stitch import Problem

_MOST_AXES = 63
"""The extremes of a batch's entries have one axis more than the image, and NumPy allows 64."""

Neighbours = Annotated[
    takes.Element,
    """array or str, optional
    The neighbours of a voxel, symmetric about their centre; or a name such as ``"ball:1"``. By default
    all neighbours, those across edges and corners too.""",
]
Height = Annotated[
    float | str,
    roles.Distance(),
    """number or str
    The least height or depth; above zero. On a distance map it may have a unit, as in ``"2um"``.""",
]


@operator(gives.GREY, keeps_ids=True, keeps_windows=True)
def reconstruction(
    seed: takes.Grey,
    mask: takes.Grey,
    method: str = "dilation",
    footprint: Neighbours = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Spread the seed from neighbour to neighbour, as far as the mask lets it.

    This is grey-scale morphological reconstruction. Unlike scikit-image's, the result keeps the dtype; if
    seed and mask differ, it has their common one. NaN is a `ValueError`, which lazy input raises when it is
    computed.

    {parameters}
    seed : array
        The values that spread: NumPy, CuPy, dask, zarr or `Volume`, of bool, any integer or float16/32/64.
    mask : array
        Of the seed's shape. No voxel passes its value here, and a seed that does is clipped to it.
    method : "dilation" or "erosion"
        Whether high values spread under the mask, or low values over it.

    See Also
    --------
    binary_propagation : Does the same for masks.
    h_maxima : Uses it to find the peaks that stand out.
    grey_fill_holes : Uses it to fill hollows.

    References
    ----------
    Vincent, "Morphological grayscale reconstruction in image analysis: applications and efficient
    algorithms", 1993.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([3, 5, 2, 9, 1], np.uint8), spacing="0.5um")
    >>> seed = volmorph.asvolume(np.array([0, 4, 0, 0, 0], np.uint8), like=mask)
    >>> np.asarray(volmorph.reconstruction(seed, mask)).tolist()
    [3, 4, 2, 2, 1]
    """
    (seed, seed_dtype), (mask, mask_dtype) = check_input(seed, "seed"), check_input(mask, "mask")
    if seed.shape != mask.shape:
        raise ValueError(f"seed has shape {seed.shape}, but mask has shape {mask.shape}; give them one shape")
    if not isinstance(method, str) or method not in ("dilation", "erosion"):
        raise ValueError(f"method={method!r} is unknown; use 'dilation' or 'erosion'")
    dtype = np.promote_types(seed_dtype, mask_dtype)
    if dtype.kind == "f" and "f" not in (seed_dtype.kind, mask_dtype.kind):
        dtype = mask_dtype  # uint64 beside a signed integer, which float64 would round
    neighbours = check_neighbours(footprint, seed.ndim, axes)
    return _run(FromSeed("reconstruction", seed.shape, dtype, neighbours, method == "erosion"), seed, mask)


@operator(gives.MASK, {"h": 3000})
def h_maxima(image: takes.Grey, h: Height, footprint: Neighbours = None, *, axes: takes.Axes = None) -> Any:
    """Mark the peaks from which every path to a higher one descends by at least `h`.

    The highest peak counts too, unless `h` exceeds the range of the image, or in a batch of its entry. The
    result is scikit-image's: uint8, with 1 for the marks. NaN is a `ValueError`, which lazy input raises when
    it is computed.

    {parameters}

    See Also
    --------
    extended_maxima : Joins equal peaks with a shallow dip between them, which makes better markers.
    h_minima : Marks the pits instead.
    find_peaks : Gives a table of peaks that are far enough apart.

    References
    ----------
    Soille, "Morphological Image Analysis: Principles and Applications", second edition, 2003.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([0, 5, 4, 6, 1, 4, 0], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.h_maxima(image, 3)).tolist()
    [0, 0, 0, 1, 0, 1, 0]
    """
    return _extrema("h_maxima", image, h, footprint, axes, erode=False)


@operator(gives.MASK, {"h": 3000})
def h_minima(image: takes.Grey, h: Height, footprint: Neighbours = None, *, axes: takes.Axes = None) -> Any:
    """Mark the pits from which every path to a lower one climbs by at least `h`.

    The lowest pit counts too, unless `h` exceeds the range of the image, or in a batch of its entry. The
    result is scikit-image's: uint8, with 1 for the marks. NaN is a `ValueError`, which lazy input raises when
    it is computed.

    {parameters}

    See Also
    --------
    extended_minima : Joins equal pits with a low ridge between them, which makes better markers.
    h_maxima : Marks the peaks instead.

    References
    ----------
    Soille, "Morphological Image Analysis: Principles and Applications", second edition, 2003.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([6, 1, 2, 0, 5, 2, 6], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.h_minima(image, 3)).tolist()
    [0, 0, 0, 1, 0, 1, 0]
    """
    return _extrema("h_minima", image, h, footprint, axes, erode=True)


@operator(gives.GREY, keeps_ids=True, keeps_windows=True)
def grey_fill_holes(input: takes.Grey, footprint: Neighbours = None, *, axes: takes.Axes = None) -> Any:
    """Raise each hollow to the level at which it would drain over the edge of the volume.

    It is the reconstruction by erosion from the edge, for which scikit-image has no function of its own. On a
    mask, and with the same element of more than one cell, this is `binary_fill_holes`. NaN is a `ValueError`,
    which lazy input raises when it is computed.

    {parameters}

    See Also
    --------
    binary_fill_holes : Fills the holes of a mask.
    reconstruction : Takes any seed.

    References
    ----------
    Soille, "Morphological Image Analysis: Principles and Applications", second edition, 2003.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([1, 5, 2, 3, 4, 0], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.grey_fill_holes(image)).tolist()
    [1, 5, 4, 4, 4, 0]
    """
    x, dtype = check_input(input)
    return _run(
        FromEdge("grey_fill_holes", x.shape, dtype, check_neighbours(footprint, x.ndim, axes), True), x
    )


def levelled(name: str, x: Any, h: float, neighbours: Footprint, erode: bool) -> Any:
    """The reconstruction of ``x - h`` under a checked `x`, or with `erode` of ``x + h`` over it.

    Integers move by the whole part of `h` and stop at the end of their range. Neither changes which voxels
    lie in the result's regional extrema.
    """
    dtype = np.dtype(np.uint8) if x.dtype == bool else x.dtype.newbyteorder("=")
    return _run(Levelled(name, x.shape, dtype, neighbours, erode, h), x)


def _extrema(name: str, image: Any, h: Any, footprint: takes.Element, axes: takes.Axes, erode: bool) -> Any:
    x, dtype = check_input(image, "image")
    height = real_number(h, "h")
    if not 0 < height < math.inf:
        raise ValueError(f"h={h} must be finite and above zero")
    if x.ndim > _MOST_AXES:
        raise ValueError(f"image has {x.ndim} axes, over the limit of {_MOST_AXES}; reshape it to fewer")
    common = name, x.shape, np.dtype(np.uint8), check_neighbours(footprint, x.ndim, axes), erode
    batch = Batch.beside(x.shape, check_axes(axes, x.ndim)).axes
    if dtype.kind != "f":
        working = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        if height % 1 and dtype.itemsize < 8:
            # scikit-image then takes floats, in which the seed does not stop at the end of the dtype's range.
            working = np.dtype(f"i{2 * dtype.itemsize}")
        return _run(IntegerExtrema(*common, math.ceil(height), working, batch=batch), x)
    # A NumPy scalar widens the arithmetic, where a Python number takes the image's dtype.
    if height > float(np.finfo(dtype).max):
        h = np.float64(height)
    elif not isinstance(h, np.number) or h.itemsize > 8:
        h = float(height)
    return _run(FloatExtrema(*common, h, batch=batch), x)


def check_neighbours(footprint: takes.Element, ndim: int, axes: takes.Axes) -> Footprint:
    """Check a centrosymmetric footprint, and set its centre. By default it holds all neighbours."""
    along = check_axes(axes, ndim)
    rank = len(along)
    cells = np.array(box(3, rank) if footprint is None else mask_from(footprint, rank, "footprint"))
    if not all(n % 2 for n in cells.shape) or not np.array_equal(cells, np.flip(cells)):
        raise ValueError(
            f"footprint of shape {cells.shape} is not centrosymmetric; give one of odd lengths that stays "
            "the same when all its axes are reversed"
        )
    cells[tuple(n // 2 for n in cells.shape)] = True
    return placed_footprint(cells, 0, along, ndim)


def _run(problem: Problem, *inputs: Any) -> Any:
    return run_global(problem.name, problem.on_whole, problem.in_blocks, problem.dtype, inputs)
