"""What the CPU and CUDA back ends each provide for packing masks into bits."""

from typing import Protocol

from volmorph.kernels.core.blocks import Block, on_gpu


class BitKernels(Protocol):
    def pack(self, block: Block, magnitude: int) -> Block:
        """Pack each row into uint64 words, setting the bit of each voxel that shares a bit with `magnitude`.

        The block is contiguous and unsigned. The bits after a row's end are arbitrary, and may fill words.
        """

    def unpack(self, words: Block, width: int) -> Block:
        """Return the first `width` bits of each row of words as a boolean mask."""


def kernels_for(block: Block) -> BitKernels:
    if on_gpu(block):
        from volmorph.kernels.core.cuda import bits as cuda

        return cuda
    from volmorph.kernels.core.cpu import bits as cpu

    return cpu
