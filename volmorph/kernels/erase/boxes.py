"""Boxes to fill in a batch of arrays, in the one form that the kernels of either back end know."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, Indices
from volmorph.kernels.erase.backend import kernels_for
from volmorph.windows import Window


class Noise(NamedTuple):
    """Counter-based noise, which does not depend on the blocks.

    Voxel number `n` gets the top bits of output `n` of SplitMix64 (Steele, Lea and Flood, OOPSLA 2014).
    For floats those bits are a fraction. It is made as a float64 and then narrowed, which is exact.
    """

    state: int
    digits: int
    """How many bits are taken."""
    rebias: int
    """What turns the narrowed float64 of those bits into the fraction. Zero for integers."""

    @classmethod
    def of(cls, seed: int, dtype: DType) -> "Noise":
        # Hashed, or the streams of two seeds could be one and the same, shifted.
        state = int.from_bytes(hashlib.sha256(hex(seed).encode()).digest()[:8])
        if dtype.kind != "f":
            return cls(state, 1 if dtype.kind == "b" else 8 * dtype.itemsize, 0)
        digits, bias = int(np.finfo(dtype).nmant) + 1, int(np.finfo(dtype).maxexp) - 1
        return cls(state, digits, (1023 - bias + digits) << (digits - 1))


@dataclass(frozen=True)
class Boxes:
    """A table of boxes, with a row for each and a column for each axis. None is empty or sticks out."""

    starts: Indices
    stops: Indices
    images: Indices
    """Each box's image, in increasing order. Only boxes of one image overlap, and the later one wins."""
    arrays: Indices
    """The array that each box lies in."""
    chosen: NDArray[np.bool_]
    """Whether each channel is erased. Without a channel axis there is one column."""
    values: NDArray[Any]
    """The fill value for each channel, in the arrays' dtype."""
    numbers: Indices
    """The number of each box's first voxel in the stream of noise."""
    steps: Indices
    """What a step along each axis adds to that number."""
    channel_axis: int | None
    noise: Noise | None

    def taken(self, rows: Any) -> "Boxes":
        return replace(self, **{name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)})

    def alone(self, array: int) -> "Boxes":
        """Return the boxes of one array, as a batch of one."""
        own = self.taken(self.arrays == array)
        return replace(own, arrays=np.zeros_like(own.arrays))

    def within(self, window: Window) -> "Boxes | None":
        """Clip the boxes of a batch of one to `window`, in its coordinates. Returns None if all miss it."""
        low, high = (np.array([getattr(s, end) for s in window], np.int64) for end in ("start", "stop"))
        met = self.taken((np.maximum(self.starts, low) < np.minimum(self.stops, high)).all(axis=1))
        if not len(met.starts):
            return None
        starts = np.maximum(met.starts, low)
        channels = slice(None) if self.channel_axis is None else window[self.channel_axis]
        return replace(
            met,
            starts=starts - low,
            stops=np.minimum(met.stops, high) - low,
            chosen=met.chosen[:, channels],
            values=met.values[:, channels],
            numbers=met.numbers + ((starts - met.starts) * met.steps).sum(axis=1),
        )

    def paint(self, *blocks: Block) -> None:
        """Fill the boxes in place. The blocks have one dtype and lie on one device."""
        if not len(self.starts):
            return
        # In the order of the memory, so that channels-last tensors and Fortran arrays need no copy.
        order = sorted(range(blocks[0].ndim), key=lambda axis: -abs(blocks[0].strides[axis]))
        views = [block.transpose(order) for block in blocks]
        dense = [x if x.flags.c_contiguous and x.dtype.isnative else _packed(x) for x in views]
        unsigned = f"u{self.values.itemsize}"
        arranged = replace(
            self,
            starts=self.starts[:, order],
            stops=self.stops[:, order],
            steps=self.steps[:, order],
            values=self.values.view(unsigned),
            channel_axis=None if self.channel_axis is None else order.index(self.channel_axis),
        )
        kernels_for(blocks[0]).erase([x.view(unsigned) for x in dense], arranged)
        for view, painted in zip(views, dense, strict=True):
            if painted is not view:
                view[...] = painted


def _packed(block: Block) -> Block:
    return block.astype(block.dtype.newbyteorder("="), order="C")
