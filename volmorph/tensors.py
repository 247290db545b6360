"""PyTorch's tensors as NumPy or CuPy arrays and back, through DLPack. Nothing here imports PyTorch first."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.devices import gpu, gpu_of, using_gpu

_F = TypeVar("_F", bound=Callable[..., Any])
_DTYPES = {"bool", *(f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64))} | {
    f"float{bits}" for bits in (16, 32, 64)
}


def is_tensor(x: object) -> bool:
    # Nobody can hold a tensor before torch is imported.
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def needs_gradient(x: Any) -> bool:
    """Return whether `x` is a tensor that autograd tracks, in the backward or the forward mode."""
    if not is_tensor(x):
        return False
    torch = sys.modules["torch"]
    is_recorded = x.requires_grad and torch.is_grad_enabled()
    return bool(is_recorded or torch.autograd.forward_ad.unpack_dual(x).tangent is not None)


def numpy_dtype(dtype: Any) -> Any:
    """Return the name of a PyTorch dtype, and anything else as it is."""
    is_torchs = isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ()))
    return str(dtype).removeprefix("torch.") if is_torchs else dtype


def plain(x: Any, name: str) -> Any:
    """Replace every tensor in an argument that is read on the host by Python's numbers and lists."""
    if is_tensor(x):
        _refuse_gradient(x, name)
        return x.tolist()
    if type(x) in (list, tuple) and "torch" in sys.modules:
        return type(x)(plain(item, f"{name}[{k}]") for k, item in enumerate(x))
    return x


def uncompiled(function: _F) -> _F:
    """Make `torch.compile` leave a function alone. It would otherwise trace our NumPy calls, and fail."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        if compiler is not None and compiler.is_compiling():
            return compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(_F, call)


def in_stream_of(*values: Any) -> contextlib.AbstractContextManager[Any]:
    """Enter the one GPU of any tensors and arrays among these values.

    With a tensor, kernels run on PyTorch's current stream, so nothing has to wait before or after.
    """
    devices = {x.device for x in values if is_tensor(x) and x.is_cuda}
    arrays = {gpu_of(x) for x in values if on_gpu(x) and not is_tensor(x)}
    if len(numbers := arrays | {device.index for device in devices}) > 1:
        places = ", ".join(sorted(f"cuda:{number}" for number in numbers))
        raise ValueError(f"the arguments are on several GPUs, {places}; move them to one")
    if not devices:
        return using_gpu(next(iter(arrays), None))
    (device,), cuda = devices, sys.modules["torch"].cuda
    # The replays of a CUDA graph would write to memory that CuPy has since given to something else.
    if cuda.is_current_stream_capturing():
        raise RuntimeError("volmorph cannot be recorded in a CUDA graph; call it outside torch.cuda.graph")
    enter = gpu().joined_stream if arrays else gpu().foreign_stream
    return enter(device.index, cuda.current_stream(device))


def to_array(tensor: Any, name: str) -> Block:
    """Return a view of a tensor's memory, outside autograd. On a GPU, use it only `in_stream_of` it."""
    if tensor.device.type not in ("cpu", "cuda") or str(tensor.layout) != "torch.strided":
        raise TypeError(
            f"{name} is a {tensor.layout} tensor on {tensor.device}; pass a dense one, on the CPU or CUDA"
        )
    if numpy_dtype(tensor.dtype) not in _DTYPES:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, which is not supported; convert it, as with .float()"
        )
    if sys.modules["torch"].jit.is_tracing():
        raise RuntimeError(
            f"{name} is being traced, which would record volmorph's result as a constant; "
            "call it outside torch.jit.trace, or use torch.compile"
        )
    with using_gpu(gpu_of(tensor)):
        array: Block = (gpu().xp if tensor.is_cuda else np).from_dlpack(tensor.detach().resolve_neg())
    return array


def without_gradient(tensor: Any, name: str) -> Block:
    """Convert as `to_array` does, but refuse a tensor whose gradient would be lost."""
    _refuse_gradient(tensor, name, ", or use volmorph.compat.kornia, whose morphology is differentiable")
    return to_array(tensor, name)


def _refuse_gradient(tensor: Any, name: str, otherwise: str = "") -> None:
    if needs_gradient(tensor):
        raise ValueError(
            f"{name} requires a gradient, which would be lost here; pass {name}.detach(){otherwise}"
        )


def to_tensor(array: Block) -> Any:
    """Return a tensor that shares the array's memory, or a copy if that is read-only or runs backward."""
    if min(array.strides, default=0) < 0 or not (on_gpu(array) or array.flags.writeable):
        array = array.copy()
    return sys.modules["torch"].from_dlpack(array)


@uncompiled
def call_with_tensors(
    function: Callable[..., Any], arguments: dict[str, Any], outputs: Sequence[str] = ("output",)
) -> Any:
    """Call a function of arrays that has no gradient. If the first argument is a tensor, so are the results.

    `outputs` are the arguments that it fills.
    """
    tensors = {name: x for name, x in arguments.items() if is_tensor(x)}
    with in_stream_of(*arguments.values()):
        arrays = {name: without_gradient(x, name) for name, x in tensors.items()}
        result = function(**{name: arrays.get(name, numpy_dtype(x)) for name, x in arguments.items()})
        filled = {id(arrays[name]): tensors[name] for name in outputs if name in tensors}
        for x in filled.values():
            # So that autograd notices if it had kept the old values.
            sys.modules["torch"].autograd.graph.increment_version(x)
        given = {id(arguments[name]): arguments[name] for name in outputs if arguments.get(name) is not None}
        return _wrapped(result, given | filled, tensors.get(next(iter(arguments))))


def _wrapped(result: Any, filled: dict[int, Any], like: Any) -> Any:
    """Turn the arrays of a result into tensors like `like`. A filled output is given back as it came."""
    if id(result) in filled:
        return filled[id(result)]
    if isinstance(result, tuple):
        return getattr(result, "_make", tuple)(_wrapped(part, filled, like) for part in result)
    if like is None or not (isinstance(result, np.ndarray) or on_gpu(result)):
        return result
    return to_tensor(result).to(like.device)  # summaries, such as histograms, arrive on the host
