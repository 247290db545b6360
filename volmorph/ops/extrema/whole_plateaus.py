"""Finds regional extrema: a stencil gives each voxel a code, and a stitch joins the candidates."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.stitches.tree_stitch import Values
from volmorph.kernels.core.blocks import BOOL, Block, array_module
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.extrema.plateaus import CANDIDATE, CODE, LEAKS, STANDS_OUT, having, plateau_codes
from volmorph.kernels.labels.components import Components
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.labels.faces import outer_sides
from volmorph.ops.labels.select_by_weight import Selection, Weighed
from volmorph.windows import Reach, Shape, Window, corner_of

_ALONE, _EXTREME, _REJECTED = range(3)
"""What is known of a component of candidates: that it has no other neighbour so far, that it stands out, or
that it leaks or touches a forbidden side. A whole plateau takes the greatest value of its parts."""


def regional_extrema(
    name: str, inputs: list[Any], connectivity: Connectivity, minima: bool, border_axes: Shape = ()
) -> Any:
    """Mark the regional extrema of an image. `inputs` holds the image, and its mask if it has one.

    Plateaus that touch a side along the `border_axes` are left out.
    """
    shape = inputs[0].shape
    steps = tuple(2 * (axis in connectivity.active) for axis in range(len(shape)))
    function = functools.partial(_codes, connectivity, minima)
    copies = max(inputs[0].dtype.itemsize, 4) + 2
    stencil = Stencil(
        "comparing neighbours",
        function,
        CODE,
        Reach(steps, steps),
        extra_bytes=copies,
        located=True,
        place_matters=False,
    )
    codes = run(stencil, inputs)
    return _Plateaus(name, shape, BOOL, connectivity, border_axes, len(inputs) > 1).apply([codes])


def _codes(
    connectivity: Connectivity, minima: bool, window: Window, _: Window, image: Block, *mask: Block
) -> Block:
    image = is_nonzero(image) if image.dtype == bool else image
    return plateau_codes(connectivity, minima, image, *map(is_nonzero, mask), corner=corner_of(window))


@dataclass(frozen=True)
class _Plateaus(Selection):
    border_axes: Shape
    keeps_lone: bool
    """Whether a plateau counts that has no neighbour outside itself."""
    reducers = (np.maximum,)

    def takes_constant(self, values: Values) -> bool:
        """The weights of constant regions are added up, which is right only for those of weight 0."""
        return values[0] == CANDIDATE and not self.border_axes and super().takes_constant(values)

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        (codes,), xp = blocks, array_module(blocks[0])
        components = Components.of(having(codes, CANDIDATE), codes.shape, self.connectivity)
        # The bits after a row's end are arbitrary in these, and clear in the components.
        standing, leaking = (having(codes, bit) & components.runs.words for bit in (STANDS_OUT, LEAKS))
        rejected = leaking
        if sides := [side for side in outer_sides(window, self.shape) if side[0] in self.border_axes]:
            rejected = leaking | components.on_sides(sides)
        # Every other voxel may be a component, so one table is narrowed before the next is made.
        rejections = xp.multiply(components.marked(rejected), _REJECTED, dtype=np.uint8, casting="unsafe")
        weights = components.marked(standing)
        return components, xp.maximum(weights, rejections, out=weights), [standing, leaking]

    def keeps(self, weights: Block) -> Block:
        kept: Block = weights < _REJECTED if self.keeps_lone else weights == _EXTREME
        return kept

    def result(self, components: Components, kept: Block, x: Block) -> Block:
        return components.select(kept)
