"""Grey reconstruction and what is built on it, with the results of `skimage.morphology`."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, DType, array_module, on_gpu
from volmorph.kernels.core.border import limits
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import apply_ufunc, cast, saturate
from volmorph.kernels.core.sort_keys import signed
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.elements import box, mask_from
from volmorph.ops.core.neighbourhood import placed_footprint
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.reconstruction.stitch import Problem
from volmorph.windows import Shape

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


@operator(gives.GREY)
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
    return _run(_FromSeed("reconstruction", seed.shape, dtype, neighbours, method == "erosion"), seed, mask)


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


@operator(gives.GREY)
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
        _FromEdge("grey_fill_holes", x.shape, dtype, check_neighbours(footprint, x.ndim, axes), True), x
    )


class _FromSeed(Problem):
    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        return saturate(blocks[0], self.dtype), cast(blocks[1], self.dtype)


class _FromEdge(Problem):
    is_located = True

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        (x,), (low, high) = blocks, map(self.dtype.type, limits(self.dtype))
        if not any(self.footprint.active):
            return x, x
        seed = array_module(x).full(x.shape, high, self.dtype)
        # Voxels with a neighbour outside the volume drain, and are clipped to their own value.
        for axis, (start, n, reach) in enumerate(
            zip(corner, self.shape, self.footprint.reach.after, strict=True)
        ):
            for edge in (slice(max(reach - start, 0)), slice(max(n - reach - start, 0), None)):
                seed[(*[slice(None)] * axis, edge)] = low
        return seed, x


@dataclass(frozen=True)
class _IntegerExtrema(Problem):
    """The h-extrema of integers. Differences are taken in an unsigned dtype, where they cannot overflow."""

    h: int
    working: DType

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        x = cast(blocks[0], self.working)
        return _shifted(x, self.h, self.erode), x

    def conclude(self, result: Block, extremes: NDArray[Any], *blocks: Block) -> Block:
        ranges = np.diff(_unsigned(extremes), axis=0)[0]
        if self.h > int(ranges.max()):
            return _none(result)
        x, result = _unsigned(cast(blocks[0], self.working)), _unsigned(result)
        residue = apply_ufunc(np.subtract, *((result, x) if self.erode else (x, result)))
        return _marks(residue, self.h, ranges >= self.h)


@dataclass(frozen=True)
class _FloatExtrema(Problem):
    """The h-extrema of floats. They round as scikit-image's do, which decides peaks of nearly height `h`."""

    h: Any

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        (x,), xp = blocks, array_module(blocks[0])
        move, bits = np.add if self.erode else np.subtract, signed(x)
        # An infinite peak starts from the finite value beside it, for infinity less its allowance is NaN.
        infinity = signed(np.array(-np.inf if self.erode else np.inf, x.dtype))[()]
        bits = xp.asarray(bits - (bits == infinity))
        size = xp.asarray(bits & bits.dtype.type(np.iinfo(bits.dtype).max)).view(x.dtype)
        allowance = apply_ufunc(np.multiply, 2 * np.finfo(x.dtype).resolution, size)
        seed = apply_ufunc(move, apply_ufunc(move, bits.view(x.dtype), self.h), allowance)
        return _single_or_double(seed, x.dtype), _single_or_double(x, x.dtype)

    def conclude(self, result: Block, extremes: NDArray[Any], *blocks: Block) -> Block:
        low, high = extremes.astype(blocks[0].dtype)
        with np.errstate(all="ignore"):
            deep = (low != high) & (self.h <= high - low)
        if not deep.any():
            return _none(result)
        x = cast(blocks[0], result.dtype)
        return _marks(apply_ufunc(np.subtract, *((result, x) if self.erode else (x, result))), self.h, deep)


@dataclass(frozen=True)
class _Levelled(Problem):
    h: int | float

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        x = cast(is_nonzero(blocks[0]) if blocks[0].dtype == bool else blocks[0], self.dtype)
        if self.dtype.kind != "f":
            return _shifted(x, math.floor(self.h), self.erode), x
        move = np.add if self.erode else np.subtract
        # An `h` that the dtype would round to infinity is taken in double precision.
        h = np.float64(self.h) if self.h > float(np.finfo(self.dtype).max) else float(self.h)
        return cast(apply_ufunc(move, x, h), self.dtype), x


def levelled(name: str, x: Any, h: float, neighbours: Footprint, erode: bool) -> Any:
    """The reconstruction of ``x - h`` under a checked `x`, or with `erode` of ``x + h`` over it.

    Integers move by the whole part of `h` and stop at the end of their range. Neither changes which voxels
    lie in the result's regional extrema.
    """
    dtype = np.dtype(np.uint8) if x.dtype == bool else x.dtype.newbyteorder("=")
    return _run(_Levelled(name, x.shape, dtype, neighbours, erode, h), x)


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
        return _run(_IntegerExtrema(*common, math.ceil(height), working, batch=batch), x)
    # A NumPy scalar widens the arithmetic, where a Python number takes the image's dtype.
    if height > float(np.finfo(dtype).max):
        h = np.float64(height)
    elif not isinstance(h, np.number) or h.itemsize > 8:
        h = float(height)
    return _run(_FloatExtrema(*common, h, batch=batch), x)


def check_neighbours(footprint: takes.Element, ndim: int, axes: takes.Axes) -> Footprint:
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


def _shifted(x: Block, h: int, up: bool) -> Block:
    """Integers moved by `h`, but no further than the end of their range."""
    (low, high), xp = map(int, limits(x.dtype)), array_module(x)
    h = min(h, high - low)
    bits = _unsigned(xp.minimum(x, x.dtype.type(high - h)) if up else xp.maximum(x, x.dtype.type(low + h)))
    moved: Block = (xp.add if up else xp.subtract)(bits, bits.dtype.type(h)).view(x.dtype)
    return moved


def _unsigned(x: Block) -> Block:
    return x.view(f"u{x.itemsize}")


def _single_or_double(x: Block, dtype: DType) -> Block:
    return cast(x, np.promote_types(dtype, np.float32))


def _marks(residue: Block, h: Any, deep: NDArray[np.bool_]) -> Block:
    """Where the residue is at least `h`, in the entries whose range is `deep` enough."""
    marks = apply_ufunc(np.greater_equal, residue, h)
    if not deep.all():
        marks &= to_device(deep, on_gpu(marks))
    return marks.view(np.uint8)


def _none(like: Block) -> Block:
    zeros: Block = array_module(like).zeros(like.shape, np.uint8)
    return zeros
