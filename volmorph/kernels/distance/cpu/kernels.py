"""The CPU side of `DistanceKernels`."""

from volmorph.kernels.distance.cpu.brute import brute_force
from volmorph.kernels.distance.cpu.ending import finish
from volmorph.kernels.distance.cpu.features import carried, carried_from_mask, coordinates, nearest
from volmorph.kernels.distance.cpu.field import next_pass
from volmorph.kernels.distance.cpu.scan import ROWS_FIRST, first_pass
from volmorph.kernels.distance.cpu.thickness import cover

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
