"""How a local operator describes itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.windows import Reach, Shape, Window


@dataclass(frozen=True)
class Stencil:
    name: str
    function: Callable[..., Any]
    """From windows of the inputs to a block of that shape, as if the window were the whole volume.
    It leaves its inputs as they are, and can be pickled."""
    dtype: DType
    """That of the result. With `several(...)` here, the function returns a tuple of blocks."""
    reach: Reach
    periodic: tuple[int, ...] = ()
    """The axes along which the halo goes on from the other side of the volume."""
    extra_bytes: int = 0
    """Bytes a voxel that `function` needs besides its inputs and its result."""
    runs_on: str | None = "device"
    """Where it runs: on the `"device"` of the task, always on the `"host"`, or `"anywhere"` that its
    inputs happen to be, because it is not worth a trip to the GPU by itself. None if it only makes a view."""
    located: bool = False
    """Whether `function` takes two more arguments before the blocks: their window in the volume, and the
    index of the part of its result that is kept. The rest is halo."""
    table_bytes: Callable[[Shape], int] | None = None
    """From a window's shape to the bytes that `function` needs for its element, weights and padding."""
    is_pure: bool = True
    """Whether `function` may be tried on made-up blocks, to learn what it makes of constant ones."""
    place_matters: bool = True
    """Whether the result of a `located` function depends on the window. If it only names a place in an
    error, constant regions can still be skipped."""

    @classmethod
    def pointwise(
        cls, name: str, function: Callable[..., Block], dtype: DType, ndim: int, extra_bytes: int = 0
    ) -> "Stencil":
        """Light work on each voxel by itself. Its inputs may broadcast."""
        return cls(name, function, dtype, Reach.none(ndim), extra_bytes=extra_bytes, runs_on="anywhere")

    def on(self, window: Window, inner: Window, *blocks: Block) -> Any:
        return self.function(window, inner, *blocks) if self.located else self.function(*blocks)


def several(*dtypes: DType) -> DType:
    """The dtype of a stencil with several results. Its size is that of all together."""
    return np.dtype([("", dtype) for dtype in dtypes])
