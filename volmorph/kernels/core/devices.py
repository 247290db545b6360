"""Choosing where a task computes, and moving blocks there and back."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, contiguous, host_block, on_gpu
from volmorph.windows import Shape

if TYPE_CHECKING:
    from volmorph.kernels.core.cuda.runtime import Runtime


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


@contextlib.contextmanager
def working_on(device: str) -> Iterator[bool]:
    """Enter the device for one task, and tell whether it is a GPU."""
    if uses_gpu(device):
        with gpu().own_stream():
            yield True
    else:
        yield False


def host_buffer(shape: Shape, dtype: DType, for_gpu: bool) -> Block:
    return gpu().pinned(shape, dtype) if for_gpu else host_block(shape, dtype)


def to_gpu(block: Block) -> Block:
    return block if on_gpu(block) else gpu().upload(contiguous(block))


def to_host(block: Block) -> Block:
    """Return a block on the host. A download lies in pinned memory, which is scarce: copy it to keep it."""
    return gpu().download(block) if on_gpu(block) else block


def to_device(array: Block, use_gpu: bool) -> Block:
    """Any array as a block in native byte order on a task's device, through pinned memory if need be."""
    if on_gpu(array):
        return array if use_gpu else to_host(array)
    dtype = array.dtype.newbyteorder("=")
    if not use_gpu:
        return np.asarray(array, dtype)
    block = host_buffer(array.shape, dtype, True)
    block[...] = array
    return to_gpu(block)
