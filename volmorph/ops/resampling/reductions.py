"""Sums, means, standard deviations and extrema: `project`, and NumPy's functions for a `Volume`."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from volmorph.calibration import CHANNEL
from volmorph.graph.nodes.nodes import InMemory, Node
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, array_module, crop, on_gpu
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.core.digit_sums import MOST_TERMS
from volmorph.kernels.reduction.folds import METHODS, Fold
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_dtype, flag, real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import in_memory, is_whole
from volmorph.ops.resampling.arguments import check_method, numbered_axes, on_array
from volmorph.ops.resampling.folding import folded
from volmorph.volume import Volume, calibration_of, is_dask_array, marked, node_of
from volmorph.volume.numpy_functions import refuse_options
from volmorph.windows import Shape, stretch, tiles

_ChosenAxes = Annotated[int | str | Sequence[int | str] | None, roles.Axes(least=sys.maxsize)]
"""The axes to reduce. They may be named, but unlike `takes.Axes` they do not default to the spatial ones."""


@operator(
    gives.GREY,
    {},
    {"method": "mean", "axes": [0, 2], "keepdims": True},
    {"method": "std", "axes": 1},
    adapts_itself=True,
)
def project(x: takes.Grey, method: str = "max", axes: _ChosenAxes = None, *, keepdims: bool = False) -> Any:
    """Reduce a volume along some axes, by default to its maximum intensity projection.

    It gives recipes and all kinds of array what a `Volume` has as methods, such as ``volume.mean("t")``. Sums
    are kept in integers, so the result is the same bit for bit whatever the blocks and the device. Neither
    the result nor a line along `axes` needs to fit in memory.

    {parameters}
    method : {"max", "min", "sum", "mean", "std", "any", "all"}
        NumPy's function of that name, with its dtype. Labels stay labels under "max" and "min".
    axes : int, str or sequence, optional
        The axes to reduce; a `Volume`'s may be named, as in ``"yx"``. By default the first spatial axis.
    keepdims : bool
        Whether those axes stay, with a length of 1, so that the result broadcasts against `x`.

    Returns
    -------
    array
        Of the input's kind, and lazy for a dask or zarr array or a `Volume`. The other axes keep their names,
        spacing and origin.

    See Also
    --------
    profile : A table with a row for each slice, within a mask.
    downscale : Reduces cells of voxels instead of whole axes.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([[1, 5, 3], [4, 6, 2]]), axes="zx")
    >>> print(np.asarray(volmorph.project(scan)))
    [4 6 3]
    >>> print(np.asarray(volmorph.project(scan, "mean", axes="x")))
    [3. 4.]
    """

    def projected(x: Any) -> Any:
        along = calibration_of(x).spatial[:1] if axes is None else numbered_axes(x, axes)
        if axes is None and not along:
            raise ValueError(
                f"x of shape {x.shape} has no spatial axis to project along; choose one with axes="
            )
        return _along(x, _fold(x, check_method(method, METHODS), along), along, flag(keepdims, "keepdims"))

    return on_array(projected, x)


def summed(
    a: Volume, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, **more: Any
) -> Any:
    return _as_numpy("sum", a, axis, keepdims, dtype, out=out, **more)


def mean(
    a: Volume, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, **more: Any
) -> Any:
    return _as_numpy("mean", a, axis, keepdims, dtype, out=out, **more)


def std(
    a: Volume,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
    **more: Any,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction are two names for the same number; give only one")
    ddof = real_number(ddof if correction is None else correction, "ddof")
    return _as_numpy("std", a, axis, keepdims, dtype, ddof, out=out, **more)


def _extreme(
    method: str, a: Volume, axis: Any = None, out: None = None, keepdims: bool = False, **more: Any
) -> Any:
    return _as_numpy(method, a, axis, keepdims, out=out, **more)


least, greatest, any_set, all_set = (
    functools.partial(_extreme, name) for name in ("min", "max", "any", "all")
)


def of_all_voxels(x: Volume, method: Any) -> Passes[np.generic]:
    """Reduce a whole volume to one number, by passes that can join others."""
    fold = _fold(x, check_method(method, METHODS), tuple(range(x.ndim)))
    return (yield from _number(node_of(x), fold)) if x.size else _of_nothing(fold)


def _as_numpy(
    method: str, x: Any, axis: Any, keepdims: Any, dtype: Any = None, ddof: float = 0, **refused: Any
) -> Any:
    """Reduce as NumPy does: to a number at the call if no axis is left, and else to a lazy `Volume`."""
    if refused.pop("where", True) is not True:
        raise TypeError(
            f"numpy.{method} of a Volume takes no where=; replace the other voxels first with numpy.where, "
            "or for statistics inside a mask use volmorph.measure or volmorph.profile"
        )
    refuse_options(method, **refused)
    axes = tuple(range(x.ndim)) if axis is None else numbered_axes(x, axis)
    fold, keepdims = _fold(x, method, axes, dtype, ddof), flag(keepdims, "keepdims")
    if keepdims or len(axes) < x.ndim:
        return _along(x, fold, axes, keepdims)
    return complete(_number(node_of(x), fold)) if x.size else _of_nothing(fold)


def _fold(x: Any, method: str, axes: Shape, dtype: Any = None, ddof: float = 0) -> Fold:
    source, count = check_dtype(x.dtype, "x"), math.prod(x.shape[axis] for axis in axes)
    if not count and method in ("min", "max"):
        raise ValueError(
            f"x of shape {x.shape} has no voxels along the axes {axes}, and so no {method} there"
        )
    if dtype is None:  # NumPy itself settles it.
        return Fold(method, source, getattr(np.ones(1, source), method)().dtype, count, ddof)
    result = check_dtype(np.dtype(dtype), "dtype")
    if result.kind != "f" and (result.kind == "b" or source.kind == "f" or method != "sum"):
        raise TypeError(
            f"dtype={result} cannot hold the {method} of {source}; use a float, and convert the result"
        )
    return Fold(method, source, result, count, ddof)


def _along(x: Any, fold: Fold, axes: Shape, keepdims: bool) -> Any:
    """Reduce along some axes, and return an array of the input's kind."""
    axes = tuple(sorted(axes))
    shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes)
    if is_whole(x):
        return in_memory(functools.partial(_of_block, fold, axes, shape), [x])
    source = node_of(x)
    node = (
        folded(source, fold, axes, keepdims)
        if x.size
        else InMemory.of(np.broadcast_to(_of_nothing(fold), shape))
    )
    node = node.made_by(
        "reduce", x=source, method=fold.method, axes=axes, dtype=fold.dtype, ddof=fold.ddof, shape=shape
    )
    if not isinstance(x, Volume):
        return Volume(node).data if is_dask_array(x) else np.asarray(Volume(node))
    # An axis that stays keeps its spacing, so that arithmetic with the input finds no conflict.
    index = [0 if k in axes and not keepdims else range(1) for k in range(x.ndim)]
    calibration = calibration_of(x)
    is_across_channels = any(x.axes[k] == CHANNEL and x.shape[k] != 1 for k in axes)
    reduced = calibration.sliced(index).with_channels(() if is_across_channels else x.channels)
    if fold.method not in ("min", "max", "mean"):
        reduced = reduced.without_windows()
    return marked(
        Volume(node, x._calibration and reduced), x.holds if fold.method in ("min", "max") else "grey"
    )


