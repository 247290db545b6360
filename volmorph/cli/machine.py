"""Describes the software, the driver and the cards in lines that a user can send to anyone."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator
from importlib import metadata

import volmorph
from volmorph.kernels.core.devices import gpu
from volmorph.units import in_bytes

_PACKAGES = ("numpy", "numba", "dask", "distributed", "zarr", "tensorstore")
_FOR_GPUS = re.compile(r"cupy.*|torch|dask-cuda|nvidia-cuda-nvrtc.*")
_URL = re.compile(r"\w+://\S+")
# A folder's name may hold spaces, so all from the start of a path to the line's last separator goes.
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:|~)?[/\\](?:.*[/\\])?")


def software() -> Iterator[str]:
    system = f"{platform.system()} {platform.release()} on {platform.machine()}"
    yield f"volmorph {volmorph.__version__}, Python {platform.python_version()}, {system}"
    yield ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    # Two builds of CuPy side by side are a common reason why neither loads.
    named = ((str(package.name).lower().replace("_", "-"), package) for package in metadata.distributions())
    if found := {f"{name} {package.version}" for name, package in named if _FOR_GPUS.fullmatch(name)}:
        yield ", ".join(sorted(found))


def driver() -> Iterator[str]:
    """Yield what NVIDIA's own tool sees, which tells a missing driver from a CuPy that does not load."""
    command = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        lines = []
    yield f"driver: {without_paths('; '.join(dict.fromkeys(filter(None, lines)))) or 'nvidia-smi finds none'}"


def cards() -> Iterator[str]:
    """Yield CUDA's versions and each card that CuPy sees."""
    try:
        cuda = gpu().xp.cuda
        versions = cuda.runtime.driverGetVersion(), cuda.runtime.runtimeGetVersion()
        newest, used = (f"{version // 1000}.{version % 1000 // 10}" for version in versions)
        yield f"  CUDA {used}, driver for CUDA {newest}, NVRTC {'.'.join(map(str, cuda.nvrtc.getVersion()))}"
        for number in range(cuda.runtime.getDeviceCount()):
            card = cuda.runtime.getDeviceProperties(number)
            name = card["name"].decode()
            yield (
                f"  GPU {number}: {name}, compute capability {card['major']}.{card['minor']}, "
                f"{card['multiProcessorCount']} multiprocessors, {in_bytes(card['totalGlobalMem'])}"
            )
    except Exception as error:  # the checks that follow may still tell something
        yield f"  the cards cannot be listed: {without_paths(str(error))}"


def without_paths(text: str) -> str:
    """Return a message with no URL, and with only the last name of each path."""
    home = os.path.expanduser("~")
    if len(home) > 1:
        text = text.replace(home, "~")
    return _FOLDERS.sub("", _URL.sub("<URL>", text))
