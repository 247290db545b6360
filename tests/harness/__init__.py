"""Runs the real CUDA sources and launchers without a GPU.

`HostRuntime` takes the place of `volmorph.kernels.core.cuda.runtime`: device arrays are NumPy arrays, and
kernels are compiled by g++. It shows that the logic is right; only a GPU shows speed and real races.
"""

import contextlib
import ctypes
import functools
import hashlib
import math
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from volmorph.kernels.core.cuda.pinned import PinnedPool
from volmorph.kernels.core.cuda.source import source_text

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / ".pytest_cache" / "harness"
POISON, GUARD = 0xA5, 256
# A misaligned vector or an index beyond a local array stops the process, as it would fault on a GPU.
FLAGS = ["-std=c++17", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
KERNEL_FLAGS = ["-fvisibility=hidden", "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
_capture = threading.local()


def _not_in_capture(what):
    assert getattr(_capture, "launches", None) is None, f"{what} during a capture"


def _refused_in_capture(name):
    def method(self, *args, **kwargs):
        _not_in_capture(name)
        return getattr(np.ndarray, name)(self, *args, **kwargs)

    return method


class DeviceArray(np.ndarray):
    """Stands for a CuPy array, and like one refuses to be mixed with host arrays."""

    __cuda_array_interface__ = None
    __bool__, __int__, __float__ = map(_refused_in_capture, ("__bool__", "__int__", "__float__"))
    item, tolist, copy, astype = map(_refused_in_capture, ("item", "tolist", "copy", "astype"))
    __getitem__, __setitem__ = map(_refused_in_capture, ("__getitem__", "__setitem__"))

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **kwargs):
        _not_in_capture(ufunc.__name__)
        assert not any(type(x) is np.ndarray and x.ndim for x in inputs), "a host array meets a device array"
        if out:
            kwargs["out"] = tuple(map(np.asarray, out))
        plain = [np.asarray(x) if isinstance(x, DeviceArray) else x for x in inputs]
        with np.errstate(all="ignore"):
            result = getattr(ufunc, method)(*plain, **kwargs)
        return out[0] if out else np.asarray(result).view(DeviceArray)

    def get(self):
        _not_in_capture("a read by the host")
        return np.array(self)


class ArrayModule:
    """NumPy, returning device arrays."""

    def empty(self, shape, dtype):
        _not_in_capture("an allocation")
        shape, dtype = (shape,) if np.isscalar(shape) else shape, np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        memory = np.full(size + 3 * GUARD, POISON, np.uint8)
        start = GUARD + -memory.ctypes.data % GUARD
        return memory[start : start + size].view(dtype).reshape(shape).view(DeviceArray)

    def __getattr__(self, name):
        def on_device(*args, **kwargs):
            _not_in_capture(name)
            return np.asarray(getattr(np, name)(*args, **kwargs)).view(DeviceArray)

        return on_device


class HostRuntime:
    xp = ArrayModule()
    description = "host harness"
    count = 1
    multiprocessors = 2
    memory = 2**33
    shared_limit = 64 * 1024  # the least of any supported GPU

    def __init__(self):
        if sys.platform != "linux":
            pytest.skip("the host harness needs GNU g++ and Linux's way of linking")
        self.launched = []
        self.uploads = self.downloads = self.replays = 0
        self.pinned_pool = PinnedPool(bytearray)
        self._lock = threading.Lock()

    def launch(self, kernel, blocks, threads, arguments, shared=0):
        if getattr(_capture, "launches", None) is not None:
            # A graph keeps the values that its arguments had, and only the addresses of arrays.
            frozen = [x if isinstance(x, DeviceArray) else x.copy() for x in arguments]
            _capture.launches.append((kernel, blocks, threads, frozen, shared))
            return
        columns, rows = (*threads, 1)[:2]
        assert 0 < blocks < 2**31
        assert 0 < columns * rows <= 1024
        assert shared <= self.shared_limit
        arrays = [x for x in arguments if isinstance(x, DeviceArray)]
        assert all(x.flags.c_contiguous for x in arrays)
        buffers = [ctypes.create_string_buffer(raw, len(raw)) for raw in map(_bytes_of, arguments)]
        assert sum(map(len, buffers)) <= 4096, f"{kernel} has too many bytes of arguments"
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        with self._lock:
            library = _kernel_library(kernel)
            assert [*map(len, buffers), 0] == library.argument_sizes()[: len(buffers) + 1], kernel
            guards = {span: ctypes.string_at(*span) for x in arrays for span in _surroundings(x)}
            self.launched.append(kernel)
            # Threads run first to last and last to first in turn, which exposes a missing barrier.
            failure = _fibers().run_grid(
                library.entry,
                pointers,
                blocks,
                columns,
                rows,
                ctypes.c_size_t(shared),
                library.waits,
                len(self.launched) % 2,
            )
            assert failure is None, (kernel, failure)
            is_intact = all(ctypes.string_at(*span) == before for span, before in guards.items())
            assert is_intact, f"{kernel} wrote outside an array"

    # There is one device with one stream, and its memory has no end.

    def current(self):
        return 0

    def number_of(self, array):
        return 0

    def using(self, number):
        return contextlib.nullcontext()

    def own_stream(self):
        return contextlib.nullcontext()

    def own_pool(self, limit):
        return contextlib.nullcontext()

    def release_pools(self):
        pass

    make_room = release_pools

    def is_out_of_memory(self, error):
        return isinstance(error, MemoryError)

    def capture(self, launches):
        _not_in_capture("a capture")
        _capture.launches = recorded = []
        try:
            launches()
        finally:
            _capture.launches = None

        def replay():
            self.replays += 1
            for launch in recorded:
                self.launch(*launch)

        return replay

    def synchronize(self):
        _not_in_capture("a wait")

    def device_of(self, block):
        return contextlib.nullcontext()

    def address(self, block):
        return block.ctypes.data

    def pinned(self, shape, dtype):
        return np.asarray(self.xp.empty(shape, dtype))

    def upload(self, host):
        assert host.flags.c_contiguous
        self.uploads += 1
        return self.upload_table(host)

    def upload_table(self, host):
        assert type(host) is np.ndarray
        assert host.dtype.isnative
        assert host.dtype.names is None
        block = self.xp.empty(host.shape, host.dtype)
        block[...] = host
        return block

    def download(self, block):
        self.downloads += 1
        return block.get()


def _bytes_of(argument):
    if isinstance(argument, DeviceArray):
        return np.uintp(argument.ctypes.data).tobytes()
    assert isinstance(argument, np.generic) or (argument.dtype.names and argument.size == 1), argument
    return argument.tobytes()


def _surroundings(array):
    """The address and length of what lies just before and after an array, within its allocation."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    start, first = array.ctypes.data, owner.ctypes.data
    stop = start + array.nbytes
    before, after = (min(GUARD, max(room, 0)) for room in (start - first, first + owner.nbytes - stop))
    return (start - before, before), (stop, after)


def _compile(code, flags):
    path = BUILD / f"{hashlib.sha256(repr((code, flags)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        done = subprocess.run(
            ["g++", *flags, "-x", "c++", "-", "-o", partial], input=code, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        partial.replace(path)
    return str(path)


@functools.cache
def _fibers():
    library = ctypes.CDLL(
        _compile((HERE / "fibers.cpp").read_text(), [*FLAGS, "-O1"]), mode=ctypes.RTLD_GLOBAL
    )
    library.run_grid.restype = ctypes.c_char_p
    return library


def host_source(text, name):
    return f"{(HERE / 'builtins.h').read_text()}\n{text}\nEXPORT_KERNEL({name})\n"


@functools.cache
def _kernel_library(kernel):
    _fibers()
    code = host_source(source_text(kernel.file), kernel.name)
    path = _compile(code, [*FLAGS, *KERNEL_FLAGS, "-Og", "-nostdlib", "-fno-math-errno"])
    library = ctypes.CDLL(path)
    # Only a kernel that links to one of these needs fibers.
    library.waits = bool(re.search(b"__syncthreads|warp_exchange", Path(path).read_bytes()))
    library.argument_sizes.restype = ctypes.POINTER(ctypes.c_int)
    return library
