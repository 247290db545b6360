"""The numba back end."""

from volmorph.kernels.cpu.bits import pack, unpack
from volmorph.kernels.cpu.classes import add_class_sums, classify
from volmorph.kernels.cpu.correlate import correlate
from volmorph.kernels.cpu.flat import flat
from volmorph.kernels.cpu.general import general
from volmorph.kernels.cpu.histogram import add_bin_counts, add_value_counts, key_range
from volmorph.kernels.cpu.median import median_by_bits, median_by_network

TILE = 2**20
"""Voxels that a reduction takes at a time; a converted copy of them stays in the cache."""

__all__ = [
    "TILE",
    "add_bin_counts",
    "add_class_sums",
    "add_value_counts",
    "classify",
    "correlate",
    "flat",
    "general",
    "key_range",
    "median_by_bits",
    "median_by_network",
    "pack",
    "unpack",
]
