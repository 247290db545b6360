"""Tells which card CuPy works on, and whether it is a real one."""

import ctypes
from typing import TypedDict


class Card(TypedDict):
    name: str
    software: str
    memory: int
    is_real: bool


def current_card() -> Card:
    """Describe the current card, or raise `CudaUnavailableError`."""
    from volmorph.kernels.core.devices import gpu

    cupy = gpu().xp
    cuda = cupy.cuda.runtime
    properties = cuda.getDeviceProperties(cuda.getDevice())
    name, version = properties["name"].decode(), cuda.driverGetVersion()
    return Card(
        name=name,
        software=f"CUDA {version // 1000}.{version % 1000 // 10}, CuPy {cupy.__version__}",
        memory=properties["totalGlobalMem"],
        is_real=name == _name_by_driver(cuda.getDevice()),
    )


def _name_by_driver(index: int) -> str | None:
    """Ask NVIDIA's driver itself, because a stand-in for a card may have replaced anything in CuPy."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), index)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return None if failed else name.value.decode()
