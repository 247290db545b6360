"""The CUDA side of `FilterKernels`."""

from volmorph.kernels.filters.cuda.correlate import correlate
from volmorph.kernels.filters.cuda.median import median_by_bits, median_by_network, most_in_network

__all__ = ["correlate", "median_by_bits", "median_by_network", "most_in_network"]
