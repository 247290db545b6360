"""The CPU side of `MorphologyKernels`."""

from volmorph.kernels.morphology.cpu.arg_extremum import arg_extremum
from volmorph.kernels.morphology.cpu.flat import flat_extremum
from volmorph.kernels.morphology.cpu.heights import nonflat_extremum

__all__ = ["arg_extremum", "flat_extremum", "nonflat_extremum"]
