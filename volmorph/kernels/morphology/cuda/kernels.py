"""The CUDA side of `MorphologyKernels`."""

from volmorph.kernels.morphology.cuda.arg_extremum import arg_extremum
from volmorph.kernels.morphology.cuda.flat import flat_extremum
from volmorph.kernels.morphology.cuda.heights import nonflat_extremum

__all__ = ["arg_extremum", "flat_extremum", "nonflat_extremum"]
