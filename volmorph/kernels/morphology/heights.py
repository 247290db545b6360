"""Saturating addition of heights without a wider dtype."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import limits


@functools.lru_cache(maxsize=64)
def height_table(heights: tuple[int | float, ...], dtype: DType) -> NDArray[Any]:
    """A row `(low, high, step)` for each height, which must be whole or infinite for integers.

    `clip(x, low, high) + step`, wrapping around in `dtype`, is `x + height` saturated.
    """
    least, most = limits(dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([(least, most, float(h)) for h in heights]).astype(dtype)
    span = most - least
    steps = [int(max(-span, min(h, span))) for h in heights]
    rows = [(least - min(h, 0), most - max(h, 0), (h - least) % (span + 1) + least) for h in steps]
    return np.array(rows, dtype)
