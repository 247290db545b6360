"""A user's own function, with the halos of the built-in operators."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, array_module, empty_like, on_gpu
from volmorph.ops.core import gives, own_function, takes
from volmorph.ops.core.arguments import check_axes, check_dtype, flag, is_lazy, per_axis
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.own_function import OwnFunction, are_several, by_axis, on_inputs, whole_voxels
from volmorph.ops.core.physical_units import axis_numbers
from volmorph.tensors import numpy_dtype, plain
from volmorph.volume import Volume, calibration_of, is_dask_array, is_volume, node_of, shared_calibration
from volmorph.windows import Reach, Window, whole


@operator(gives.GREY, {"func": functools.partial(np.gradient, axis=0), "reach": 1}, adapts_itself=True)
def map_windows(
    func: Annotated[Callable[..., Any], own_function.Function()],
    x: takes.Grey,
    reach: int | str | Sequence[int | str | Sequence[int | str]],
    *,
    dtype: DTypeLike | None = None,
    wrap: bool = False,
    axes: takes.Axes = None,
    position: own_function.Position = False,
    key: own_function.Key = None,
) -> Any:
    """Apply a function of your own block by block, with halos, so that the result equals ``func(x)``.

    `func` gets a block with its real neighbours, cut off at the edges of the volume, where it applies its own
    border rule. The halo is cropped from what it returns. Input in memory is passed to it whole, at the call.
    On lazy input it runs when the result is computed, on blocks whose size follows the memory budget.

    {parameters}
    func : callable
        From an array of each input to one of the same shape. It gets its own copies, in NumPy unless `x`
        holds CuPy arrays.
    x : array, or a tuple of arrays of one shape
        NumPy, CuPy, dask, zarr or `Volume`. Arrays in memory are stacked into one, as NumPy would, if `func`
        can be called with one argument.
    reach : int or str, or for each of `axes` one or a pair (before, after)
        How far from a voxel `func` reads, in voxels or as a length such as ``"2um"``, which is rounded up.
        If it reflects at the border, give the greater on both sides.
    dtype : dtype, optional
        What to cast the result to. For lazy input without it, `func` is tried at the call on a few ones.
    wrap : bool
        Whether halos go on from the other side of the volume, for a `func` that wraps around. A `position`
        may then stick out of the volume.
    axes : sequence of int, optional
        The axes that `func` sees; it is called for each entry of the others. A `Volume`'s may be named, as
        in ``"yx"``. By default all, time and channels included.

    Returns
    -------
    array
        NumPy, CuPy and torch input gives the same kind. A dask array gives a lazy dask array, and a `Volume`
        or zarr array a lazy `Volume` with the same axes and spacing.

    See Also
    --------
    segment_blocks : For a function that gives each object an id.
    correlate : For a weighted sum of neighbours.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.float32([0, 1, 4, 9]), spacing="2um")
    >>> print(np.asarray(volmorph.map_windows(np.gradient, row, reach="2um")))
    [1. 2. 4. 5.]
    >>> print(np.asarray(volmorph.map_windows(np.maximum, (row, 5 - row), reach=0)))
    [5. 4. 4. 9.]
    """
    own_function.require_function(func, "func, x, reach")

    def mapped(inputs: list[Any]) -> Any:
        own_function.require_one_shape(inputs)
        first, ndim = inputs[0], inputs[0].ndim
        shared = shared_calibration(inputs, first.shape)
        calibration = shared or calibration_of(first)
        along = check_axes(None if axes is None else axis_numbers(axes, calibration.names), ndim)
        pairs = [
            [
                whole_voxels("reach", n, axis, calibration, 0)
                for n in per_axis(plain(pair, "reach"), 2, "reach")
            ]
            for axis, pair in enumerate(by_axis("reach", reach, along, ndim, 0))
        ]
        halo = Reach(tuple(before for before, _ in pairs), tuple(after for _, after in pairs))
        own = OwnFunction(func, key, tuple(sorted(along)), flag(position, "position"))
        stencil = _stencil(own, inputs, halo, numpy_dtype(dtype), wrap)
        if not isinstance(result := run(stencil, inputs), Volume):
            return result
        node = node_of(result)
        if key is not None:
            how = {"func": own.tagged_by, "reach": pairs, "wrap": bool(wrap), "casts": dtype is not None}
            node = node.made_by("map_windows", x=tuple(map(node_of, inputs)), **how)
        return Volume(node, shared)

    return on_inputs(mapped, x, are_several(x) and not _is_stack(func, x))


def _is_stack(func: Callable[..., Any], arrays: Sequence[Any]) -> bool:
    """Whether the arrays are meant as the entries of one, because `func` takes no more."""
    has_lazy = any(is_lazy(each) or is_volume(each) for each in arrays)
    return _takes(func, 1) and not (has_lazy and len(arrays) > 1 and _takes(func, len(arrays)))


def _takes(func: Callable[..., Any], count: int) -> bool:
    """Whether `func` can be called with so many arrays. Without a signature, it is assumed that it can."""
    if isinstance(func, np.ufunc):
        return func.nin == count
    try:
        signature = inspect.signature(func)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*[None] * count, **({"position": ()} if "position" in signature.parameters else {}))
    except TypeError:
        return False
    return True


def _stencil(own: OwnFunction, inputs: Sequence[Any], reach: Reach, dtype: Any, wrap: bool) -> Stencil:
    if dtype is not None:
        result = check_dtype(np.dtype(dtype), "the result")
    else:
        result = _probe(own, inputs, reach) if is_lazy(inputs[0]) else inputs[0].dtype
    expected = result if dtype is not None or is_lazy(inputs[0]) else None
    function = functools.partial(_located if own.takes_position else _call, own, expected, dtype is not None)
    extra_bytes = sum(each.dtype.itemsize for each in inputs) + 2 * result.itemsize
    options: dict[str, Any] = {"runs_on": "host", "located": own.takes_position, "is_pure": False}
    return Stencil("map-windows", function, result, reach, own.along if wrap else (), extra_bytes, **options)


def _probe(own: OwnFunction, inputs: Sequence[Any], reach: Reach) -> DType:
    """Return the dtype of the function's result, by trying it on a small array of ones."""
    spans = zip(reach.before, inputs[0].shape, reach.after, strict=True)
    shape = [max(min(b + 3 + a, n), 1) for b, n, a in spans]
    seen, like = [shape[axis] for axis in own.along], getattr(inputs[0], "_meta", None)
    dtypes = [each.dtype.newbyteorder("=") for each in inputs]
    samples = [
        np.ones_like(like, d, shape=seen) if is_dask_array(inputs[0]) else np.ones(seen, d) for d in dtypes
    ]
    try:
        with np.errstate(all="ignore"):
            found = own(whole(shape), *samples).dtype
    except Exception as error:
        raise ValueError(
            f"func failed on a sample, so its dtype is unknown; pass dtype=. {error!r}"
        ) from error
    return check_dtype(found, "func's result")


