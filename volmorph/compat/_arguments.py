"""kornia's checks, which raise what it raises, and its rule for the result's dtype."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.compat._element import Element
from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.border import Mode
from volmorph.ops.core.arguments import check_input, is_lazy, real_number, small_array, whole_number
from volmorph.ops.core.dispatch import load
from volmorph.ops.core.elements import Mask, check_cell_count
from volmorph.tensors import is_tensor, numpy_dtype, plain
from volmorph.volume import is_volume
from volmorph.windows import Shape

ENGINES = ("auto", "unfold", "shift", "convolution")
_BORDERS = {
    "geodesic": Mode.IGNORE,
    "constant": Mode.CONSTANT,
    "reflect": Mode.MIRROR,
    "replicate": Mode.NEAREST,
    "circular": Mode.WRAP,
}
_LARGEST = {"float16": 65504.0, "bfloat16": 2.0**128 - 2.0**120, "float32": 2.0**128 - 2.0**104}
_FLOATS = {*_LARGEST, "float64"}


def error_class(name: str, otherwise: type[Exception]) -> type[Exception]:
    """Return kornia's error of this name if kornia is loaded, as only then can a caller be catching it."""
    return getattr(sys.modules.get("kornia.core.exceptions"), name, otherwise)


def dtype_name(x: Any) -> str:
    """The dtype's name, in any byte order. NumPy's own `name` is put together anew at each call."""
    name: str = x.dtype.type.__name__ if isinstance(x.dtype, np.dtype) else numpy_dtype(x.dtype)
    return name


def promoted_dtype(image: Any, other: Any) -> str:
    """Return the name of the result's dtype. As in PyTorch, only a float widens a float."""
    first, second = dtype_name(image), dtype_name(other)
    if second not in _FLOATS or first == second:
        return first
    return "float64" if "float64" in (first, second) else "float32"


def check_array(x: Any, name: str, wrong_type: type[Exception] = TypeError) -> Any:
    if is_tensor(x):
        return x
    if not (isinstance(x, np.ndarray) or on_gpu(x) or is_lazy(x) or is_volume(x)):
        raise wrong_type(f"{name} is a {type(x).__name__}; pass a tensor, or a NumPy, CuPy or dask array")
    return check_input(x, name)[0]


def check_image(
    x: Any, name: str, wrong_type: type[Exception] = TypeError, wrong_shape: type[Exception] = ValueError
) -> Any:
    x = check_array(x, name, wrong_type)
    if x.ndim not in (4, 5):
        raise wrong_shape(f"{name} has shape {tuple(x.shape)}; pass (B, C, H, W) or (B, C, D, H, W)")
    if dtype_name(x) not in _FLOATS:
        raise wrong_type(f"{name} has dtype {x.dtype}; convert it to a float of 16, 32 or 64 bits")
    return x


def check_kernel(kernel: Any, ndim: int, wrong_shape: type[Exception] = ValueError) -> Mask:
    if kernel.ndim != ndim - 2:
        raise wrong_shape(
            f"kernel has shape {tuple(kernel.shape)}, but an image of {ndim} axes needs one of {ndim - 2}"
        )
    if 0 in kernel.shape:
        raise wrong_shape(f"kernel of shape {tuple(kernel.shape)} is empty; give it at least one cell")
    check_cell_count(list(kernel.shape))
    mask: Mask = on_host(kernel, "kernel") != 0
    return mask


def on_host(x: Any, name: str) -> NDArray[Any]:
    if is_tensor(x):
        x = (x.float() if dtype_name(x) == "bfloat16" else x).numpy(force=True)
    return small_array(load(x), name)


def element_for(x: Any, mask: Mask, origin: Any, border_type: Any, border_value: Any) -> Element:
    """Check the origin and the border as kornia does, and put them together with the kernel."""
    mode = _BORDERS.get(border_type) if isinstance(border_type, str) else None
    if mode is None:
        raise ValueError(f"border_type={border_type!r} is unknown; use one of {', '.join(_BORDERS)}")
    value: int | float = 0
    if mode == Mode.CONSTANT and border_value is not None:
        value = real_number(plain(border_value, "border_value"), "border_value")
        if _LARGEST.get(dtype_name(x), np.inf) < abs(value) < np.inf:
            raise RuntimeError(f"border_value={value} does not fit {x.dtype}; pass less, or an infinity")
    centre = _origin(origin, mask.shape)
    for n, at, length in zip(mask.shape, centre, x.shape[2:], strict=True):
        least, most = sorted((at, n - 1 - at))
        if least < -length:
            raise RuntimeError(f"origin={origin!r} is far outside the kernel; give the index of a cell")
        if mode in (Mode.MIRROR, Mode.WRAP) and most > length - (mode == Mode.MIRROR):
            raise RuntimeError(
                f"the kernel reaches {most} voxels beyond an axis of length {length}, which is too far for "
                f"border_type={border_type!r}; use a smaller kernel or another border"
            )
    return Element(mask.shape, mask.tobytes(), centre, mode, value)


def _origin(origin: Any, shape: Shape) -> Shape:
    if origin is None:
        return tuple(n // 2 for n in shape)
    given = plain(origin, "origin")
    if not np.iterable(given):
        raise TypeError(f"origin={origin!r} must be a list with an index for each axis of the kernel")
    entries = tuple(whole_number(at, "an entry of origin") for at in given)
    if len(entries) != len(shape):
        raise ValueError(f"origin={origin!r} must have {len(shape)} entries, one for each axis of the kernel")
    return entries
