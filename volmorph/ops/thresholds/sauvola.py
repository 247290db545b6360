"""Sauvola's local threshold."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, empty_like
from volmorph.kernels.core.border import Border, Mode, limits
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.kernels.filters.linear import ring_bytes
from volmorph.kernels.filters.separable import Taps, correlate
from volmorph.kernels.histogram.backend import kernels_for
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, per_axis, real_number, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.physical_units import odd_side
from volmorph.windows import Reach, Shape

MOST_WINDOW = 4095
_DOUBLE = np.dtype(np.float64)


@operator(gives.GREY, {"window_size": (3, 5, 7)})
def threshold_sauvola(
    image: takes.Grey,
    window_size: Annotated[int | str | Sequence[int | str], roles.Length(odd_side)] = 15,
    k: float = 0.2,
    r: float | None = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Find a threshold for each voxel by Sauvola's method, for an image with an uneven background.

    The threshold is ``m * (1 + k * (s / r - 1))``, where `m` and `s` are the mean and the standard deviation
    of a box around the voxel, mirrored at the edges. Where the box is flat the threshold lies below the mean,
    so the method suits dark features on a bright background, such as pores and cracks. Those are
    ``image <= threshold``.

    The result is float32 for float16 and float32, and otherwise float64. It is NaN wherever the box holds a
    value that is not finite. The sums are taken in float64 and in a fixed order, so the result is the same
    whatever the chunks and the device.

    {parameters}
    window_size : int or str, or one for each of `axes`
        The odd sides of the box, in voxels or as in ``"20um"``.
    k : number
        How far below the mean the threshold of a flat box lies, as a share of it.
    r : number, optional
        The standard deviation at which the threshold is the mean. By default, as in scikit-image, half the
        range of an integer dtype, and 1 for floats. Give it for data that does not fill that range.

    See Also
    --------
    binarize : Finds the thresholds and applies them, with ``threshold="sauvola"``.
    threshold_otsu : One threshold for the whole volume.
    white_tophat : Removes an uneven background from behind bright details.

    References
    ----------
    Sauvola and Pietikäinen, "Adaptive document image binarization", 2000.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([200, 200, 120, 200, 150, 100, 100, 40, 100]), spacing="2um")
    >>> print(np.asarray(row <= volmorph.threshold_sauvola(row, "6um"), int))
    [0 0 1 0 0 0 0 1 0]
    """
    x, source = check_input(image, "image")
    along = check_axes(axes, x.ndim)
    sides = [
        whole_number(side, "window_size", 1) for side in per_axis(window_size, len(along), "window_size")
    ]
    if not all(side % 2 and side <= MOST_WINDOW for side in sides):
        raise ValueError(f"window_size={window_size!r} must be odd, and at most {MOST_WINDOW:,} voxels")
    if not math.isfinite(weight := real_number(k, "k")):
        raise ValueError(f"k={k} must be finite")
    low, high = (-1, 1) if source.kind == "f" else limits(source)
    if not 0 < (spread := (high - low) / 2 if r is None else real_number(r, "r")) < math.inf:
        raise ValueError(f"r={r} must be finite and above zero")
    radii = {axis: side // 2 for axis, side in zip(along, sides, strict=True)}
    reach = tuple(radii.get(axis, 0) for axis in range(x.ndim))
    dtype = np.dtype(np.float32) if source.kind == "f" and source.itemsize < 8 else _DOUBLE
    function = functools.partial(_thresholds, reach, float(weight), float(spread), dtype)
    rings = functools.partial(ring_bytes, max(sides, default=1))
    return run(
        Stencil("sauvola", function, dtype, Reach(reach, reach), extra_bytes=32, table_bytes=rings), [x]
    )


def _thresholds(radii: Shape, k: float, r: float, dtype: DType, x: Block) -> Block:
    if not x.size:
        return empty_like(x, dtype)
    steps = [Taps(axis, (1.0,) * (n + 1), False, Border(Mode.MIRROR)) for axis, n in enumerate(radii) if n]
    squares = correlate(_squared(x), steps, _DOUBLE)
    sums, cells = correlate(x, steps, _DOUBLE), float(math.prod(2 * n + 1 for n in radii))
    kernels_for(x).sauvola(sums.reshape(-1), squares.reshape(-1), cells, k, r)
    return cast(sums, dtype)


def _squared(x: Block) -> Block:
    values = cast(x, _DOUBLE)
    return apply_ufunc(np.multiply, values, values)
