"""Checks of a volume of ids, and of the flag `labels` that tells an operator on masks that it has one."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import DType
from volmorph.ops.core.arguments import check_input
from volmorph.ops.core.errors import ArgumentTypeError


def check_ids(labels: Any) -> tuple[Any, DType]:
    """Do as `check_input` does for the argument `labels`, which must not hold floats."""
    x, dtype = check_input(labels, "labels")
    if dtype.kind == "f":
        raise ArgumentTypeError(
            f"labels has dtype {dtype}, but ids are integers; convert them with astype, or label a mask first"
        )
    return x, dtype


def holds_ids(labels: Any, dtype: DType, name: str = "input") -> bool:
    """Whether the flag `labels` says that the input `name` holds ids. A bool array is always a mask."""
    if not isinstance(labels, bool | np.bool_):
        raise TypeError(
            f"labels must be True or False, not {type(labels).__name__}; pass the labels as {name}"
        )
    if labels and dtype.kind not in "iub":
        raise TypeError(
            f"labels=True needs integer ids, but {name} has dtype {dtype}; convert it, or use it as a mask"
        )
    return bool(labels) and dtype.kind != "b"
