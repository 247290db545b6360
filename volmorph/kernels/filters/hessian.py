"""The Hessian of one block at one or more scales, and the measures that are made of it.

A second derivative is two first derivatives of a Gaussian in a row, each with half the variance. Unlike one
sampled second derivative, that is exactly zero on a constant. As in scikit-image, each stage has its border.
The six entries of a 3-D Hessian share their first passes, so they take 24 passes in all. A mirrored or
periodic border survives smoothing, which then merges with the stage that follows and leaves 18 passes. On the
CPU, the passes within planes and the measure go slab by slab, so the entries stay in the cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, empty_like, on_gpu
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.core.threads import allow_threads, over_range
from volmorph.kernels.filters.batch_first import batch_first, restored
from volmorph.kernels.filters.feature_backend import Measure, Response, kernels_for
from volmorph.kernels.filters.separable import Taps, apply_taps
from volmorph.windows import Shape

COPIES = 14
"""The most arrays of a block's size that are held at once, besides the block and the results."""
_SLAB = 2**19
"""Voxels that go through several passes while they are in the cache."""

Weights = tuple[float, ...]
Pair = tuple[Taps, Taps]
Part = tuple[Block, tuple[Taps, ...]]
"""An entry of the upper triangle: planes, and the two or three passes within them that are still to come."""


@dataclass(frozen=True)
class Scale:
    """For each axis, the weights of a Gaussian and of its derivative, as in `Taps`."""

    smooth: tuple[Weights, ...]
    slope: tuple[Weights, ...]
    smooth_smooth: tuple[Weights, ...]
    smooth_slope: tuple[Weights, ...]
    """These two are the Gaussian convolved with itself, and with its derivative."""


