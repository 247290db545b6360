"""Removes a profile about an axis, such as the cupping that beam hardening leaves in a CT scan."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.polynomial import legendre

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, DType, empty_like
from volmorph.kernels.filters.feature_backend import RINGS, Rings
from volmorph.kernels.filters.radial import SUMS_BYTES, RingSums, corrected, ring_sums
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    check_output,
    check_spacing,
    flag,
    per_axis,
    real_number,
    whole_number,
    with_mask,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.physical_units import lengths_in_voxels
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.masks.cylinder import AxisOfRotation, axis_of_rotation
from volmorph.windows import Reach, Shape, Window, corner_of

MOST_DEGREE = 12
MOST_ENTRIES = 1024

Sums = dict[Shape, RingSums]
"""The sums over the rings around the axis, by the index of their batch entry."""


def _centre_in_voxels(given: Mapping[str, Any], axes: Shape, calibration: Calibration) -> list[float]:
    across = [calibration.axes[k] for k in _profile_axes(given.get("axis", -3), axes)[-2:]]
    return list(map(float, lengths_in_voxels("centre", given["centre"], given["centre"], across)))


@operator(gives.GREY, {"mask": ...}, {"degree": 2, "output": "float32"}, keeps_windows=True)
def flatten_radial(
    image: takes.Grey,
    mask: Annotated[Any, roles.Input(gives.MASK)] = None,
    degree: int = 4,
    *,
    method: str = "subtract",
    axis: AxisOfRotation = -3,
    centre: Annotated[Sequence[float | str] | None, roles.Converted(_centre_in_voxels)] = None,
    everywhere: bool = False,
    spacing: takes.Spacing = None,
    output: takes.Output = None,
    axes: takes.Axes = None,
) -> Any:
    """Correct beam hardening, by removing the trend of the grey values with their distance from an axis.

    The profile is a polynomial, fitted by least squares to the finite voxels in the mask, whose mean is kept.
    It is the same all along the axis, and each time, channel or other batch entry gets its own. The result
    keeps the dtype; integers are rounded to the nearest, and saturate. A lazy result reads the input twice.

    {parameters}
    mask : array, optional
        The voxels that should be equally bright, such as one material or the whole of an even sample. It
        broadcasts to the image. By default all voxels, which is right only if the image holds no air.
    degree : int
        The degree of the polynomial, up to 12.
    method : str
        "subtract" removes the profile as an offset. "divide" removes it as a gain, so zero stays zero.
    axis : int or str
        The axis of rotation, by its number or its name. It is one of the last three `axes`, and by default
        the first of them. With only two `axes`, it stands on their plane.
    centre : (number, number), optional
        Where the axis crosses a slice, along the two other axes in their order: as indices, which may be
        fractions, or as lengths from the first voxel. By default the middle.
    everywhere : bool
        Whether to correct the voxels outside the mask too. Beyond the radii that the mask has, the profile
        keeps its last value.

    See Also
    --------
    cylinder_mask : The field of view of a scan.
    profile : The mean of each slice along an axis, which shows a trend along it.
    white_tophat : Removes an uneven background of any shape from behind small details.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> y, x = np.indices((5, 5)) - 2
    >>> cupped = volmorph.asvolume(np.uint16(100 + 5 * (y**2 + x**2)), spacing="2um")
    >>> print(np.asarray(volmorph.flatten_radial(cupped, degree=2)[2]))
    [120 120 120 120 120]
    """
    x, source = check_input(image, "image")
    inputs, along = with_mask(x, mask), check_axes(axes, x.ndim)
    dtype, out = check_output(output, source, x.shape)
    if dtype.kind == "b":
        raise TypeError("the result would be a mask, which holds no grey values; pass output='float32'")
    if method not in ("subtract", "divide"):
        raise ValueError(f"method={method!r} is unknown; use 'subtract' or 'divide'")
    if whole_number(degree, "degree", 0) > MOST_DEGREE:
        raise ValueError(f"degree={degree} is over the limit of {MOST_DEGREE}; 2 to 6 is usual")
    own = _profile_axes(axis_of_rotation(axis, x.ndim), along)
    steps = check_spacing(spacing, along, x.ndim, "spacing")
    rings = _rings(centre, [x.shape[k] for k in own[-2:]], [steps[k] for k in own[-2:]])
    flattening = _Flattening(
        own, tuple(x.shape), rings, int(degree), method == "divide", flag(everywhere, "everywhere"), dtype
    )
    if (entries := math.prod(x.shape[k] for k in flattening.batch_axes)) > MOST_ENTRIES:
        raise ValueError(
            f"image has {entries:,} batch entries, each with its own profile, over the limit of "
            f"{MOST_ENTRIES:,}; take it in parts"
        )
    return run_global("flattening", flattening.whole, flattening.by_passes, dtype, inputs, out)


def _profile_axes(axis: Any, axes: Shape) -> Shape:
    """Return the axis of rotation, unless there are only two axes, and then the two across it."""
    last, given = sorted(axes)[-3:], whole_number(axis, "axis")
    if len(last) < 2:
        raise ValueError(f"a radial profile needs two or three axes, but image has {len(last)} to work along")
    if given not in ((-3, -2, -1, *last) if len(last) == 3 else (-3,)):
        raise ValueError(
            f"axis={axis} must be one of the last three axes to work along; with two, leave it out"
        )
    along = None if len(last) == 2 else last[given] if given < 0 else given
    return tuple(sorted(last, key=lambda k: k != along))


def _rings(centre: Any, lengths: Sequence[int], steps: Sequence[float]) -> Rings:
    """Return rings that reach to the farthest corner of a slice."""
    given = [(n - 1) / 2 for n in lengths] if centre is None else per_axis(centre, 2, "centre")
    middle = [float(real_number(value, "centre")) for value in given]
    if not all(-4 * n - 1 <= at <= 5 * n for at, n in zip(middle, lengths, strict=True)):
        raise ValueError(f"centre={centre!r} is far outside a slice of {tuple(lengths)}; check its unit")
    corner = [max(at, n - 1 - at) * step for at, n, step in zip(middle, lengths, steps, strict=True)]
    width = (math.hypot(*corner) or 1) / RINGS
    return Rings(0, 0, middle[0], middle[1], steps[0] / width, steps[1] / width)


@dataclass(frozen=True)
class _Flattening:
    """The checked arguments of a call, and its two stages: fitting the profiles, and correcting by them."""

    axes: Shape
    shape: Shape
    rings: Rings
    degree: int
    divides: bool
    everywhere: bool
    dtype: DType

    @property
    def batch_axes(self) -> Shape:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.axes)

    def whole(self, block: Block, *mask: Block) -> Block:
        if not block.size:
            return empty_like(block, self.dtype)
        return self._correct(self._profiles(self._sums(block, *mask)), (0,) * block.ndim, block, *mask)

    def by_passes(self, _: Run, *inputs: Node) -> Passes[Node]:
        # A block's sums are not small beside its voxels if it holds many thin batch entries.
        entry = math.prod(min(n, c) for n, c in zip(self.shape, inputs[0].chunks or self.shape, strict=True))
        entry //= math.prod(min(self.shape[k], (inputs[0].chunks or self.shape)[k]) for k in self.batch_axes)
        copies = 2 * max(inputs[0].dtype.itemsize, 4 * (inputs[0].dtype == np.float16)) + 2
        each = copies + (4 * SUMS_BYTES // entry if self.batch_axes else 0)
        reduction = Reduction("fitting the profile", self._sums, _total, True, each, assumed={})
        profiles = self._profiles((yield from Reduce.of(reduction, inputs)))
        function, reach = functools.partial(self._correct_window, profiles), Reach.none(len(self.shape))
        each = copies + max(self.dtype.itemsize, 4)
        stencil = Stencil("flattening", function, self.dtype, reach, extra_bytes=each, located=True)
        return Applied.of(stencil, inputs[:1] if self.everywhere else inputs)

    def _sums(self, block: Block, *mask: Block, origin: Shape | None = None) -> Sums:
        corner = origin or (0,) * block.ndim
        found = ring_sums(block, is_nonzero(mask[0]) if mask else None, self.axes, self._rings_at(corner))
        entries = itertools.product(*(range(corner[k], corner[k] + block.shape[k]) for k in self.batch_axes))
        return dict(zip(entries, found, strict=True))

    def _profiles(self, sums: Sums) -> Block:
        """Return what to add or to multiply by, for each batch entry and at the edge of each ring."""
        profiles = np.full([*(self.shape[k] for k in self.batch_axes), RINGS + 1], float(self.divides))
        for entry, each in sums.items():
            means, counts = each.means()
            if not counts.any():
                continue
            mean, fitted = _fit(means, counts, self.degree)
            if self.divides and not (fitted * np.sign(mean) > 0).all():
                raise ValueError(
                    "method='divide' needs a profile that stays clear of zero, but the fit goes from "
                    f"{fitted.min():g} to {fitted.max():g}; leave the air out with a mask, or use 'subtract'"
                )
            profiles[entry] = mean / fitted if self.divides else mean - fitted
        return profiles

    def _correct_window(self, profiles: Block, window: Window, _: Window, *blocks: Block) -> Block:
        return self._correct(profiles[tuple(window[k] for k in self.batch_axes)], corner_of(window), *blocks)

    def _correct(self, profiles: Block, corner: Shape, block: Block, *mask: Block) -> Block:
        inside = is_nonzero(mask[0]) if mask and not self.everywhere else None
        rings, own = self._rings_at(corner), np.ascontiguousarray(profiles)
        return corrected(block, inside, self.axes, rings, own, self.divides, self.dtype)

    def _rings_at(self, corner: Shape) -> Rings:
        return self.rings._replace(first_row=corner[self.axes[-2]], first_column=corner[self.axes[-1]])


def _total(parts: Sequence[Sums]) -> Sums:
    entries = sorted({entry for part in parts for entry in part})
    return {entry: RingSums.total([part[entry] for part in parts if entry in part]) for entry in entries}


def _fit(means: Block, counts: Block, degree: int) -> tuple[float, Block]:
    """Return the mean of all voxels, and the polynomial's value at the edge of each ring."""
    held = np.flatnonzero(counts)
    shares, values = counts[held] / counts.sum(), means[held]
    mean = math.fsum(shares * values)
    middle, half = (held[0] + held[-1] + 1) / 2, (held[-1] + 1 - held[0]) / 2
    degree, weights = min(degree, len(held) - 1), np.sqrt(shares)
    terms = legendre.legvander((held + 0.5 - middle) / half, degree) * weights[:, None]
    coefficients = np.linalg.lstsq(terms, (values - mean) * weights, rcond=1e-9)[0]
    return mean, mean + legendre.legval(((np.arange(RINGS + 1) - middle) / half).clip(-1, 1), coefficients)
