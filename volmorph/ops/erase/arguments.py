"""Checks the arguments of `erase` and `erase_region`, and turns them into boxes or a patch to paint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, Indices, array_module, crop, on_gpu
from volmorph.kernels.core.devices import gpu, to_device
from volmorph.kernels.core.pointwise import cast, saturate
from volmorph.kernels.erase.boxes import Boxes, Noise
from volmorph.ops.core.arguments import check_dtype, is_lazy, per_axis, small_array, whole_number
from volmorph.volume import is_volume
from volmorph.windows import Shape, Window, broadcast_window, overlap, shape_of, size_of, within

_FARTHEST = 2**61
"""The limit of anchors and sizes, under which their sum cannot overflow."""


@dataclass(frozen=True)
class Patch:
    """One region and the values to paint on it. It has the methods of `Boxes`."""

    window: Window
    values: Block
    """The values, which broadcast to the window."""

    def alone(self, array: int) -> "Patch":
        return self

    def within(self, window: Window) -> "Patch | None":
        """Return the part that falls in `window`, relative to its corner, or None if no part does."""
        both = overlap(self.window, window)
        if not size_of(both):
            return None
        part = broadcast_window(within(self.window, both), self.values.shape)
        return Patch(within(window, both), crop(self.values, part))

    def paint(self, *blocks: Block) -> None:
        (block,) = blocks
        if on_gpu(block) and not on_gpu(self.values) and self.values.size == 1:
            values = gpu().upload_table(np.array(self.values))  # This does not wait for the stream.
        else:
            values = to_device(self.values, on_gpu(block))
        crop(block, self.window)[...] = values


def region_of(whole: Shape, start: Any, shape: Any, channel_axis: Any) -> Window:
    """Return the window that `start` and `shape` select in an array of the shape `whole`."""
    count = max(len(list(x)) if np.iterable(x) and not isinstance(x, str) else 1 for x in (start, shape))
    axes, _ = box_axes(len(whole), count, channel_axis, "start")
    window = [slice(0, n) for n in whole]
    for axis, at, n in zip(
        axes, per_axis(start, count, "start"), per_axis(shape, count, "shape"), strict=True
    ):
        at, n = whole_number(at, "an entry of start"), whole_number(n, "an entry of shape")
        first, last, _ = slice(at, at + n).indices(whole[axis])
        window[axis] = slice(first, max(first, last))
    return tuple(window)


def patch_of(window: Window, values: Any, dtype: DType) -> Patch:
    """Return a patch with its own copy of the values, which may be a view of the array to be painted."""
    given = _values(values)
    shape = fitted(given.shape, shape_of(window), "the region's shape")
    # A broadcast view stays as small as it is.
    given = given.reshape(shape)
    given = crop(given, tuple(slice(None if step else 1) for step in given.strides))
    return Patch(window, _converted(given.copy(), dtype))


def fitted(shape: Shape, to: Shape, what: str) -> Shape:
    """Check that a shape broadcasts `to` another, and return it without any surplus leading ones."""
    extra = max(len(shape) - len(to), 0)
    if any(n not in (1, m) for n, m in zip(shape[::-1], (*to[::-1], *(1,) * extra), strict=False)):
        raise ValueError(f"values of shape {tuple(shape)} do not broadcast to {what}, {to}")
    return tuple(shape[extra:])


@dataclass(frozen=True)
class Request:
    """The boxes as they were given."""

    anchors: Any
    sizes: Any
    images: Any
    channels: Any
    channel_axis: Any
    seed: Any

    def boxes(self, shapes: Sequence[Shape], is_list: bool, values: Any, dtype: DType) -> Boxes:
        """Return the boxes for arrays of these shapes, which have one rank."""
        anchors, sizes = _anchors_and_sizes(self.anchors, self.sizes)
        count, ndim = len(anchors), len(shapes[0])
        axes, channel_axis = box_axes(ndim, anchors.shape[1], self.channel_axis, "anchors")
        counts = {1} if channel_axis is None else {shape[channel_axis] for shape in shapes}
        if len(counts) > 1:
            raise ValueError(f"the images of x have {sorted(counts)} channels; give them one number")
        (channels,) = counts
        chosen = self._chosen(count, channels)
        filling, noise = self._filling(values, (count,) if channel_axis is None else (count, channels), dtype)

        rows, images = np.arange(count), np.zeros(count, np.int64)
        if self.images is not None:
            if not is_list and 0 in (*axes, channel_axis):
                raise ValueError(
                    f"images counts along the first axis of x, but with shape {shapes[0]} that is an axis "
                    "of the boxes or the channels; leave images out"
                )
            images = self._images(count, len(shapes) if is_list else shapes[0][0])
            rows = np.argsort(images, kind="stable")
            images = images[rows]
        elif is_list:
            images, rows = np.repeat(np.arange(len(shapes)), count), np.tile(rows, len(shapes))
        arrays = images if is_list else np.zeros_like(images)
        stops = np.array(shapes, np.int64)[arrays]
        starts = np.zeros_like(stops)
        starts[:, axes] = anchors[rows].clip(0, stops[:, axes])
        stops[:, axes] = (anchors + sizes)[rows].clip(0, stops[:, axes])
        if self.images is not None and not is_list:
            starts[:, 0], stops[:, 0] = images, images + 1
        firsts, steps = (table[arrays] for table in _numbering(shapes, axes, channel_axis))
        numbers, filling = firsts + (starts * steps).sum(axis=1), filling.reshape(count, channels)[rows]
        boxes = Boxes(
            starts, stops, images, arrays, chosen[rows], filling, numbers, steps, channel_axis, noise
        )
        return boxes.taken((starts < stops).all(axis=1))

    def _images(self, count: int, batch: int) -> Indices:
        images = _whole_numbers(self.images, "images")
        if images.shape not in ((), (count,)):
            raise ValueError(f"images has shape {images.shape}; give one, or one for each of {count} boxes")
        images = np.broadcast_to(images, count)
        if (wrong := images[(images < 0) | (images >= batch)]).size:
            raise ValueError(f"images holds {wrong[0]}, but x has {batch} images, which count from 0")
        return images

    def _chosen(self, count: int, channels: int) -> NDArray[np.bool_]:
        if self.channels is None:
            return np.ones((count, channels), bool)
        if self.channel_axis is None:
            raise ValueError("channels needs channel_axis, which says where the channels are")
        # As Python's integers, which have a bit for any number of channels.
        given = self.channels.tolist() if hasattr(self.channels, "tolist") else self.channels
        given = given if isinstance(given, list | tuple) else [given] * count
        if any(isinstance(mask, bool | np.bool_) for mask in given):
            raise TypeError(
                "channels holds true or false; give bit masks, such as 0b101 for channels 0 and 2"
            )
        if len(given) != count:
            raise ValueError(
                f"channels has {len(given)} bit masks; give one, or one for each of {count} boxes"
            )
        masks = [whole_number(mask, "a bit mask in channels", 0) for mask in given]
        size = channels // 8 + 1
        raw = b"".join((mask % 2**channels).to_bytes(size, "little") for mask in masks)
        bits = np.frombuffer(raw, np.uint8).reshape(count, size)
        return np.unpackbits(bits, axis=1, bitorder="little")[:, :channels].astype(bool)

    def _filling(self, values: Any, shape: Shape, dtype: DType) -> tuple[NDArray[Any], Noise | None]:
        if isinstance(values, str):
            if values != "random":
                raise ValueError(f"values={values!r} is unknown; give numbers, or 'random' and a seed")
            if self.seed is None:
                raise ValueError("values='random' needs a seed, such as seed=0")
            return np.zeros(shape, dtype), Noise.of(whole_number(self.seed, "seed", 0), dtype)
        if self.seed is not None:
            raise ValueError(f"seed={self.seed!r} is only for values='random'")
        given = small_array(_values(values), "values")
        what = "(boxes, channels)" if len(shape) == 2 else "(boxes,), as there is no channel_axis"
        return np.broadcast_to(
            _converted(given.reshape(fitted(given.shape, shape, what)), dtype), shape
        ), None


def box_axes(ndim: int, count: int, channel_axis: Any, name: str) -> tuple[list[int], int | None]:
    """Return the last `count` axes apart from that of the channels, and the axis of the channels."""
    channel = None if channel_axis is None else whole_number(channel_axis, "channel_axis")
    if channel is not None:
        if not -ndim <= channel < ndim:
            raise ValueError(f"channel_axis={channel_axis} is out of range for an input with {ndim} axes")
        channel %= ndim
    others = [axis for axis in range(ndim) if axis != channel]
    if not 0 < count <= len(others):
        besides = "" if channel is None else " besides its channels"
        raise ValueError(
            f"{name} is for {count} axes, but x has {len(others)}{besides}; give from 1 to that many"
        )
    return others[-count:], channel


def _anchors_and_sizes(anchors: Any, sizes: Any) -> tuple[Indices, Indices]:
    corners, lengths = _whole_numbers(anchors, "anchors"), _whole_numbers(sizes, "sizes")
    if corners.shape == (0,):
        corners = corners.reshape(0, (lengths.ndim and lengths.shape[-1]) or 1)
        lengths = lengths if lengths.size else corners
    if corners.ndim not in (1, 2):
        raise ValueError(
            f"anchors has shape {corners.shape}; give a row for each box and a column for each axis"
        )
    corners = np.atleast_2d(corners)
    if (lengths < 0).any():
        raise ValueError(f"sizes holds {lengths.min()}; the side of a box must not be negative")
    try:
        return corners, np.broadcast_to(lengths, corners.shape)
    except ValueError:
        raise ValueError(
            f"sizes of shape {lengths.shape} do not broadcast to anchors', {corners.shape}"
        ) from None


def _whole_numbers(x: Any, name: str) -> Indices:
    try:
        array = small_array(x, name)
    except TypeError:
        raise TypeError(f"{name} must be whole numbers of voxels, not {x!r:.60}") from None
    if array.dtype.kind == "b" or (array.dtype.kind == "f" and (array != np.floor(array)).any()):
        raise TypeError(f"{name} must be whole numbers, not {np.array2string(array, threshold=9)}")
    if array.size and not -_FARTHEST <= array.min().item() <= array.max().item() <= _FARTHEST:
        raise ValueError(f"{name} must be from -2**61 to 2**61, not {np.array2string(array, threshold=9)}")
    return array.astype(np.int64)


def _numbering(shapes: Sequence[Shape], axes: list[int], channel_axis: int | None) -> tuple[Indices, Indices]:
    """Return the number of each array's first voxel, and the steps of that number along each axis.

    Noise depends on a voxel's number. Voxels are numbered in C order as if the channels came just before
    `axes`, so that the noise is the same wherever the channels lie.
    """
    order = [axis for axis in range(len(shapes[0])) if axis != channel_axis]
    if channel_axis is not None:
        order.insert(-len(axes), channel_axis)
    lengths = np.array(shapes, np.int64)[:, order[::-1]]
    spans, steps = lengths.cumprod(axis=1), np.ones_like(lengths)
    steps[:, order[-2::-1]] = spans[:, :-1]
    return spans[:, -1].cumsum() - spans[:, -1], steps


def _values(values: Any) -> Block:
    if is_lazy(values) or is_volume(values):
        raise TypeError("values must be in memory; pass numpy.asarray(values)")
    if not on_gpu(values):
        values = small_array(values, "values")
    check_dtype(values.dtype, "values")
    return values if on_gpu(values) else to_device(values, False)


def _converted(values: Block, dtype: DType) -> Block:
    converted: Block = array_module(values).asarray((cast if dtype.kind == "b" else saturate)(values, dtype))
    return converted
