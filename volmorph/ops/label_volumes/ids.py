"""Volumes of ids as arguments."""

from typing import Annotated

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.ops.core import takes
from volmorph.ops.core.pointwise import is_nonzero

Ids = Annotated[
    takes.Labels,
    """array
    NumPy, CuPy, dask, zarr or `Volume`, of integer ids, which may be sparse and 64-bit. Zero is background.
    A bool mask is one object, with id 1.""",
]


def as_ids(block: Block) -> Block:
    """Return a mask as uint8 of 0 and 1, and any other block as it is."""
    return is_nonzero(block).view(np.uint8) if block.dtype == bool else block