@dataclass(frozen=True)
class Hessian:
    """The axes, scales, border and precision with which Hessians are taken."""

    axes: Shape
    """The two or three axes of the derivatives, sorted."""
    scales: tuple[Scale, ...]
    border: Border
    dtype: DType
    """The dtype of every pass and of the results: float32 or float64."""

    def measure(self, block: Block, response: Response, factors: Block) -> Block:
        """Return the eigenvalues, or else one result, along a new first axis.

        A ridge filter takes the maximum over the scales. `factors` are those of `FeatureKernels.respond`, and
        broadcast to (scales, batch entries).
        """
        is_ridge = response.measure >= Measure.FRANGI
        count = len(self.axes) if response.measure == Measure.EIGENVALUES else 1
        if not block.size:
            return empty_like(block, self.dtype, (count, *block.shape))
        arranged = batch_first(cast(block, kernel_dtype(block.dtype.newbyteorder("="))), self.axes)
        outs = empty_like(block, self.dtype, (count, *arranged.shape))
        if is_ridge:
            outs.fill(0)
        merges = self.border.mode >= Mode.REFLECT
        needed = (0, 3) if merges else (2, 5)  # the buffers for two axes, and for three
        # Fresh pages are slow on the host, so the results serve as buffers: a slab is read, then written.
        buffers = [] if is_ridge or on_gpu(block) else list(outs)
        buffers += [empty_like(outs[0], self.dtype) for _ in range(needed[len(self.axes) - 2] - len(buffers))]
        each = np.broadcast_to(factors, (len(self.scales), len(arranged))).astype(np.float64)
        for scale, by_entry in zip(self.scales, each, strict=True):
            parts = (self._merged if merges else self._in_stages)(arranged, scale, buffers)
            self._respond(parts, outs, by_entry.repeat(len(_planes(arranged)) // len(arranged)), response)
        del buffers, parts
        return restored(outs, (count, *block.shape), tuple(axis + 1 for axis in self.axes))

    def greatest_norms(self, block: Block) -> Block:
        """Return on the host the maximum of each batch entry of a result of `Measure.NORM`."""
        rows = batch_first(block, self.axes)
        # Such floats order as their bits do, and a GPU would take the subnormal ones for zero.
        bits = rows.reshape(len(rows), -1).view(f"i{self.dtype.itemsize}").max(axis=1)
        return np.array(to_host(bits)).view(self.dtype)

    def _taps(self, weights: Sequence[Weights], odd: bool) -> list[Taps]:
        """Return passes along the first axis of volumes, and along the two axes of planes."""
        return [Taps(axis, weights[k], odd, self.border) for axis, k in ((1, 0), (1, -2), (2, -1))]

    def _merged(self, block: Block, scale: Scale, buffers: Sequence[Block]) -> list[Part]:
        """Take both stages along one axis after the other. One that smooths is merged with the next."""
        (smooth_z, smooth_y, _), (slope_z, slope_y, slope_x) = (
            self._taps(scale.smooth, False),
            self._taps(scale.slope, True),
        )
        blur_z, blur_y, blur_x = self._taps(scale.smooth_smooth, False)
        _, blur_slope_y, blur_slope_x = self._taps(scale.smooth_slope, True)
        parts: list[Part] = []
        if len(self.axes) == 3:
            zz, z, spare = buffers
            apply_taps(slope_z, block, spare)
            apply_taps(slope_z, spare, zz)
            apply_taps(smooth_z, spare, z)
            block = apply_taps(blur_z, block, spare)
            parts = [(zz, (blur_y, blur_x)), (z, (blur_slope_y, blur_x)), (z, (blur_y, blur_slope_x))]
        within = (slope_y, slope_y, blur_x), (slope_y, smooth_y, blur_slope_x), (blur_y, slope_x, slope_x)
        return parts + [(block, passes) for passes in within]

    def _in_stages(self, block: Block, scale: Scale, buffers: Sequence[Block]) -> list[Part]:
        """Take the gradient, and then its derivatives."""
        smooth_z, smooth_y, smooth_x = self._taps(scale.smooth, False)
        slope_z, slope_y, slope_x = self._taps(scale.slope, True)
        flat, down, across = (smooth_y, smooth_x), (slope_y, smooth_x), (smooth_y, slope_x)
        if len(self.axes) == 2:
            y, x = buffers
            _in_planes(block, [(down, y), (across, x)])
            return [(y, down), (y, across), (x, across)]
        zz, z, y, x, spare = buffers
        _in_planes(apply_taps(slope_z, block, spare), [(flat, spare)])
        apply_taps(slope_z, spare, zz)
        apply_taps(smooth_z, spare, z)
        _in_planes(apply_taps(smooth_z, block, spare), [(down, x), (across, spare)])
        apply_taps(smooth_z, x, y)
        apply_taps(smooth_z, spare, x)
        return [(zz, flat), (z, down), (z, across), (y, down), (y, across), (x, across)]

    def _respond(self, parts: Sequence[Part], outs: Block, factors: Block, response: Response) -> None:
        def finish(slab: slice, first: Block, second: Block, *done: Block) -> None:
            begun = None
            for (source, passes), result in zip(parts, done, strict=True):
                # Neighbouring parts that start with the same pass share its result.
                if begun != (begun := (id(source), passes[0])):
                    apply_taps(passes[0], _planes(source)[slab], first)
                apply_taps(passes[-1], apply_taps(passes[1], first, second) if passes[2:] else first, result)
            kernels_for(outs).respond(
                done, outs.reshape(len(outs), -1, *outs.shape[-2:])[:, slab], factors[slab], response
            )

        _by_slabs(finish, _planes(outs[0]), 2 + len(parts))


def _in_planes(source: Block, jobs: Sequence[tuple[Pair, Block]]) -> None:
    """Apply each pair of passes within the planes of `source`. The last result may replace it."""

    def run(slab: slice, between: Block) -> None:
        for (one, other), out in jobs:
            apply_taps(other, apply_taps(one, _planes(source)[slab], between), _planes(out)[slab])

    _by_slabs(run, _planes(jobs[0][1]), 1)


def _by_slabs(function: Callable[..., None], planes: Block, count: int) -> None:
    """Call `function` with each slab of the planes, and so many arrays of scratch like it."""
    step = len(planes) if on_gpu(planes) else max(_SLAB // planes[0].size, 1)

    def run(start: int, stop: int) -> None:
        scratch = [empty_like(planes[start:stop][:step], planes.dtype) for _ in range(count)]
        for at in range(start, stop, step):
            length = min(step, stop - at)
            function(slice(at, at + length), *(each[:length] for each in scratch))

    def run_alone(start: int, stop: int) -> None:
        with allow_threads(1):
            run(start, stop)

    if on_gpu(planes) or len(planes) == 1:
        run(0, len(planes))
    else:
        over_range(run_alone, len(planes), 8 * planes.nbytes)


def _planes(block: Block) -> Block:
    return block.reshape(-1, *block.shape[-2:])
