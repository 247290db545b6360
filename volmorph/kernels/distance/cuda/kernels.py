"""The CUDA side of `DistanceKernels`."""

from volmorph.kernels.distance.cuda.brute import brute_force
from volmorph.kernels.distance.cuda.field import ROWS_FIRST, finish, next_pass
from volmorph.kernels.distance.cuda.scan import first_pass
from volmorph.kernels.distance.cuda.thickness import cover
from volmorph.kernels.distance.cuda.trace import carried, carried_from_mask, coordinates, nearest

__all__ = [
    "ROWS_FIRST",
    "brute_force",
    "carried",
    "carried_from_mask",
    "coordinates",
    "cover",
    "finish",
    "first_pass",
    "nearest",
    "next_pass",
]
