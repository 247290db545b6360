"""Checks that operators share. An error names the argument, its value and the way out."""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType, on_gpu
from volmorph.kernels.core.border import Border, Mode, limits
from volmorph.kernels.core.devices import to_host
from volmorph.ops.core.errors import ArgumentTypeError, ArgumentValueError
from volmorph.storage.base.dtypes import SUPPORTED, is_supported
from volmorph.tensors import is_tensor
from volmorph.volume import Volume, as_array, is_dask_array, require_known_shape
from volmorph.windows import Shape

_MODES = {mode.name.lower(): mode for mode in Mode}
_ALIASES = {"grid-mirror": Mode.REFLECT, "grid-constant": Mode.CONSTANT, "grid-wrap": Mode.WRAP}


def check_dtype(dtype: DType, name: str) -> DType:
    """Return a supported dtype in native byte order."""
    if not is_supported(dtype):
        raise ArgumentTypeError(f"{name} has dtype {dtype}, which is not supported; use {SUPPORTED}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def check_input(x: Any, name: str = "input") -> tuple[Any, DType]:
    """Return the input as a NumPy, CuPy or dask array or a `Volume`, and its dtype in native byte order."""
    x = as_array(x, name)
    if is_dask_array(x):
        require_known_shape(x, name)
        # dask cannot broadcast an axis of length 1 that has empty chunks too.
        x = x.rechunk({axis: 1 for axis, n in enumerate(x.shape) if n == 1})
    return x, check_dtype(x.dtype, name)


def check_output(output: Any, default: DType, shape: Shape) -> tuple[DType, Any]:
    """Return the result's dtype, and the array to fill if `output` is one."""
    if output is None:
        return default, None
    if isinstance(output, np.ndarray) or on_gpu(output):
        if output.shape != shape:
            raise ArgumentValueError(
                f"output has shape {output.shape}, but the result has shape {shape}; "
                "pass an array of that shape, or only a dtype"
            )
        if not getattr(output.flags, "writeable", True):
            raise ValueError("output is read-only; pass a copy of it, or only its dtype")
        return check_dtype(output.dtype, "output"), output
    if not isinstance(output, type | np.dtype) and hasattr(output, "shape"):
        raise TypeError(
            "output must be a dtype, or a NumPy or CuPy array; to write a store, use volmorph.save"
        )
    try:
        dtype = np.dtype(output)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentTypeError(
            f"output={output!r} is neither an array nor a dtype such as 'float32'"
        ) from None
    return check_dtype(dtype, "output"), None


def small_array(x: Any, name: str) -> NDArray[Any]:
    """Return a small argument, such as a structuring element, as a NumPy array."""
    x = as_array(x, name) if is_tensor(x) else x
    try:
        array = np.array(to_host(x)) if on_gpu(x) else np.asarray(x)
    except ValueError:
        raise ValueError(f"{name} is not a rectangular array; give all its rows one length") from None
    check_dtype(array.dtype, name)
    return array


def whole_number(value: Any, name: str, least: int | None = None) -> int:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | np.integer) and not (
        isinstance(value, float | np.floating) and value.is_integer()
    ):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if least is not None and value < least:
        raise ArgumentValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def real_number(value: Any, name: str) -> int | float:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{name} is beyond the range of a float; give a number below 1e308")
    return int(value) if isinstance(value, int) else float(value)


def flag(value: Any, name: str) -> bool:
    """Return the value as a bool. Text is refused, because "no" would count as true."""
    if isinstance(value, str):
        raise TypeError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def per_axis(value: Any, count: int, name: str) -> list[Any]:
    """Return a value for each of `count` axes, from one value for all or a sequence of that length."""
    if isinstance(value, int | float | str) or not np.iterable(value):
        return [value] * count
    values = list(value)
    if len(values) != count:
        raise ArgumentValueError(
            f"{name}={value!r} has {len(values)} values for {count} axes; give one, or one for each"
        )
    return values


def check_axes(axes: Any, ndim: int) -> Shape:
    """Return the axes as numbers from 0, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    given = [whole_number(axis, "an entry of axes") for axis in (axes if np.iterable(axes) else [axes])]
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(f"axes={axes!r} is out of range for an input with {ndim} axes, which count from 0")
    resolved = tuple(axis % ndim for axis in given)
    if len(set(resolved)) != len(resolved):
        raise ValueError(f"axes={axes!r} names an axis twice; give each once")
    return resolved


def check_spacing(spacing: Any, axes: Shape, ndim: int, name: str) -> tuple[float, ...]:
    """Return a step for each of `ndim` axes: those given for `axes`, in their order, and 0 for others."""
    given = spacing.tolist() if hasattr(spacing, "tolist") else 1 if spacing is None else spacing
    steps = [float(real_number(step, name)) for step in per_axis(given, len(axes), name)]
    if not all(1e-50 <= step <= 1e50 for step in steps):
        raise ValueError(f"{name}={spacing!r} must be positive and finite, from 1e-50 to 1e50")
    along = dict(zip(axes, steps, strict=True))
    return tuple(along.get(axis, 0.0) for axis in range(ndim))


def check_mode(mode: Any) -> Mode:
    found = _MODES.get(mode, _ALIASES.get(mode)) if isinstance(mode, str) else None
    if found is None:
        raise ArgumentValueError(f"mode={mode!r} is unknown; use one of {', '.join(sorted(_MODES))}")
    return found


def check_cval(cval: Any, dtype: DType, used: bool) -> int | float:
    """Return `cval` as a number, or 0 if the border mode does not use it."""
    value = real_number(cval, "cval")
    if used and value != value and dtype.kind != "f":
        raise ValueError(f"cval=nan does not fit an input of {dtype}; convert the input to a float")
    return value if used else 0


def border_in(dtype: DType, mode: Mode, cval: int | float) -> Border:
    """Return the border for this dtype: `cval` is rounded, or for integers truncated and saturated."""
    if mode != Mode.CONSTANT:
        return Border(mode)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return Border(mode, float(dtype.type(cval)))
    low, high = limits(dtype)
    return Border(mode, int(max(low, min(cval, high))))


def with_mask(x: Any, mask: Any, name: str = "mask") -> list[Any]:
    """Return a list of a checked input and, if it has one, its mask, which must broadcast to it."""
    if mask is None:
        return [x]
    mask, _ = check_input(mask, name)
    if mask.ndim > x.ndim or any(
        m not in (1, n) for m, n in zip(mask.shape[::-1], x.shape[::-1], strict=False)
    ):
        raise ValueError(
            f"{name} of shape {mask.shape} does not broadcast to the input's shape {x.shape}; "
            "each of its axes must have the input's length, or 1"
        )
    return [x, mask]


def is_lazy(x: Any) -> bool:
    return isinstance(x, Volume) or is_dask_array(x)
