"""What the CPU and CUDA back ends each provide for erasing boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from volmorph.kernels.core.blocks import Block, on_gpu

if TYPE_CHECKING:
    from volmorph.kernels.erase.boxes import Boxes


class EraseKernels(Protocol):
    def erase(self, blocks: Sequence[Block], boxes: Boxes) -> None:
        """Fill the boxes in place. The blocks are contiguous, and have the unsigned dtype of the values."""


def kernels_for(block: Block) -> EraseKernels:
    if on_gpu(block):
        from volmorph.kernels.erase.cuda import erase as cuda

        return cuda
    from volmorph.kernels.erase.cpu import erase as cpu

    return cpu
