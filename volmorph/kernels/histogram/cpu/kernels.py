"""The CPU side of `HistogramKernels`."""

from volmorph.kernels.histogram.cpu.classes import class_sums, classify
from volmorph.kernels.histogram.cpu.histogram import add_bin_counts, add_value_counts, key_range

TILE = 2**20
"""A converted copy of so many voxels stays in the cache."""

__all__ = ["TILE", "add_bin_counts", "add_value_counts", "class_sums", "classify", "key_range"]
