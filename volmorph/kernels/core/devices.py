"""Choosing where a task computes, and moving blocks there and back."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, contiguous, host_block, on_gpu
from volmorph.windows import Shape

if TYPE_CHECKING:
    from volmorph.kernels.core.cuda.runtime import Runtime

Context = contextlib.AbstractContextManager[Any]

_pause: ContextVar[Callable[[], Context]] = ContextVar("pause", default=contextlib.nullcontext)


class CudaUnavailableError(RuntimeError):
    """CUDA was asked for where it cannot run."""


def gpu() -> "Runtime":
    """The CUDA runtime, or `CudaUnavailableError` with the cause."""
    from volmorph.kernels.core.cuda.runtime import runtime

    return runtime()


def uses_gpu(device: str) -> bool:
    """Return whether a `device` setting means a GPU in this process. Raises if "cuda" cannot run."""
    if device == "cpu":
        return False
    try:
        gpu()
    except CudaUnavailableError as error:
        if device == "cuda":
            raise CudaUnavailableError(f"device='cuda' cannot run: {error}") from error.__cause__
        return False
    return True


def current_gpu() -> int | None:
    """The number of this thread's current GPU, or None if nothing in this process can have chosen one."""
    from volmorph.kernels.core.cuda.runtime import is_started

    torch = sys.modules.get("torch")
    may_be_chosen = is_started() or "cupy" in sys.modules or (torch and torch.cuda.is_initialized())
    return gpu().current() if may_be_chosen and uses_gpu("auto") else None


def gpu_of(x: Any) -> int | None:
    """The number of the GPU that holds an array or a tensor. Anything else gives None."""
    if not on_gpu(x):
        return None
    # Every tensor has CUDA's array interface, wherever it lies.
    if hasattr(x, "is_cuda"):
        return int(x.device.index) if x.is_cuda else None
    return gpu().number_of(x)


def common_gpu(named: Mapping[str, Any]) -> int | None:
    """The one GPU that holds any of these values, or `ValueError` if they are on several."""
    found: dict[int, str] = {}
    for name, x in named.items():
        if (number := gpu_of(x)) is not None:
            found.setdefault(number, name)
    if len(found) > 1:
        places = " and ".join(f"{name} is on GPU {number}" for number, name in found.items())
        raise ValueError(f"the arrays are on several GPUs: {places}; move them to one")
    return next(iter(found), None)


def using_gpu(number: int | None) -> Context:
    """Make a GPU the current one, unless it is None."""
    return contextlib.nullcontext() if number is None else gpu().using(number)


def on_their_gpu(named: Mapping[str, Any]) -> Context:
    """Make the `common_gpu` of these values the current one, if they have one."""
    return using_gpu(common_gpu(named))


def wait_for(block: Block) -> None:
    """Wait for this thread's stream on the block's GPU, so that any other stream may read the block."""
    if on_gpu(block):
        with gpu().device_of(block):
            gpu().synchronize()


@contextlib.contextmanager
def host_solving() -> Iterator[None]:
    """Mark long work on the host in the middle of a task, during which others may use its share of the GPU.

    Nothing is allocated on the GPU in it.
    """
    # The work may be a user's function, whose operators must not give up the same share again.
    with _pause.get()(), pausing_by(contextlib.nullcontext):
        yield


@contextlib.contextmanager
def pausing_by(pause: Callable[[], Context]) -> Iterator[None]:
    """Set the context manager by which `host_solving` gives up this task's share of the GPU."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)


def host_buffer(shape: Shape, dtype: DType, for_gpu: bool) -> Block:
    return gpu().pinned(shape, dtype) if for_gpu else host_block(shape, dtype)


def to_gpu(block: Block) -> Block:
    return block if on_gpu(block) else gpu().upload(contiguous(block))


def to_host(block: Block) -> Block:
    """Return a block on the host. A download lies in pinned memory, which is scarce: copy it to keep it."""
    return gpu().download(block) if on_gpu(block) else block


def to_device(array: Block, use_gpu: bool) -> Block:
    """Return an array as a block in native byte order on a task's device. Uploads use pinned memory."""
    if on_gpu(array):
        if not use_gpu:
            return to_host(array)
        # A copy from GPU to GPU would be ordered with the streams of only one of them.
        return array if gpu().number_of(array) == gpu().current() else to_gpu(to_host(array))
    dtype = array.dtype.newbyteorder("=")
    if not use_gpu:
        return np.asarray(array, dtype)
    block = host_buffer(array.shape, dtype, True)
    block[...] = array
    return to_gpu(block)
