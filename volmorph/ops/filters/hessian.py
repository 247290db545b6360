"""The eigenvalues of the Hessian, as in scikit-image."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, Calibration
from volmorph.graph.nodes.nodes import Applied, Reshaped, is_zero
from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, array_module
from volmorph.kernels.filters.feature_backend import Measure, Response
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
)
from volmorph.ops.core.declaration import Arguments, operator
from volmorph.ops.core.dispatch import deliver, in_memory, is_whole, like
from volmorph.ops.filters.filter_arguments import OneMode
from volmorph.ops.filters.hessian_call import FloatOutput, HessianCall
from volmorph.reshapes import Stacking
from volmorph.volume import node_of
from volmorph.windows import Reach, Window


def _with_channels(known: Calibration, _: Arguments) -> Calibration:
    """Add the axis of the eigenvalues, as channels, or as samples if the volume has channels already.

    Either way, later operators take that axis for a batch.
    """
    widened = known.widened(len(known.axes) + 1).with_channels(known.channels * (CHANNEL in known.names))
    name = next((name for name in (CHANNEL, SAMPLE) if name not in known.names), widened.names[0])
    return replace(widened, axes=(widened.axes[0]._replace(name=name), *widened.axes[1:]))


@operator(gives.GREY, {"sigma": 1}, calibration=_with_channels)
def hessian_eigenvalues(
    image: takes.Grey,
    sigma: Annotated[float | str | None, roles.Distance()] = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    *,
    spacing: takes.Spacing = None,
    output: FloatOutput = None,
    axes: takes.Axes = None,
) -> Any:
    """Find the eigenvalues of the Hessian of a smoothed image, which tell blobs, tubes and sheets apart.

    They lie along a new first axis, from the highest to the lowest, and are in grey values per squared unit
    of the spacing. There is one for each of the two or three `axes`. This is scikit-image's
    ``hessian_matrix_eigvals`` of ``hessian_matrix(..., use_gaussian_derivatives=True)``, but integers are not
    rescaled. A `Volume` names the new axis "c", or "s" if it has channels already.

    {parameters}
    sigma : number, optional
        The Gaussian's standard deviation in every direction: as in ``"1.5um"``, or in the steps of `spacing`
        if that is given, or else in the finest side of a voxel. By default one such side.

    See Also
    --------
    frangi : A filter for tubes that is made of these eigenvalues.
    sato : Another such filter, which keeps the contrast.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> y, x = 0.5 * np.indices((21, 21), np.float32)
    >>> saddle = volmorph.asvolume(3 * y**2 - x**2, spacing="0.5um")
    >>> print(np.asarray(volmorph.hessian_eigenvalues(saddle, "0.75um"))[:, 10, 10].round(1))
    [ 6. -2.]
    """
    x, _ = check_input(image, "image")
    if np.iterable(sigma) and not isinstance(sigma, str):
        raise TypeError(f"sigma must be one number, not {sigma!r}; for uneven voxels, give spacing")
    count = len(check_axes(axes, x.ndim))
    call, out = HessianCall.of(x, "sigma", sigma, (1,), mode, cval, spacing, output, axes, (count, *x.shape))
    parts = functools.partial(call.measure, Response(Measure.EIGENVALUES), np.array(call.finest**-2))
    if is_whole(x):
        return deliver(in_memory(parts, [x]), out)
    each = Applied.of(call.stencil("hessian", parts, count), [node_of(x)])
    stack = Stencil("stacking", _stacked_part, call.dtype, Reach.none(x.ndim), runs_on=None, located=True)
    return deliver(like([x], _Stacked.of(Stacking(count), stack, each)), out)


class _Stacked(Reshaped):
    """The results of a stencil with several, along a new first axis."""

    def constant(self, window: Window, values: Sequence[Any]) -> np.generic | None:
        return self.dtype.type(0) if is_zero(values[0]) else None


def _stacked_part(window: Window, _: Window, results: Any) -> Block:
    wanted = results.blocks[window[0]]
    stack: Block = array_module(wanted[0]).empty((len(wanted), *wanted[0].shape), wanted[0].dtype)
    for number, block in enumerate(wanted):
        stack[number] = block
    return stack
