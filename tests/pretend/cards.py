"""The pretend cards, and their memory, which is the host's."""

import bisect
import contextlib
import dataclasses
import gc
import os
import threading

import numpy as np

from tests.pretend.counts import count
from volmorph.kernels.core.devices import gpu

POISON, ALIGNMENT = 0xA5, 512
LOCK = threading.RLock()
"""Guards the books on memory and on streams."""


@dataclasses.dataclass
class Card:
    memory: int = int(os.environ.get("VOLMORPH_PRETEND_MEMORY", 2**33))
    held: int = 0


@dataclasses.dataclass
class Allocation:
    data: np.ndarray
    device: int | None
    """None for page-locked memory of the host."""
    accesses: dict = dataclasses.field(default_factory=dict)
    """By stream, those that the host has not waited for."""


def _visible():
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    return [name for name in names if name.strip() in ("0", "1")]


CARDS = [Card() for _ in _visible()]
_allocations, _starts = {}, []


class _Current(threading.local):
    device = 0  # in every new thread, as in CUDA


current = _Current()


def allocate(size, device):
    """The address of new memory full of poison, or None if the card is full."""
    with LOCK:
        if device is not None:
            if CARDS[device].held + size > CARDS[device].memory:
                return None
            CARDS[device].held += size
    memory = np.full(size + 2 * ALIGNMENT, POISON, np.uint8)
    data = memory[-memory.ctypes.data % ALIGNMENT :][:size]
    with LOCK:
        _allocations[data.ctypes.data] = Allocation(data, device)
        bisect.insort(_starts, data.ctypes.data)
    count("pin" if device is None else "malloc", current.device, nbytes=size)
    return data.ctypes.data


def release(address):
    with LOCK:
        _starts.remove(address)
        allocation = _allocations.pop(address)
        if allocation.device is None:
            count("unpin", current.device, nbytes=allocation.data.size)
        else:
            CARDS[allocation.device].held -= allocation.data.size
            count("free", allocation.device, nbytes=allocation.data.size)


def allocation_at(address):
    """The allocation that holds an address, or None for pageable memory."""
    with LOCK:
        index = bisect.bisect_right(_starts, address)
        if index and address < (start := _starts[index - 1]) + _allocations[start].data.size:
            return _allocations[start]
    return None


class _Memory:
    def __init__(self, **interface):
        self.__array_interface__ = {"version": 3, **interface}


def view(address, shape, dtype="|u1", strides=None):
    """An array over memory that it does not keep alive."""
    return np.asarray(_Memory(data=(address, False), shape=shape, typestr=dtype, strides=strides))


def empty_pools():
    """Give back all that CuPy's pools and volmorph's hold unused."""
    import cupy

    gc.collect()
    gpu().release_pools()
    gpu().pinned_pool.release()
    for device in range(len(CARDS)):
        with cupy.cuda.Device(device):
            cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()


@contextlib.contextmanager
def little_memory(nbytes, device=0):
    """Leave a card only `nbytes` beyond what its live arrays hold, as if another process took the rest."""
    empty_pools()
    card, before = CARDS[device], CARDS[device].memory
    card.memory = card.held + nbytes
    try:
        yield card
    finally:
        card.memory = before
