"""Reconstruction by kornia's rules: by any kernel with odd sides, to the end or for a number of steps."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.rounds.until_stable import until_stable
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.kernels.core.sort_keys import signed
from volmorph.kernels.morphology.grey import extremum
from volmorph.ops.core.dispatch import run, run_global
from volmorph.ops.core.elements import Mask
from volmorph.ops.core.pointwise import mapped
from volmorph.ops.reconstruction.operators import reconstruction
from volmorph.windows import Reach

NAN = (
    "the input holds NaN, which has no place in the order that reconstruction needs; "
    "replace it by a number or an infinity"
)
_NAME = "reconstruction"
_CHECK_EVERY = 16
"""The steps between two checks for the end, each of which waits for the GPU."""


def reconstruct(seed: Any, mask: Any, cells: Mask, erode: bool, times: int | None) -> Any:
    """Reconstruct arrays whose first two axes are a batch. `cells` has its centre."""
    cells = cells[None, None]
    if times is None and np.array_equal(cells, np.flip(cells)):
        return reconstruction(seed, mask, "erosion" if erode else "dilation", cells)
    footprint = Footprint.of(cells, [-(n // 2) for n in cells.shape]).mirrored
    steps = _Steps(footprint, erode, times, np.promote_types(seed.dtype, mask.dtype))
    if times is None:
        return run_global(_NAME, steps.on_block, steps.in_rounds, steps.dtype, [seed, mask])
    far = footprint.reach * times
    reach = Reach(tuple(map(min, far.before, seed.shape)), tuple(map(min, far.after, seed.shape)))
    return run(steps.stencil(reach), [seed, mask])


@dataclass(frozen=True)
class _Steps:
    footprint: Footprint
    erode: bool
    times: int | None
    dtype: DType

    def on_block(self, seed: Block, mask: Block) -> Block:
        working, bound = np.promote_types(self.dtype, np.int16), np.maximum if self.erode else np.minimum
        mask = cast(mask, working)
        level = apply_ufunc(bound, cast(seed, working), mask)
        if self.times is None and (level != level).any():
            raise ValueError(NAN)
        for done in itertools.count(1) if self.times is None else range(1, self.times + 1):
            before = level
            level = apply_ufunc(
                bound, extremum(level, self.footprint, Border(Mode.IGNORE), not self.erode), mask
            )
            # After a step that changes nothing, no later one does.
            if done % _CHECK_EVERY == 0 and not _differ(before, level):
                break
        return cast(level, self.dtype)

    def stencil(self, reach: Reach) -> Stencil:
        return Stencil(_NAME, self.on_block, self.dtype, reach, extra_bytes=5 * max(self.dtype.itemsize, 4))

    def in_rounds(self, run: Run, seed: Node, mask: Node) -> Passes[Node]:
        """Each window becomes stable by itself, until none changes. The end does not depend on blocks."""
        start = mapped(_NAME, functools.partial(cast, dtype=self.dtype), self.dtype, seed)
        return until_stable(self.stencil(self.footprint.reach), run, start, mask)


def _differ(a: Block, b: Block) -> bool:
    """Whether two blocks differ in their bits. Values would not do, since NaN equals nothing."""
    return bool((signed(a) != signed(b)).any())
