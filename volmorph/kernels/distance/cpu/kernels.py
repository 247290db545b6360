"""The CPU side of `DistanceKernels`."""

from volmorph.kernels.distance.cpu.brute import brute_force
from volmorph.kernels.distance.cpu.field import ROWS_FIRST, feature_pass, finish, first_pass, next_pass
from volmorph.kernels.distance.cpu.thickness import cover

__all__ = ["ROWS_FIRST", "brute_force", "cover", "feature_pass", "finish", "first_pass", "next_pass"]
