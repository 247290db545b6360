"""What the CPU and CUDA back ends each provide for measuring objects."""

from typing import Protocol

from volmorph.kernels.core.blocks import Block, on_gpu


class MeasureKernels(Protocol):
    def records(self, labels: Block, intensity: Block | None = None, *, most: int) -> Block | None:
        """Return a record for each non-zero id in a tile, in no order. `intensity` may lie on any device.

        A record is a row of 64-bit words: the id's bits, its voxels, and in the tile's own coordinates a
        start for each axis, a stop for each and a sum for each. With intensity, the fields of
        `Intensities` follow: `low` and `high` as sort keys, and one limb of each digit of `sums`.

        If the tile has more than `most` ids, it may give up and return None. Its memory then follows `most`.
        """


def kernels_for(block: Block) -> MeasureKernels:
    if on_gpu(block):
        from volmorph.kernels.measure.cuda import objects as cuda

        return cuda
    from volmorph.kernels.measure.cpu import objects as cpu

    return cpu
