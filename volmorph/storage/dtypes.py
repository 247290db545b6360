"""The dtypes that can be saved. Operators and volumes take no others, so any result can be."""

from typing import Any

import numpy as np

SUPPORTED = "bool, an integer or float16/32/64"


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8
