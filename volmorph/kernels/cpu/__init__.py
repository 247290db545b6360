"""The numba back end."""

from volmorph.kernels.cpu.bits import pack, unpack
from volmorph.kernels.cpu.flat import flat
from volmorph.kernels.cpu.general import general

__all__ = ["flat", "general", "pack", "unpack"]