def _call(own: OwnFunction, dtype: DType | None, convert: bool, *blocks: Block) -> Block:
    everywhere = whole(blocks[0].shape)
    return _located(own, dtype, convert, everywhere, everywhere, *blocks)


def _located(
    own: OwnFunction, dtype: DType | None, convert: bool, window: Window, _: Window, *blocks: Block
) -> Block:
    """Call the function on each batch entry of a window, and put the results together."""
    shape = blocks[0].shape
    if not (batch := [axis for axis in range(len(shape)) if axis not in own.along]):
        return _entry(own, dtype, convert, window, blocks)
    out: Block | None = None
    for entry in np.ndindex(*(shape[axis] for axis in batch)):
        index: list[Any] = [*[slice(None)] * len(shape), ...]
        own_window = list(window)
        for axis, k in zip(batch, entry, strict=True):
            index[axis], own_window[axis] = k, slice(window[axis].start + k, window[axis].start + k + 1)
        result = _entry(own, dtype, convert, tuple(own_window), [block[tuple(index)] for block in blocks])
        if out is None:
            out, dtype = array_module(result).empty(shape, result.dtype), result.dtype.newbyteorder("=")
        out[tuple(index)] = result
    return empty_like(blocks[0], dtype or blocks[0].dtype) if out is None else out


def _entry(
    own: OwnFunction, dtype: DType | None, convert: bool, window: Window, blocks: Sequence[Block]
) -> Block:
    """Call the function on one entry. Its result is cast to `dtype` if `convert`, and else must have it."""
    result: Block = own(window, *(block.copy() for block in blocks))
    result = result if on_gpu(result) else np.asarray(result)
    if result.shape != blocks[0].shape:
        raise ValueError(
            f"func returned shape {result.shape} for a window of shape {blocks[0].shape}; "
            "it must keep the shape of its input"
        )
    if dtype is None:
        return result
    if not convert and result.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"func returned {result.dtype} for a window, but {dtype} for a sample; pass dtype=")
    return result.astype(dtype, copy=False)
