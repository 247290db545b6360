"""Pointwise steps between the passes of a global operator."""

from collections.abc import Callable

import numpy as np

from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.pointwise import apply_ufunc, cast


def mapped(name: str, function: Callable[..., Block], dtype: DType, *inputs: Node) -> Node:
    """Return the node that applies a function to each voxel of its inputs."""
    copy = max(4, *(node.dtype.itemsize for node in inputs))  # of an input, made contiguous or converted
    return Applied.of(Stencil.pointwise(name, function, dtype, len(inputs[0].shape), copy), inputs)


def is_nonzero(x: Block) -> Block:
    """Return ``x != 0`` as bytes of 0 and 1, which the bytes of a bool array need not be."""
    return cast(x.view(np.uint8) if x.dtype == bool else x, np.dtype(bool))


def is_zero(x: Block) -> Block:
    return apply_ufunc(np.logical_not, is_nonzero(x))
