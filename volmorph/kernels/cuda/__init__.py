"""The CUDA back end: each `.cu` file has a launcher of the same name."""

from volmorph.kernels.cuda.bits import pack, unpack
from volmorph.kernels.cuda.classes import add_class_sums, classify
from volmorph.kernels.cuda.correlate import correlate
from volmorph.kernels.cuda.flat import flat
from volmorph.kernels.cuda.general import general
from volmorph.kernels.cuda.histogram import add_bin_counts, add_value_counts, key_range
from volmorph.kernels.cuda.median import median_by_bits, median_by_network
from volmorph.kernels.cuda.pointwise import apply_ufunc, convert
from volmorph.kernels.cuda.reframe import reframe
from volmorph.kernels.cuda.seam import runtime

TILE = 2**27
"""Voxels that a reduction takes at a time; few enough for 32-bit counters."""

__all__ = [
    "TILE",
    "add_bin_counts",
    "add_class_sums",
    "add_value_counts",
    "apply_ufunc",
    "classify",
    "convert",
    "correlate",
    "flat",
    "general",
    "key_range",
    "median_by_bits",
    "median_by_network",
    "pack",
    "reframe",
    "runtime",
    "unpack",
]
