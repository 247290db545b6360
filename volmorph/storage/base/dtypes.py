"""The dtypes of stored voxels. Operators and volumes take only those that can be saved."""

from typing import Any

import numpy as np

SUPPORTED = "bool, an integer or float16/32/64"


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in native byte order, without any metadata that a library attached."""
    return np.dtype(dtype.newbyteorder("=").str)
