"""`numpy.concatenate` and `stack` for volumes. The result starts where the first of them does."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, Calibration
from volmorph.channels import Channel, Channels, agreed
from volmorph.graph.nodes.joined import Joined
from volmorph.ops.arrays.axes import axis_number, expand_dims
from volmorph.volume import Volume, asvolume, calibration_of, node_of
from volmorph.volume.numpy_functions import refuse_options
from volmorph.volume.pairing import paired, shared_channels
from volmorph.windows import with_entry


def concatenate(
    arrays: Iterable[Any],
    /,
    axis: Any = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Volume:
    """Join volumes along an axis that they have."""
    refuse_options("concatenate", out=out)
    volumes = [asvolume(x) for x in arrays]
    if axis is None:
        raise ValueError("axis=None would flatten the volumes, which takes the dask arrays volume.data")
    first = volumes[0]
    axis = axis_number(axis, next((v for v in volumes if v._calibration), first).axes, "axis")
    for number, volume in enumerate(volumes):
        if volume.ndim != first.ndim or with_entry(volume.shape, axis, 0) != with_entry(first.shape, axis, 0):
            raise ValueError(
                f"arrays[{number}] has the shape {volume.shape} and arrays[0] has {first.shape}, "
                f"but they may differ only along axis {axis}; crop or pad one"
            )
    dtype = np.concatenate([np.empty(0, v.dtype) for v in volumes], dtype=dtype, casting=casting).dtype
    nodes = [node_of(v if v.dtype == dtype else v.astype(dtype)) for v in volumes]
    filled = [node for node in nodes if node.shape[axis]] or nodes[:1]
    node = (
        Joined.of(filled, axis).made_by("numpy.concatenate", arrays=filled, axis=axis) if filled[1:] else None
    )
    if calibration := _calibration(volumes, axis):
        calibration = calibration.with_channels(_channels(volumes, calibration, axis, dtype))
    is_labels = dtype.kind in "iu" and all(calibration_of(v).is_labels for v in volumes)
    return Volume(node or filled[0], calibration and calibration.holding(is_labels))


def stack(
    arrays: Iterable[Any], axis: Any = 0, out: None = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Volume:
    """Join volumes along a new axis. One that is given by a name, such as "c" or "t", comes first."""
    refuse_options("stack", out=out)
    volumes = [asvolume(x) for x in arrays]
    for number, volume in enumerate(volumes):
        if volume.shape != volumes[0].shape:
            raise ValueError(
                f"arrays[{number}] has the shape {volume.shape} and arrays[0] has {volumes[0].shape}, "
                "but stack needs one shape; crop or pad one"
            )
    place = 0 if isinstance(axis, str) else axis_number(axis, ("",) * (volumes[0].ndim + 1), "axis")
    parts = [expand_dims(v, place) for v in volumes]
    joined = concatenate(parts, place, dtype=dtype, casting=casting)
    if isinstance(axis, str):
        if axis in joined.axes[1:]:
            raise ValueError(f"the volumes have an axis {axis!r} already; concatenate joins along that")
        calibration = calibration_of(asvolume(joined, axes=(axis, *joined.axes[1:])))
        if calibration.names[0] == CHANNEL:
            calibration = calibration.with_channels(_channels(parts, calibration, 0, joined.dtype))
        return Volume(node_of(joined), calibration)
    if not all(calibration_of(v).holding(False).is_plain for v in volumes):
        return joined
    plain = Calibration.plain(joined.ndim).holding(calibration_of(joined).is_labels)
    is_blank = plain.is_plain and not joined.channels
    return Volume(node_of(joined), None if is_blank else plain.with_channels(joined.channels))


def _channels(volumes: Sequence[Volume], result: Calibration, axis: int, dtype: Any) -> Channels:
    """Along the axis c the records follow each other. Along another, all the volumes must agree on them."""
    parts = [v.astype(dtype) if v.channels and v.dtype != dtype else v for v in volumes if v.shape[axis]]
    own = [shared_channels([calibration_of(v)], result) for v in parts]
    if result.names[axis] != CHANNEL:
        return agreed(own)
    joined: list[Channel] = []
    for volume, channels in zip(parts, own, strict=True):
        joined += channels if len(channels) == volume.shape[axis] else [Channel()] * volume.shape[axis]
    return tuple(joined)


def _calibration(volumes: Sequence[Volume], axis: int) -> Calibration | None:
    """Return the calibration of joined volumes. The one that lends it keeps the positions of its voxels."""
    # The spacing of a single plane counts too, since it gets neighbours.
    known = [(v._calibration, with_entry(v.shape, axis, 2)) for v in volumes if v._calibration]
    if (best := paired(known, volumes[0].ndim, is_strict=True)) is None:
        return None
    owner = next(k for k, v in enumerate(volumes) if v._calibration and v._calibration.axes == best.axes)
    before = sum(v.shape[axis] for v in volumes[:owner])
    return best.padded(with_entry((0,) * len(best.axes), axis, before)) if best.axes[axis].has_scale else best
