"""The ridge filters of Frangi and of Sato, as in scikit-image."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, crop
from volmorph.kernels.filters.feature_backend import Measure, Response
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_input,
    real_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run, run_global
from volmorph.ops.filters.filter_arguments import OneMode
from volmorph.ops.filters.hessian_call import FloatOutput, HessianCall
from volmorph.windows import Shape, Window

_DEFAULT_SIGMAS = (1, 3, 5, 7, 9)

Sigmas = Annotated[
    float | str | Sequence[float | str] | None,
    roles.Distance(several=True),
    """number or sequence of numbers, optional
    The scales, each about the radius of the ridges that it finds: as in ``"1.5um"``, or in the steps of
    `spacing` if that is given, or else in the finest side of a voxel. By default 1, 3, 5, 7 and 9 sides.""",
]
BlackRidges = Annotated[
    bool,
    """bool
    Whether to find dark ridges on a bright background. Pass False for bright ones, as in fluorescence.""",
]


@operator(gives.GREY, {"sigmas": [1, 1.5]}, {"sigmas": [1], "axes": [1, 2], "black_ridges": False})
def frangi(
    image: takes.Grey,
    sigmas: Sigmas = None,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    gamma: float | None = None,
    black_ridges: BlackRidges = True,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    spacing: takes.Spacing = None,
    output: FloatOutput = None,
    axes: takes.Axes = None,
) -> Any:
    """Enhance tubes, such as vessels and neurites, with Frangi's filter.

    The result says how much each voxel looks like part of a tube, from 0 to 1, at the scale that fits best.
    It works along two or three `axes`. Unlike scikit-image's filter, it follows the spacing of the voxels.
    Without `gamma`, a lazy result reads the input once more to find it.

    {parameters}
    alpha : number
        The smaller it is, the more sheets count as tubes. It has no effect in 2-D.
    beta : number
        The larger it is, the more blobs count as tubes.
    gamma : number, optional
        The norm of the Hessian below which structure is taken for noise, in grey values per squared unit of
        the spacing. By default half of its greatest finite value in the whole volume at the first of
        `sigmas`; each time, channel or other batch entry gets its own.

    See Also
    --------
    sato : A filter for tubes that keeps the contrast, and needs only one pass.
    hessian_eigenvalues : What this filter is made of.
    hysteresis_threshold : Turns the result into a mask, and keeps the faint parts of bright tubes.

    References
    ----------
    Frangi, Niessen, Vincken and Viergever, "Multiscale vessel enhancement filtering", 1998.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> image = np.zeros((21, 21), np.float32)
    >>> image[5, 3:18] = image[15, 10] = 1  # a line and a dot
    >>> tubes = volmorph.frangi(volmorph.asvolume(image, spacing="2um"), ["2um"], black_ridges=False)
    >>> print(np.asarray(tubes)[[5, 15], 10].round(1))
    [0.9 0.1]
    """
    x, _ = check_input(image, "image")
    call, out = HessianCall.of(
        x, "sigmas", sigmas, _DEFAULT_SIGMAS, mode, cval, spacing, output, axes, x.shape
    )
    plate, blob = (0.5 / _positive(value, name) ** 2 for name, value in (("alpha", alpha), ("beta", beta)))
    call, sign = call.looking_for(black_ridges)
    response = Response(Measure.FRANGI, sign, plate, blob)
    if gamma is None:
        whole = functools.partial(_frangi_whole, call, response)
        solve = functools.partial(_frangi_by_passes, call, response)
        return run_global("frangi", whole, solve, call.dtype, [x], out)
    factor = _noise_factors(np.array(_positive(gamma, "gamma") * call.finest**2))
    return run(call.stencil("frangi", functools.partial(call.single, response, factor)), [x], out)


@operator(gives.GREY, {"sigmas": [1, 1.5]})
def sato(
    image: takes.Grey,
    sigmas: Sigmas = None,
    black_ridges: BlackRidges = True,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    *,
    spacing: takes.Spacing = None,
    output: FloatOutput = None,
    axes: takes.Axes = None,
) -> Any:
    """Enhance tubes, such as vessels and neurites, with Sato's filter.

    The result is the curvature of the grey values across a tube, times the squared scale, at the scale that
    fits best. It is in grey values, whatever the unit of the spacing. It works along two or three `axes`.
    Unlike scikit-image's filter, it follows the spacing of the voxels.

    {parameters}

    See Also
    --------
    frangi : A filter for tubes that also rejects blobs.
    hessian_eigenvalues : What this filter is made of.

    References
    ----------
    Sato and others, "Three-dimensional multi-scale line filter for segmentation and visualization of
    curvilinear structures in medical images", 1998.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> line = np.zeros((9, 9), np.float32)
    >>> line[:, 4] = 100
    >>> tubes = volmorph.sato(volmorph.asvolume(line, spacing="2um"), ["2um"], black_ridges=False)
    >>> print(np.asarray(tubes)[4, 2:7].round())
    [ 0.  3. 35.  3.  0.]
    """
    x, _ = check_input(image, "image")
    call, out = HessianCall.of(
        x, "sigmas", sigmas, _DEFAULT_SIGMAS, mode, cval, spacing, output, axes, x.shape
    )
    call, sign = call.looking_for(black_ridges)
    factors = np.square(call.sigmas)[:, None]
    function = functools.partial(call.single, Response(Measure.SATO, sign), factors)
    return run(call.stencil("sato", function), [x], out)


def _positive(value: Any, name: str) -> float:
    if not 1e-100 <= (number := real_number(value, name)) <= 1e100:
        raise ValueError(f"{name}={value!r} must be positive and finite, from 1e-100 to 1e100")
    return float(number)


def _noise_factors(gammas: Block) -> Block:
    """Return Frangi's ``1 / (2 * gamma**2)``. A flat image has gamma 0, for which scikit-image takes 1."""
    with np.errstate(over="ignore", divide="ignore"):
        factors: Block = np.minimum(0.5 / np.where(gammas > 0, gammas, 1).astype(np.float64) ** 2, 1e300)
    return factors


