"""Binary erosion or dilation, repeated until nothing changes.

If the element is symmetric and has its centre, that is a flood, which takes two passes. Any other takes
rounds over the blocks that still change.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.rounds.until_stable import NeverStable, until_stable
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stitches.tree_stitch import stitched_in_tree
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.graph.passes.write import stage
from volmorph.kernels.core.blocks import (
    BOOL,
    Block,
    DType,
    array_module,
    backend_named,
    crop,
    empty_like,
    on_gpu,
)
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import host_solving, to_device, to_host
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.kernels.labels.components import packed
from volmorph.kernels.morphology.binary import Bits, repeat
from volmorph.kernels.morphology.tables import packed_table_bytes
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.pointwise import is_nonzero, is_zero, mapped
from volmorph.ops.labels.select_by_weight import Flood
from volmorph.ops.reconstruction.stitch import Problem
from volmorph.windows import Shape, Window

_NAME = "propagating"
_STEPS_BEFORE_FLOOD = {False: 256, True: 2048}
"""So many steps on a whole block cost about as much as a flood voxel by voxel: on the CPU, and on a GPU."""
_ROUND_REACH = 16
"""The halo, in voxels, that a round without a centre aims for; it takes as many steps as fit."""


@dataclass(frozen=True)
class Step:
    """One erosion or dilation."""

    footprint: Footprint
    """The offsets that a voxel reads."""
    outside: bool | None
    dilate: bool

    @property
    def has_centre(self) -> bool:
        """Whether the element holds its centre.

        Voxels then change only one way, and the end does not depend on the order in which they do.
        """
        centre = tuple(-c for c in self.footprint.corner)
        inside = all(0 <= at < n for at, n in zip(centre, self.footprint.shape, strict=True))
        return inside and bool(self.footprint.mask[centre])

    def flood(self, shape: Shape) -> Flood | None:
        """Return the repeated step as a flood of connected components, if its element is a connectivity."""
        connectivity = Connectivity.of(self.footprint) if self.has_centre else None
        if connectivity is None:
            return None
        regions = functools.partial(_spreading, self.dilate)
        return Flood(_NAME, shape, BOOL, connectivity, regions, self.outside == self.dilate, not self.dilate)

    def stable(self, x: Block, mask: Block | None = None) -> Block:
        """Repeat the step on a block until nothing changes.

        Each step takes the whole block, so a front that has far to go is finished voxel by voxel, on the CPU.
        """
        if not self.has_centre:
            return self.repeated(0, x, mask)
        before = self.repeated(_STEPS_BEFORE_FLOOD[on_gpu(x)], x, mask)
        after = self.repeated(1, before, mask)
        if not (front := after != before).any():
            return after
        spread = np.array(to_host(after)) == self.dilate
        allowed = True if mask is None else to_host(cast(mask, BOOL))
        free = np.ascontiguousarray(~spread & allowed)
        front = to_host(front)
        with host_solving():
            backend_named("morphology.cpu.flood").flood(free, front, self.footprint.offsets)
        return to_device((spread | (allowed & ~free)) == self.dilate, on_gpu(x))

    def stable_within(self, window: Window, inner: Window, x: Block, mask: Block | None = None) -> Block:
        """Do as `stable` does, but keep the halo as it is, since some of its neighbours are missing."""
        allowed = array_module(x).zeros(x.shape, bool)
        crop(allowed, inner)[...] = True if mask is None else cast(crop(mask, inner), BOOL)
        return self.stable(x, allowed)

    def stencil(self, times: int) -> Stencil:
        function = functools.partial(self.repeated, times)
        return Stencil(
            _NAME, function, BOOL, self.footprint.reach * times, extra_bytes=2, table_bytes=self.table_bytes
        )

    def table_bytes(self, shape: Shape) -> int:
        return packed_table_bytes([self.footprint], shape)

    def repeated(self, times: int, x: Block, mask: Block | None = None) -> Block:
        bits = Bits.pack(x, self.footprint.active)
        allowed = None if mask is None else Bits.pack(mask, self.footprint.active)
        return repeat(bits, self.footprint, self.outside, self.dilate, times, allowed).unpack()


def repeat_until_stable(steps: Sequence[Step], dtype: DType, inputs: Sequence[Any], out: Any) -> Any:
    """Repeat each step in turn on the first input. If there is a second, only its voxels may change."""
    whole, solve = functools.partial(_whole, steps, dtype), functools.partial(_solve, steps, dtype)
    return run_global(_NAME, whole, solve, dtype, inputs, out)


def fill_holes(footprint: Footprint, dtype: DType, x: Any, out: Any) -> Any:
    """Return the mask of the voxels that a dilation from outside, through the background, does not reach."""
    if connectivity := Connectivity.of(footprint):
        return Flood("filling holes", x.shape, dtype, connectivity, _background, True, True).apply([x], out)
    # From an empty start a dilation only ever grows, so the centre changes nothing.
    reach = footprint.reach
    cells = np.zeros(Footprint.box(reach).shape, bool)
    cells[reach.before] = cells[tuple((footprint.offsets + reach.before).T)] = True
    # Its complement is an erosion of everything, in which only the background may change.
    steps = [Step(Footprint.of(cells, [-n for n in reach.before]), False, False)]
    whole, solve = functools.partial(_fill_whole, steps, dtype), functools.partial(_fill_solve, steps, dtype)
    return run_global("filling holes", whole, solve, dtype, [x], out)


def _whole(steps: Sequence[Step], dtype: DType, x: Block, *mask: Block) -> Block:
    if x.size == 0:
        return empty_like(x, dtype)
    for step in steps:
        flood = step.flood(x.shape)
        x = flood.whole(x, *mask) if flood else step.stable(x, *mask)
    return cast(x, dtype)


def _solve(steps: Sequence[Step], dtype: DType, run: Run, x: Node, *mask: Node) -> Passes[Node]:
    for step in steps:
        if x.grain:
            x = replace(stage(_NAME, x, x.grain), chunks=x.chunks)
        if flood := step.flood(x.shape):
            x = yield from stitched_in_tree(flood, run, x, *mask)
        elif step.has_centre and step.footprint == step.footprint.mirrored:
            # The first step brings in what lies outside.
            problem = _Spreading(_NAME, x.shape, BOOL, step.footprint, not step.dilate)
            x = yield from problem.in_blocks(run, Applied.of(step.stencil(1), [x, *mask]), *mask)
        else:
            x = yield from _in_rounds(step, run, mapped(_NAME, is_nonzero, BOOL, x), *mask)
    return x if x.dtype == dtype else mapped(_NAME, functools.partial(cast, dtype=dtype), dtype, x)


class _Spreading(Problem):
    """A flood by a symmetric element of any size, as a reconstruction."""

    def pose(self, corner: Shape, *blocks: Block) -> tuple[Block, Block]:
        x, allowed = blocks[0], cast(blocks[1], BOOL) if blocks[1:] else _everything(blocks[0])
        if self.erode:
            return x, apply_ufunc(np.logical_and, x, is_zero(allowed))
        return x, apply_ufunc(np.logical_or, x, allowed)


def _fill_whole(steps: Sequence[Step], dtype: DType, x: Block) -> Block:
    return _whole(steps, dtype, _everything(x), is_zero(x))


def _fill_solve(steps: Sequence[Step], dtype: DType, run: Run, x: Node) -> Passes[Node]:
    return _solve(steps, dtype, run, mapped(_NAME, _everything, BOOL, x), mapped(_NAME, is_zero, BOOL, x))


def _in_rounds(step: Step, run: Run, x: Node, *mask: Node) -> Passes[Node]:
    """Visit the blocks in rounds until none changes.

    If the element holds its centre, each block is made stable against its halo. Otherwise the order matters,
    so all blocks take the same number of steps in each round.
    """
    reach = step.footprint.reach
    if step.has_centre:
        stencil = Stencil(
            _NAME, step.stable_within, BOOL, reach, extra_bytes=4, located=True, table_bytes=step.table_bytes
        )
        return (yield from until_stable(stencil, run, x, *mask))
    times = math.ceil(_ROUND_REACH / max((1, *reach.before, *reach.after)))
    with contextlib.suppress(NeverStable):
        x = yield from until_stable(step.stencil(times), run, x, *mask, may_cycle=True)
        # A cycle whose length divides `times` looks stable from round to round.
        reduction = Reduction(_NAME, _differ, any, extra_bytes=1, assumed=False)
        if not (yield from Reduce.of(reduction, [x, Applied.of(step.stencil(1), [x, *mask])])):
            return x
    raise ValueError(
        "iterations below 1 never settles: the result oscillates, because the structure does "
        "not contain its own origin. Give a positive number of iterations."
    )


def _differ(a: Block, b: Block) -> bool:
    return bool((a != b).any())


def _spreading(dilate: bool, x: Block, mask: Block | None = None) -> tuple[Block, Block]:
    """Return the voxels that a flood may pass and its seeds, as bits. Seeds outside the mask spread too."""
    seeds = packed(x) if dilate else ~packed(x)
    return seeds | (~seeds if mask is None else packed(mask)), seeds


def _background(x: Block) -> tuple[Block, None]:
    return ~packed(x), None


def _everything(x: Block) -> Block:
    ones: Block = array_module(x).ones(x.shape, bool)
    return ones
