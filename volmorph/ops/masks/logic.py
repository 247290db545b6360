"""Mask logic for recipes and the command line. In Python, volumes have `~`, `&`, `|` and `^`."""

import functools
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import BOOL, Block
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_input, with_mask
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run

Other = Annotated[
    takes.Mask,
    """array
    The second mask, of a shape that broadcasts to the input's.""",
]


@operator(gives.MASK)
def invert(input: takes.Mask) -> Any:
    """Invert a mask: the result is true where the input is zero.

    {parameters}
    """
    return _apply(np.logical_not, [check_input(input)[0]])


@operator(gives.MASK, name="and")
def and_(input: takes.Mask, other: Other) -> Any:
    """Keep the voxels that are in both of two masks.

    {parameters}
    """
    return _of_two(np.logical_and, input, other)


@operator(gives.MASK, name="or")
def or_(input: takes.Mask, other: Other) -> Any:
    """Keep the voxels that are in either of two masks.

    {parameters}
    """
    return _of_two(np.logical_or, input, other)


@operator(gives.MASK)
def xor(input: takes.Mask, other: Other) -> Any:
    """Keep the voxels that are in exactly one of two masks.

    {parameters}
    """
    return _of_two(np.logical_xor, input, other)


def _of_two(ufunc: np.ufunc, input: Any, other: Any) -> Any:
    return _apply(ufunc, with_mask(check_input(input)[0], check_input(other, "other")[0], "other"))


def _apply(ufunc: np.ufunc, inputs: list[Any]) -> Any:
    function = functools.partial(_on_masks, ufunc)
    return run(Stencil.pointwise(ufunc.__name__, function, BOOL, inputs[0].ndim, extra_bytes=2), inputs)


def _on_masks(ufunc: np.ufunc, *blocks: Block) -> Block:
    return apply_ufunc(ufunc, *(cast(block, BOOL) for block in blocks))
