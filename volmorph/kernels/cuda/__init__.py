"""The CUDA back end: each `.cu` file has a launcher of the same name."""

from volmorph.kernels.cuda.bits import pack, unpack
from volmorph.kernels.cuda.flat import flat
from volmorph.kernels.cuda.general import general
from volmorph.kernels.cuda.pointwise import apply_ufunc, convert
from volmorph.kernels.cuda.seam import runtime

__all__ = ["apply_ufunc", "convert", "flat", "general", "pack", "runtime", "unpack"]
