"""The CPU side of `ReconstructionKernels`."""

from volmorph.kernels.reconstruction.cpu.convert import from_keys, key_ranges, to_keys
from volmorph.kernels.reconstruction.cpu.reconstruct import spread, spread_and_link

__all__ = ["from_keys", "key_ranges", "spread", "spread_and_link", "to_keys"]