def _of_block(fold: Fold, axes: Shape, shape: Shape, block: Block) -> Block:
    if not block.size:
        return array_module(block).full(shape, _of_nothing(fold), fold.dtype)  # type: ignore[no-any-return]
    return fold.whole(block, axes).reshape(shape)


def _of_nothing(fold: Fold) -> np.generic:
    """Return NumPy's result for a reduction of no voxels."""
    value = np.nan if fold.method in ("mean", "std") else fold.method == "all"
    return np.array(value, fold.dtype)[()]  # type: ignore[return-value]


def _number(node: Node, fold: Fold) -> Passes[np.generic]:
    """Reduce all voxels to one number. Blocks are summarised where they lie, so nothing goes to scratch."""
    centre = (yield from _number(node, fold.mean)) if fold.method == "std" else None
    summarise = functools.partial(_summary, fold, centre)
    reduction = Reduction(
        f"finding the {fold.method}", summarise, fold.merged_list, extra_bytes=fold.copied_bytes
    )
    total = yield from Reduce.of(reduction, [node])
    number: np.generic = fold.finished(fold.merged_list([total]))[0]
    return number


def _summary(fold: Fold, centre: np.generic | None, block: Block) -> Block:
    centres = None if centre is None else to_device(np.array([centre]), on_gpu(block))
    axes = tuple(range(block.ndim))
    parts = (crop(block, tile) for tile in tiles(block.shape, stretch(block.shape, MOST_TERMS)))
    return fold.merged_list([np.array(to_host(fold.partial(part, axes, centres))) for part in parts])
