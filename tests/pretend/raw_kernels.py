"""Runs our kernels on the host harness, with the bytes that CuPy packed for their arguments."""

import ctypes
import functools
import re

import cupy
import numpy as np

from tests.harness import HostRuntime
from tests.pretend import work
from tests.pretend.cards import current
from tests.pretend.faults import fail
from tests.pretend.twins import on_host
from volmorph.kernels.core.cuda.source import Kernel, source_text, sources

host = HostRuntime()


class Launch:
    def __init__(self, kernel, arguments):
        self.kernel, self.arguments = kernel, arguments

    def submit(self, stream, grid, block, shared, parameters):
        if grid[1:] != (1, 1) or block[2] != 1:
            fail(f"the harness cannot run {self.kernel.name} on a grid of {grid} blocks of {block} threads")
        reads, writes = [], []
        for x, is_constant in zip(self.arguments, _constant_parameters(self.kernel), strict=True):
            if isinstance(x, cupy.ndarray):
                self._check(x)
                (reads if is_constant else writes).append(on_host(x))
        addresses = (ctypes.c_void_p * len(self.arguments)).from_address(parameters)
        packed = [
            np.void(ctypes.string_at(address, _size(x)))
            for address, x in zip(addresses, self.arguments, strict=True)
        ]
        run = functools.partial(host.launch, self.kernel, grid[0], block[:2], packed, shared)
        work.launch(self.kernel.name, stream, run, reads, writes)

    def _check(self, x):
        if not x.flags.c_contiguous:
            fail(f"a strided argument of {self.kernel.name}, with shape {x.shape} and strides {x.strides}")
        if x.size and x.device.id != current.device:
            fail(f"an argument of {self.kernel.name} is on GPU {x.device.id}, not on GPU {current.device}")


def _size(argument):
    return 8 if isinstance(argument, cupy.ndarray | None) else np.asarray(argument).nbytes


@functools.cache
def _constant_parameters(kernel):
    """For each parameter, whether it points to constants. One whose type does not say so may be written."""
    pattern = rf"__global__[^{{;]*?\b{kernel.name.partition('<')[0]}\(([^{{]*)\)\s*{{"
    parameters = re.search(pattern, re.sub(r"//.*", "", source_text(kernel.file)))[1]
    while nested := re.search(r"<[^<>]*>|\([^()]*\)", parameters):
        parameters = parameters.replace(nested[0], "")
    return [bool(re.match(r"\s*const\b.*\*", parameter, re.DOTALL)) for parameter in parameters.split(",")]


class RawKernel:
    """Tells the driver which arrays lie behind the addresses that CuPy hands it."""

    def __init__(self, real, kernel):
        vars(self).update(_real=real, _kernel=kernel)

    def __call__(self, grid, block, args, **options):
        work.thread.launch = Launch(self._kernel, args)
        try:
            self._real(grid, block, args, **options)
        finally:
            work.thread.launch = None

    def __getattr__(self, name):
        return getattr(self._real, name)

    def __setattr__(self, name, value):
        setattr(self._real, name, value)


class RawModule(cupy.RawModule):
    def get_function(self, name):
        files = [file for file in sources() if source_text(file) == self.code]
        if not files:
            fail(f"{name} is in none of the package's sources, so the harness cannot run it")
        return RawKernel(super().get_function(name), Kernel(files[0], name))


def _compile_nothing(_source, *_, name_expressions=None, **__):
    module = cupy.cuda.function.Module()
    module.load(b"")
    module._set_mapping({name: name for name in name_expressions or ()})
    return module


def install():
    cupy.cuda.compiler._compile_module_with_cache = _compile_nothing
    cupy.RawModule = RawModule
