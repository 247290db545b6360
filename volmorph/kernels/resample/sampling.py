"""Sampling a block on another grid, at the nearest voxel or between voxels.

The positions along each axis come as a table, so every block and back end uses the very same ones. Linear
interpolation blends along one axis after the other, the first axis first, in float64. A blend of equal values
is that value, and a voxel whose weight is zero is not read, so a NaN spreads only to where it has a part.
Integers are rounded half to even at the end. The cost is at most eight reads for each voxel of the result.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.resample.backend import Samples, kernels_for
from volmorph.kernels.resample.layout import Along, in_three_axes


def nearest(block: Block, samples: Mapping[int, Samples]) -> Block:
    """Take the voxels at the `lower` indices along up to three axes."""
    return _sampled(kernels_for(block).gather, block.view(f"u{block.itemsize}"), samples).view(block.dtype)


def linear(block: Block, samples: Mapping[int, Samples]) -> Block:
    """Interpolate integers or floats along up to three axes."""
    source = cast(block, np.dtype(np.float64)) if block.dtype == np.float16 else block
    return cast(_sampled(kernels_for(block).interpolate, source, samples), block.dtype)


def _sampled(
    kernel: Callable[[Block, Sequence[Samples], Block], None], block: Block, samples: Mapping[int, Samples]
) -> Block:
    def work(source: Block, along: Along, out: Block) -> None:
        pairs = zip(along, source.shape[1:], strict=True)
        kernel(
            source, [Samples(np.arange(n), np.zeros(n)) if k is None else samples[k] for k, n in pairs], out
        )

    if not samples:
        return block.copy()
    return in_three_axes(work, block, {axis: len(each.lower) for axis, each in samples.items()}, block.dtype)
