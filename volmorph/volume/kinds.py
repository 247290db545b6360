"""What the values of a result are, grey values or labels, given what its operands hold.

`Volume.holds` answers that for every pyramid, resampling and picture. Where no rule is sure, it is None.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from volmorph.calibration import Holds
from volmorph.kernels.core.blocks import DType

_PICKING = (np.maximum, np.minimum, np.fmax, np.fmin)


def check_holds(holds: Any) -> Holds:
    if holds is not None and not (isinstance(holds, str) and holds in ("grey", "gray", "labels")):
        raise ValueError(f"holds={holds!r} must be 'grey' or 'labels'")
    return None if holds is None else "labels" if holds == "labels" else "grey"


def after_ufunc(ufunc: np.ufunc, operands: Sequence[tuple[DType, Holds]], dtype: DType) -> Holds:
    """Return what a ufunc's result holds, given the dtype and the kind of each operand that is an array.

    Ids survive a product with a mask, and a choice among ids.
    """
    kinds = [holds for own, holds in operands if own.kind != "b"]
    if "labels" not in kinds:
        return "grey" if "grey" in kinds else None
    is_masked = ufunc is np.multiply and len(kinds) < len(operands)
    is_picked = ufunc in _PICKING and set(kinds) == {"labels"}
    return "labels" if dtype.kind in "iu" and (is_masked or is_picked) else None


def value_operands(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Any]:
    """Yield the arguments that the values of a NumPy function's result can come from."""
    for each in (*args[function is np.where :], *kwargs.values()):
        yield from each if isinstance(each, list | tuple) else [each]