def _norms(call: HessianCall, block: Block) -> Block:
    return call.for_norms.single(Response(Measure.NORM), np.ones(()), block)


def _frangi_whole(call: HessianCall, response: Response, block: Block) -> Block:
    greatest = call.hessian.greatest_norms(_norms(call, block)) if block.size else np.ones(())
    return call.single(response, _noise_factors(greatest / 2), block)


def _frangi_by_passes(call: HessianCall, response: Response, _: Run, source: Node) -> Passes[Node]:
    batch = tuple(call.shape[axis] for axis in call.batch_axes)
    is_batch = math.prod(batch) > 1
    norms = Applied.of(call.for_norms.stencil("hessian", functools.partial(_norms, call)), [source])
    reduction = Reduction(
        "finding gamma",
        functools.partial(_greatest_norms, call),
        _greatest,
        located=is_batch,
        extra_bytes=norms.dtype.itemsize,
        assumed=np.ones(batch),
    )
    factors = _noise_factors((yield from Reduce.of(reduction, [norms])) / 2)
    if is_batch:
        function = functools.partial(_frangi_of_entries, call, response, factors)
    else:
        function = functools.partial(call.single, response, factors.reshape(()))
    return Applied.of(call.stencil("frangi", function, located=is_batch), [source])


def _greatest_norms(call: HessianCall, norms: Block, origin: Shape | None = None) -> Block:
    """Return the greatest norm of each of the volume's batch entries, or 0 for one that the block lacks."""
    found, axes = np.zeros([call.shape[axis] for axis in call.batch_axes], norms.dtype), call.batch_axes
    starts = origin or (0,) * norms.ndim
    own = crop(found, tuple(slice(starts[axis], starts[axis] + norms.shape[axis]) for axis in axes))
    own[...] = call.hessian.greatest_norms(norms).reshape(own.shape)
    return found


def _greatest(parts: Sequence[Block]) -> Block:
    return np.asarray(functools.reduce(np.maximum, parts))


def _frangi_of_entries(
    call: HessianCall, response: Response, factors: Block, window: Window, _: Window, x: Block
) -> Block:
    return call.single(response, factors[tuple(window[axis] for axis in call.batch_axes)].reshape(-1), x)
