"""What the operators on Hessians share: their checked arguments, weights and stencil."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil, several
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.filters.feature_backend import Response
from volmorph.kernels.filters.hessian import COPIES, Hessian, Scale
from volmorph.kernels.filters.linear import ring_bytes
from volmorph.ops.core import takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_output,
    check_spacing,
    flag,
    real_number,
)
from volmorph.ops.filters.filter_arguments import linear_border
from volmorph.windows import Reach, Shape

MOST_SIGMA = 1000
"""The greatest scale, in voxels."""
MOST_SCALES = 100

FloatOutput = Annotated[
    takes.Output,
    """array or dtype, optional
    The result's dtype, a float; or a NumPy or CuPy array that is filled at the call and returned. By default
    float64 for that dtype and for integers of 32 bits or more, and otherwise float32.""",
]


@dataclass(frozen=True)
class HessianCall:
    """The checked arguments of a call. Lengths count the finest side of a voxel, which is `finest` long."""

    hessian: Hessian
    sigmas: tuple[float, ...]
    finest: float
    shape: Shape
    source: DType
    dtype: DType

    @classmethod
    def of(
        cls,
        x: Any,
        name: str,
        given: Any,
        default: tuple[float, ...],
        mode: Any,
        cval: Any,
        spacing: Any,
        output: Any,
        axes: Any,
        shape: Shape,
    ) -> tuple["HessianCall", Any]:
        """Check the arguments, and also return the array to fill if there is one.

        `given` is the scales as the argument `name` has them, and `shape` is that of the result.
        """
        along = check_axes(axes, x.ndim)
        if len(along) not in (2, 3):
            raise ValueError(
                f"a Hessian takes two or three axes, but there are {len(along)}; choose them with axes="
            )
        steps = [step for step in check_spacing(spacing, along, x.ndim, "spacing") if step]
        finest, natural = min(steps), np.result_type(x.dtype, np.float32)
        sigmas = default if given is None else _checked_sigmas(given, name, finest)
        dtype, out = check_output(output, natural, shape)
        if dtype.kind != "f":
            raise TypeError(f"output has dtype {dtype}, which cannot hold the result; use 'float32'")
        working = np.result_type(natural, dtype)
        scales = tuple(_scale(sigma, [step / finest for step in steps], working) for sigma in sigmas)
        hessian = Hessian(tuple(sorted(along)), scales, linear_border(mode, cval), working)
        return cls(hessian, sigmas, finest, tuple(x.shape), x.dtype, dtype), out

    def looking_for(self, black_ridges: Any) -> tuple["HessianCall", float]:
        """Return the call for dark or bright ridges, and the sign of the Hessian that finds them.

        For bright ones scikit-image negates the image but not `cval`, so here only `cval` is negated.
        """
        sign = 1.0 if flag(black_ridges, "black_ridges") else -1.0
        border = replace(self.hessian.border, value=sign * self.hessian.border.value + 0.0)
        return replace(self, hessian=replace(self.hessian, border=border)), sign

    def measure(self, response: Response, factors: Block, block: Block) -> Block:
        """Return the responses to a block along a first axis, in the result's dtype."""
        return cast(self.hessian.measure(block, response, factors), self.dtype)

    def single(self, response: Response, factors: Block, block: Block) -> Block:
        """Do as `measure` does for a response that has one value for each voxel."""
        result: Block = self.measure(response, factors, block)[0]
        return result

    def stencil(
        self, name: str, function: Callable[..., Any], count: int = 1, located: bool = False
    ) -> Stencil:
        hessian, reach = self.hessian, [0] * len(self.shape)
        for k, axis in enumerate(hessian.axes):
            reach[axis] = 2 * max(len(scale.smooth[k]) - 1 for scale in hessian.scales)
        return Stencil(
            name,
            function,
            self.dtype if count == 1 else several(*[self.dtype] * count),
            Reach(tuple(reach), tuple(reach)),
            hessian.axes if hessian.border.mode == Mode.WRAP else (),
            extra_bytes=self.source.itemsize + COPIES * hessian.dtype.itemsize,
            located=located,
            table_bytes=functools.partial(ring_bytes, 2 * max(reach) + 1),
        )

    @property
    def batch_axes(self) -> Shape:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.hessian.axes)

    @property
    def for_norms(self) -> "HessianCall":
        """The call that finds Frangi's gamma: at the first scale alone, with no rounding of its result."""
        return replace(
            self, hessian=replace(self.hessian, scales=self.hessian.scales[:1]), dtype=self.hessian.dtype
        )


def _checked_sigmas(given: Any, name: str, finest: float) -> tuple[float, ...]:
    values = [given] if isinstance(given, str) or not np.iterable(given) else given
    sigmas = []
    for value in values:
        sigmas.append(real_number(value, name) / finest)
        if not 0.1 <= sigmas[-1] <= MOST_SIGMA:
            raise ValueError(
                f"{name} has a scale of {sigmas[-1]:g} voxels, but must be from 0.1 to {MOST_SIGMA:,}; "
                "check its unit, or for larger structures downscale the image"
            )
        if len(sigmas) > MOST_SCALES:
            raise ValueError(f"{name} has more than the limit of {MOST_SCALES} scales; take larger steps")
    if not sigmas:
        raise ValueError(f"{name} is empty; give at least one scale")
    return tuple(sigmas)


def _scale(sigma: float, steps: Sequence[float], dtype: DType) -> Scale:
    """Return the weights for a Hessian's two stages, which end where `dtype` would hardly notice the rest.

    A sampled derivative fades once its Gaussian is narrower than a voxel. On uneven voxels that would fake a
    ridge along the coarse axis, so there each is scaled to give the exact slope of a ramp.
    """
    truncate, is_uneven = 5 if dtype == np.float32 else 8, max(steps) > 1.001
    axes = []
    for step in steps:
        deviation = sigma / step / math.sqrt(2)
        deviation = max(deviation, 0.05)  # already a plain central difference; less would underflow
        radius = max(int(truncate * deviation + 0.5), 1)
        offsets = np.arange(radius + 1)
        bell = np.exp(-0.5 * (offsets / deviation) ** 2)
        bell /= 2 * bell.sum() - bell[0]
        variance = 2 * (offsets**2 * bell).sum() if is_uneven else deviation**2
        slope = -offsets * bell / (variance * step)
        # The weights of both stages together end at as many of their own deviations.
        kept = slice(2 * radius, 2 * radius + max(int(truncate * sigma / step + 0.5), 2) + 1)
        whole = np.r_[bell[:0:-1], bell]
        twice, late = (_convolved(whole, other)[kept] for other in (whole, np.r_[-slope[:0:-1], slope]))
        late[0] = 0
        axes.append([bell, slope, twice / (2 * twice.sum() - twice[0]), late])
    return Scale(*(tuple(tuple(weights.tolist()) for weights in kind) for kind in zip(*axes, strict=True)))


def _convolved(a: Block, b: Block) -> Block:
    """Do as `numpy.convolve` does, but without BLAS, whose order of sums varies with the processor."""
    total = np.zeros(len(a) + len(b) - 1)
    for at, weight in enumerate(a):
        total[at : at + len(b)] += weight * b
    return total
