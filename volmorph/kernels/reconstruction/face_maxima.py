"""The few voxels through which a level has to pass from one window to another.

Each window is a block with a halo after it, so any two neighbours lie together in some window. A voxel that
several windows share is a *gate*, unless a neighbour that they all share too has a higher ceiling: then
whatever crosses at the voxel can cross at the neighbour instead. That leaves the local maxima of the faces,
a ninth of the voxels of white noise and far fewer of anything smooth. The rule reads only shared voxels, so
windows find the same gates without exchanging anything.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, crop, strides_of
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.reconstruction.seed_and_mask import steps_within
from volmorph.windows import Shape, Window, shape_of, whole


def find_gates(ceiling: Block, window: Window, block: Shape, footprint: Footprint) -> NDArray[np.int64]:
    """Return the gates' indices, one row each in C order. `ceiling` covers a block's `window` and halo."""
    reach, strides = footprint.reach.after, strides_of(ceiling.shape)
    found = [np.empty(0, np.int64)]
    for strip in _shared(window, ceiling.shape, reach):
        bounds = [
            _common_span(np.arange(part.start, part.stop) + span.start, length, halo)
            for part, span, length, halo in zip(strip, window, block, reach, strict=True)
        ]
        peaks = _peaks(np.ascontiguousarray(to_host(crop(ceiling, strip))), bounds, footprint)
        found.append((np.argwhere(peaks) + np.array([part.start for part in strip])) @ strides)
    indices: NDArray[np.int64] = (
        np.unique(np.concatenate(found))[:, None] // strides % np.array(ceiling.shape, int)
    )
    return indices


def _shared(window: Window, held: Shape, reach: Shape) -> Iterator[Window]:
    for axis, (span, length, halo) in enumerate(zip(window, held, reach, strict=True)):
        for start, stop in ((0, min(halo, length) if span.start else 0), (span.stop - span.start, length)):
            if start < stop:
                yield (*whole(held[:axis]), slice(start, stop), *whole(held[axis + 1 :]))


def _common_span(at: NDArray[np.int64], block: int, halo: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The least and the greatest step along an axis that stays in every window that holds each position."""
    first = np.maximum((at - halo) // block, 0)
    return at // block * block - at, (first + 1) * block + halo - 1 - at


def _peaks(
    keys: Block, bounds: list[tuple[NDArray[np.int64], NDArray[np.int64]]], footprint: Footprint
) -> NDArray[np.bool_]:
    peaks: NDArray[np.bool_] = keys > np.iinfo(keys.dtype).min
    steps = steps_within(footprint, keys.shape).tolist()
    for number, step in enumerate(steps):
        here = tuple(slice(max(-d, 0), n - max(d, 0)) for d, n in zip(step, keys.shape, strict=True))
        there = tuple(slice(span.start + d, span.stop + d) for span, d in zip(here, step, strict=True))
        # Of equals, the later voxel counts as the higher.
        stands = keys[here] > keys[there] if 2 * number >= len(steps) else keys[here] >= keys[there]
        for axis, (d, (least, most)) in enumerate(zip(step, bounds, strict=True)):
            if d:
                out_of_reach = (least[here[axis]] > d) | (most[here[axis]] < d)
                stands[(*whole(shape_of(here)[:axis]), out_of_reach)] = True
        peaks[here] &= stands
    return peaks
