"""The least cost of a path to each voxel of one block, on either back end.

A cost is a sum of whole weights, so it does not depend on the order in which paths are tried. A block is
solved in 32 bits, counted from its cheapest start, and again in 64 bits if some path does not fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, Indices, array_module, contiguous
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.geodesic.backend import kernels_for
from volmorph.kernels.geodesic.steps import UNIT_BITS, WALL, Frame, Steps, far, frame_for
from volmorph.windows import Shape, Window

NO_PATH = np.iinfo(np.int64).max
"""On the host, the cost of a voxel that nothing reaches."""

Patch = tuple[Window, Indices]
"""A window, and a cost for each of its voxels, on the host."""

_DTYPES = np.dtype(np.int32), np.dtype(np.int64)
_PAGE_BYTES = 2056
"""What each bucket of the queue may leave unused."""


@dataclass(frozen=True)
class Costs:
    """The least costs of a block, flat and padded as `frame` says."""

    flat: Block
    frame: Frame
    base: int
    """The cost of the cheapest start, from which those in `flat` are counted."""
    scale: float
    """The length that a cost of 1 stands for."""

    @classmethod
    def of(cls, steps: Steps, mask: Block, sources: Block | None, seeds: Sequence[Patch] = ()) -> "Costs":
        """Paths start at the `sources` with cost 0, and at the `seeds` with theirs. The masks are bool."""
        frame = frame_for(mask.shape, steps)
        places, values = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for window, costs in seeds:
            is_reached = costs != NO_PATH
            places.append(frame.places(window)[is_reached])
            values.append(costs[is_reached])
        at, start = np.concatenate(places), np.concatenate(values)
        base = int(start.min()) if sources is None and len(start) else 0
        start -= base
        inside = frame.arranged(mask.view(np.uint8))
        if sources is None:
            origins = array_module(mask).zeros(frame.shape, np.uint8)
        else:
            origins = frame.arranged(sources.view(np.uint8))
        for dtype in _DTYPES:
            if start.max(initial=0) < far(dtype) - max(frame.weights):
                flat = kernels_for(mask).spread(inside, origins, at, start.astype(dtype), frame)
                if flat is not None:
                    return cls(flat, frame, base, steps.scale)
        raise OverflowError("a path is too long for its cost to fit 62 bits; use a less uneven sampling")

    def on(self, windows: Sequence[Window]) -> Indices:
        """The costs in these windows, flat and one after the other, on the host."""
        view = self.frame.view(self.flat)
        found = to_host(array_module(view).concatenate([view[window].ravel() for window in windows]))
        is_reached = (found != WALL) & (found != far(found.dtype))
        return np.where(is_reached, found.astype(np.int64) + self.base, NO_PATH)

    def lengths(self, dtype: DType) -> Block:
        """The costs as lengths, with infinity where no path leads."""
        found = kernels_for(self.flat).lengths(self.flat, self.frame, self.base, self.scale, dtype)
        return contiguous(self.frame.restored(found))


def working_bytes(steps: Steps, shape: Shape, dtype: DType) -> int:
    """What a block takes besides its masks and its lengths of this dtype, if its costs need 64 bits.

    That is the costs, and either a queue with room for each voxel or a copy of the lengths in other order.
    """
    frame, voxels = frame_for(shape, steps), math.prod(shape)
    is_transposed = list(frame.order) != sorted(frame.order)
    pages = _PAGE_BYTES * min(2 * (steps.heaviest >> UNIT_BITS), voxels)
    return 8 * frame.size + voxels * max(7, dtype.itemsize * is_transposed) + pages
