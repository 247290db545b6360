"""Overwriting boxes, to mask out artefacts or to augment.

These operators adapt their own arguments, because they take lists of images and pass gradients on.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np

from volmorph.kernels.core.blocks import DType, array_module, index_dtype
from volmorph.kernels.core.devices import common_gpu
from volmorph.kernels.erase.boxes import Boxes
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.declaration import operator
from volmorph.ops.erase.apply import Paint, check_batch, painted
from volmorph.ops.erase.arguments import Request, fitted, patch_of, region_of
from volmorph.ops.erase.lengths import boxes_in_voxels, has_unit
from volmorph.tensors import in_stream_of, is_tensor, needs_gradient, plain, to_array, to_tensor, uncompiled
from volmorph.windows import Shape, shape_of

Out = Annotated[Any, roles.Buffer()]
Lengths = Annotated[int | str | Sequence[int | str], roles.Physical()]


@operator(gives.GREY, {"start": [1, -6], "shape": [5, 4], "values": 7}, adapts_itself=True)
@uncompiled
def erase_region(
    x: takes.Grey,
    start: Lengths,
    shape: Lengths,
    values: Any,
    *,
    channel_axis: int | None = None,
    out: Out = None,
) -> Any:
    """Fill one box of a volume with given values, for instance to blank out an artefact.

    The result is a copy with ``x[..., i:i+h, j:j+w] = values``, on any number of trailing axes.

    Parameters
    ----------
    x : array
        NumPy, CuPy, dask, zarr, `Volume` or a tensor, of bool, any integer or float16/32/64.
    start, shape : int or sequence of int
        One entry for each of the last axes. Python's rules for the slices ``start:start + shape`` decide
        what a negative, empty or overhanging region means. Lengths such as ``"5um"`` are rounded up to
        voxels, and `start` is then measured from the first voxel.
    values : number or array
        They broadcast to the region, with the axes in the order of `x`. Into integers they are cut toward
        zero and saturated, and NaN becomes 0.
    channel_axis : int, optional
        An axis that `start` and `shape` pass over and that is taken whole, as -1 for interleaved channels.
    out : array, optional
        Of the shape and dtype of `x`, in memory; it is filled at the call. ``out=x`` works in place.

    Returns
    -------
    array
        Of the kind of `x`, and lazy if it is. Tensors pass gradients on to the kept voxels and to `values`.

    See Also
    --------
    erase : Fills many boxes, also with noise.
    cylinder_mask : The field of view of a CT scan, as a mask.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.ones((2, 4), np.uint8), spacing="5um")
    >>> print(np.asarray(volmorph.erase_region(scan, ("0um", "5um"), ("10um", "10um"), [7, 8])))
    [[1 7 8 1]
     [1 7 8 1]]
    """
    if _is_batch(x):
        raise TypeError("x is a list of arrays; stack them, or use volmorph.erase, which takes such a list")
    start, shape = _plain(start, "start"), _plain(shape, "shape")
    if has_unit(start, "start") or has_unit(shape, "shape"):
        start, shape = boxes_in_voxels(x, channel_axis, start=start, shape=shape)
        return erase_region(x, start, shape, values, channel_axis=channel_axis, out=out)
    values = values if is_tensor(values) else plain(values, "values")

    def make_paint(shapes: Sequence[Shape], values: Any, dtype: DType) -> Paint:
        return patch_of(region_of(shapes[0], start, shape, channel_axis), values, dtype)

    outs = None if out is None else [out]
    _require_one_gpu([x], values, outs)
    if not _is_tracked([x], values, outs):
        return _untracked(make_paint, [x], values, outs)[0]
    window = region_of(tuple(x.shape), start, shape, channel_axis)
    if not needs_gradient(values):
        with in_stream_of(x, values):
            values = to_tensor(
                make_paint([tuple(x.shape)], _array(values, "values"), _array(x, "x").dtype).values
            )
    values = values.reshape(fitted(values.shape, shape_of(window), "the region's shape"))
    result = x.clone()
    result[window] = values.to(x)
    return result if out is None else out.copy_(result)


@operator(gives.GREY, {"anchors": [[1, 2], [4, 5]], "sizes": 5, "values": [7, 8]}, adapts_itself=True)
@uncompiled
def erase(
    x: takes.Grey,
    anchors: Annotated[Any, roles.Physical()],
    sizes: Annotated[Any, roles.Physical()],
    values: Any,
    *,
    images: Any = None,
    channels: Any = None,
    channel_axis: int | None = None,
    seed: int | None = None,
    out: Out = None,
) -> Any:
    """Fill many boxes, each with its own values or with noise. Where they overlap, the later one wins.

    Parameters
    ----------
    x : array, or list of arrays
        NumPy, CuPy, dask, zarr, `Volume` or a tensor, of bool, any integer or float16/32/64. A list is a
        batch of images that may differ in shape.
    anchors : (boxes, axes) integers
        The first voxel of each box, along the last axes. What lies outside the image is cut off, also
        before its start: a negative anchor does not count from the end.
    sizes : integers
        The sides of each box. They broadcast to `anchors`. For one `Volume`, both may be lengths such as
        ``"5um"``, which are rounded up to voxels.
    values : numbers or "random"
        They broadcast to (boxes, channels), or without `channel_axis` to (boxes,). Into integers they are
        cut toward zero and saturated, and NaN becomes 0. "random" is uniform over all values of an integer
        dtype, or from 0 to below 1 for floats, and depends only on `seed` and the voxel's place in the batch.
    images : int or (boxes,) integers, optional
        The image of each box, along the first axis of `x` or in the list. By default it is in all of them.
    channels : int or (boxes,) integers, optional
        Bit masks: a box fills channel c if it has bit ``1 << c``. By default it fills all.
    channel_axis : int, optional
        Where the channels are in `x`, or in each image of a list. `anchors` passes over that axis.
    seed : int, optional
        For ``values="random"``, which needs one.
    out : array, or list of arrays, optional
        Of the shape and dtype of `x`, in memory; it is filled at the call. ``out=x`` works in place.

    Returns
    -------
    array, or list of arrays
        Of the kind of `x`, and lazy if it is. Tensors pass gradients on to the kept voxels and to `values`.

    See Also
    --------
    erase_region : Fills one box, with values that may vary within it.

    References
    ----------
    Zhong, Zheng, Kang, Li and Yang, "Random erasing data augmentation", 2020.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.zeros(7, np.uint8), spacing="5um")
    >>> print(np.asarray(volmorph.erase(scan, anchors=[["0um"], ["10um"]], sizes="15um", values=[7, 8])))
    [7 7 8 8 8 0 0]
    """
    is_list = _is_batch(x)
    if has_unit(anchors, "anchors") or has_unit(sizes, "sizes"):
        if is_list:
            raise ValueError("anchors and sizes may have units only for one Volume, but x is a list")
        anchors, sizes = boxes_in_voxels(x, channel_axis, anchors=anchors, sizes=sizes)
        options = {"images": images, "channels": channels, "channel_axis": channel_axis, "seed": seed}
        return erase(x, anchors, sizes, values, **options, out=out)
    if is_list and out is not None and not (_is_batch(out) and len(out) == len(x)):
        raise ValueError(f"x is a list of {len(x)} images, so out must be one too")
    arrays, outs = list(x) if is_list else [x], None if out is None else list(out) if is_list else [out]
    if not arrays:
        return []
    given = vars(Request(anchors, sizes, images, channels, channel_axis, seed))
    request = Request(**{name: _plain(value, name) for name, value in given.items()})
    values = values if is_tensor(values) else plain(values, "values")

    def make_paint(shapes: Sequence[Shape], values: Any, dtype: DType) -> Boxes:
        return request.boxes(shapes, is_list, values, dtype)

    _require_one_gpu(arrays, values, outs)
    results = (_tracked if _is_tracked(arrays, values, outs) else _untracked)(
        make_paint, arrays, values, outs
    )
    return results if is_list else results[0]


_P = TypeVar("_P")
_MakePaint = Callable[[Sequence[Shape], Any, DType], _P]


def _untracked(
    make_paint: _MakePaint[Paint], xs: list[Any], values: Any, outs: list[Any] | None
) -> list[Any]:
    """Erase where no gradient is needed, taking tensors as plain arrays."""
    with in_stream_of(*xs, values, *(outs or ())):
        filled = outs and [_array(out, "out") for out in outs]
        arrays, dtype = check_batch([_array(x, "x") for x in xs], filled)
        results = painted(
            make_paint([x.shape for x in arrays], _array(values, "values"), dtype), arrays, filled
        )
        for out in filter(is_tensor, outs or ()):
            # So that autograd notices if it had kept the old values.
            sys.modules["torch"].autograd.graph.increment_version(out)
        return outs or [to_tensor(y) if is_tensor(x) else y for x, y in zip(xs, results, strict=True)]


def _tracked(make_paint: _MakePaint[Boxes], xs: list[Any], values: Any, outs: list[Any] | None) -> list[Any]:
    """Erase under autograd: paint a mask of the boxes or an index into `values`, and select with PyTorch."""
    shapes = [tuple(x.shape) for x in xs]
    if needs_gradient(values):
        numbers = np.arange(1, values.numel() + 1).reshape(values.shape)
        marks, table = (
            _marks(make_paint(shapes, numbers, index_dtype(numbers.size + 1)), xs),
            values.to(xs[0]).reshape(-1),
        )
        results = [
            x.masked_scatter(mark > 0, table.index_select(0, mark[mark > 0] - 1))
            for x, mark in zip(xs, marks, strict=True)
        ]
    else:
        with in_stream_of(values):
            boxes = make_paint(shapes, _array(values, "values"), np.dtype(bool))
        marks = _marks(replace(boxes, values=np.ones_like(boxes.values), noise=None), xs)
        filled = _untracked(make_paint, xs, values, None)
        results = [y.where(mark, x) for x, y, mark in zip(xs, filled, marks, strict=True)]
    return results if outs is None else [out.copy_(y) for out, y in zip(outs, results, strict=True)]


def _marks(boxes: Boxes, xs: list[Any]) -> list[Any]:
    """Return, for each image, a tensor of zeros with the boxes painted on it."""
    with in_stream_of(*xs):
        marks = [array_module(to_array(x, "x")).zeros(tuple(x.shape), boxes.values.dtype) for x in xs]
        return [to_tensor(mark) for mark in painted(boxes, marks, marks)]


def _is_tracked(xs: list[Any], values: Any, outs: list[Any] | None) -> bool:
    """Whether an argument requires a gradient. If so, `xs` and `outs` must be tensors of floats."""
    if not any(map(needs_gradient, (*xs, values, *(outs or ())))):
        return False
    if not all(is_tensor(x) and x.is_floating_point() for x in (*xs, *(outs or ()))):
        raise ValueError(
            "an argument requires a gradient, so x and out must be tensors of floats; or else detach() it"
        )
    with in_stream_of(*xs, *(outs or ())):
        check_batch([_array(x, "x") for x in xs], outs and [_array(out, "out") for out in outs])
    return True


def _require_one_gpu(xs: list[Any], values: Any, outs: list[Any] | None) -> None:
    named = {
        name if len(xs) == 1 else f"{name}[{k}]": array
        for name, arrays in (("x", xs), ("out", outs or ()))
        for k, array in enumerate(arrays)
    }
    common_gpu(named | {"values": values})


def _is_batch(x: Any) -> bool:
    """Whether `x` is a list of images. Nested lists of numbers are one array instead."""
    return isinstance(x, list | tuple) and all(getattr(image, "ndim", 0) for image in x)


def _array(x: Any, name: str) -> Any:
    return to_array(x, name) if is_tensor(x) else x


def _plain(x: Any, name: str) -> Any:
    """Bring an argument to the CPU, where boxes are laid out. A tensor becomes an array of its shape."""
    return to_array(x.cpu(), name)[()] if is_tensor(x) else plain(x, name)
