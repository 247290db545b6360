"""Non-local means, as scikit-image's fast mode computes them."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.filters.feature_backend import EXP_SLOPE, Search
from volmorph.kernels.filters.nl_means import nl_means, padding_bytes
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    check_output,
    flag,
    per_axis,
    real_number,
    whole_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.physical_units import odd_side
from volmorph.windows import Reach

MOST_PATCH = 21
MOST_DISTANCE = 100
MOST_OFFSETS = 41**3
_MOST_TRIED = 2**29
"""Constant blocks are skipped only if finding their result takes at most so many comparisons."""


@operator(gives.GREY, {"patch_size": 3, "patch_distance": 1, "h": 5000, "sigma": 2000}, keeps_windows=True)
def denoise_nl_means(
    image: takes.Grey,
    patch_size: Annotated[int | str | Sequence[int | str], roles.Length(odd_side)] = 7,
    patch_distance: Annotated[int | str | Sequence[int | str], roles.Length(int)] = 11,
    h: float = 0.1,
    fast_mode: bool = True,
    sigma: float = 0.0,
    *,
    preserve_range: bool = True,
    output: takes.Output = None,
    axes: takes.Axes = None,
) -> Any:
    """Remove noise and keep edges, by non-local means.

    Each voxel becomes a mean of the nearby voxels whose surroundings look like its own, along up to three
    `axes`. Unlike scikit-image, it never rescales integers: `h` and `sigma` are in the image's own grey
    values, and the result keeps the dtype, rounded to the nearest. NaN and infinities stay where they are,
    and do not spread.

    {parameters}
    patch_size : int or sequence of int
        The side of the patches that are compared, in voxels or as in ``"5um"``. An even one is raised by 1.
    patch_distance : int or sequence of int
        How far along each axis to look for similar patches. The time grows with the number of patches, so
        in 3-D 3 to 5 serves better than the default.
    h : number
        The difference in grey values up to which patches count as alike. A larger one smooths more. Start
        with 0.7 times the standard deviation of the noise. For integers it must be at least 1.
    fast_mode : bool
        It must be True. scikit-image's slow mode is not offered.
    sigma : number
        The standard deviation of the noise, if it is known. What it adds to a difference is then ignored.
    preserve_range : bool
        For integers it must be True.

    See Also
    --------
    median_filter : Much quicker, but it rounds corners.
    gaussian_filter : Quicker still, but it blurs edges.

    References
    ----------
    Buades, Coll and Morel, "A non-local algorithm for image denoising", 2005.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> edge = volmorph.asvolume(np.uint16([102, 98, 101, 99, 100, 902, 898, 901, 899, 900]), spacing="1um")
    >>> print(np.asarray(volmorph.denoise_nl_means(edge, patch_size=1, patch_distance="4um", h=20)))
    [100 100 100 100 100 900 900 900 900 900]
    """
    x, source = check_input(image, "image")
    along = check_axes(axes, x.ndim)
    if not 1 <= len(along) <= 3:
        raise ValueError(
            f"patches may have one to three axes, but there are {len(along)}; choose them with axes="
        )
    if not flag(fast_mode, "fast_mode"):
        raise ValueError("fast_mode=False is not offered; leave it out to use the fast mode")
    dtype, out = check_output(output, source, x.shape)
    strength, noise = _grey_values(h, sigma, source, flag(preserve_range, "preserve_range"))
    sides, distances = _sizes(patch_size, patch_distance, along)
    # scikit-image leaves out the first cell along each axis, but divides by the whole patch.
    cells, ones = [max(side - 1, 1) for side in sides], (1,) * (3 - len(along))
    search = Search(
        (*ones, *cells),
        (0,) * len(ones) + tuple(distances),
        2 * noise**2 * math.prod(cells),
        EXP_SLOPE / (strength**2 * math.prod(sides)),
    )
    is_moderate = strength >= 1e-12 and max(strength, noise) <= 1e12
    working = np.result_type(
        source, np.float32 if is_moderate else np.float64, dtype if dtype.kind == "f" else "f4"
    )
    ordered, reach = tuple(sorted(along)), [0] * x.ndim
    for axis, side, distance in zip(ordered, sides, distances, strict=True):
        reach[axis] = distance + side // 2
    tried = math.prod(2 * d + 1 for d in distances) * math.prod(2 * r + 1 for r in reach)
    stencil = Stencil(
        "non-local means",
        functools.partial(nl_means, ordered, search, working, dtype),
        dtype,
        Reach(tuple(reach), tuple(reach)),
        extra_bytes=(3 if dtype.kind == "f" or (dtype == source and dtype.itemsize <= 2) else 5)
        * working.itemsize,
        table_bytes=functools.partial(padding_bytes, ordered, search, working),
        is_pure=tried <= _MOST_TRIED,
    )
    return run(stencil, [x], out)


def _grey_values(h: Any, sigma: Any, dtype: DType, preserve_range: bool) -> tuple[float, float]:
    """Return `h` and `sigma` as floats, and refuse values that were meant for a rescaled image."""
    strength, noise = float(real_number(h, "h")), float(real_number(sigma, "sigma"))
    if dtype.kind == "b":
        raise TypeError("image is a mask, which has no grey values to average; use median_filter")
    if not 1e-100 <= strength <= 1e100:
        raise ValueError(f"h={h!r} must be positive and finite, from 1e-100 to 1e100")
    if not 0 <= noise <= 1e100:
        raise ValueError(f"sigma={sigma!r} must be from 0 to 1e100")
    if dtype.kind != "f" and (strength < 1 or not preserve_range):
        fault = (
            f"h={h!r} is under one grey value" if preserve_range else "preserve_range=False is not offered"
        )
        raise ValueError(
            f"{fault}: an image of {dtype} is never rescaled, so h and sigma are in its own grey values. "
            "Start with 0.7 times the standard deviation of the noise. After scikit-image's rescaling, "
            f"h={strength:g} would stand for h={strength * np.iinfo(dtype).max:g} here"
        )
    return strength, noise


def _sizes(patch_size: Any, patch_distance: Any, axes: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Return the odd sides of a patch, and the distances of the search, along the sorted axes."""

    def in_order(given: Any, name: str, least: int, most: int) -> list[int]:
        values = [whole_number(value, name, least) for value in per_axis(given, len(axes), name)]
        if max(values) > most:
            raise ValueError(
                f"{name}={given!r} is over the limit of {most} voxels; give less, or downscale first"
            )
        return [value for _, value in sorted(zip(axes, values, strict=True))]

    sides = in_order(patch_size, "patch_size", 1, MOST_PATCH)
    distances = in_order(patch_distance, "patch_distance", 0, MOST_DISTANCE)
    if (offsets := math.prod(2 * distance + 1 for distance in distances)) > MOST_OFFSETS:
        raise ValueError(
            f"patch_distance={patch_distance!r} compares each voxel with {offsets:,} others, over the "
            f"limit of {MOST_OFFSETS:,}; in 3-D, 3 to 5 is usual"
        )
    return [side | 1 for side in sides], distances
