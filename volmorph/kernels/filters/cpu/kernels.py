"""The CPU side of `FilterKernels`."""

from volmorph.kernels.filters.cpu.correlate import correlate
from volmorph.kernels.filters.cpu.median import median_by_bits, median_by_network, most_in_network

__all__ = ["correlate", "median_by_bits", "median_by_network", "most_in_network"]
