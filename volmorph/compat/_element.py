"""kornia's kernel, heights, origin and border in volmorph's terms, and its operators as their definitions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from volmorph import config
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.planning.budget import unplanned_placement
from volmorph.kernels.core.blocks import Block, DType, array_module, on_gpu
from volmorph.kernels.core.border import Border, Mode, limits
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast, subtract
from volmorph.kernels.morphology.arg_extremum import Winners, winners
from volmorph.kernels.morphology.grey import extremum
from volmorph.ops.core.arguments import border_in
from volmorph.ops.core.dispatch import in_memory, run
from volmorph.ops.core.neighbourhood import Neighbourhood
from volmorph.ops.morphology import grey_definitions as define
from volmorph.windows import Shape


@dataclass(frozen=True)
class Element:
    """A structuring element, for images whose first two axes are a batch."""

    shape: Shape
    cells: bytes
    origin: Shape
    mode: Mode
    value: int | float

    @property
    def mask(self) -> NDArray[np.bool_]:
        return np.frombuffer(self.cells, bool).reshape(self.shape)

    def footprint(self, heights: NDArray[Any] | None = None) -> Footprint:
        """Return the footprint of an erosion. A dilation takes its mirror image."""
        corner = (0, 0, *(-at for at in self.origin))
        return Footprint.of(self.mask[None, None], corner, None if heights is None else heights[None, None])

    def winners(
        self, x: Block, heights: NDArray[Any] | None, value: float, dilate: bool, cells: bool
    ) -> tuple[Winners, NDArray[np.int64]]:
        """One stage in memory, with `value` beyond the edge, and each cell's flat index in the kernel."""
        offsets, order = _in_order_of_ties(self, dilate)
        cell_heights = np.zeros(len(order)) if heights is None else heights.reshape(-1)[order]
        images = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
        given = offsets, cell_heights if dilate else -cell_heights, Border(self.mode, value), dilate, cells
        if on_gpu(x) or config.get("device") != "cuda":
            return in_memory(lambda block: winners(block, *given), [images]), order

        def on_device(use_gpu: bool) -> Winners:
            found = winners(to_device(images, use_gpu), *given)
            return Winners._make(part if part is None else np.array(to_host(part)) for part in found)

        # The image, the result, and two indices for each voxel.
        return unplanned_placement().run(on_device, ["device"], 2 * x.nbytes + 16 * x.size), order


@functools.lru_cache(maxsize=64)
def _in_order_of_ties(element: Element, dilate: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The window's positions in Fortran order, as kornia's `unfold` engine meets them, and their cells."""
    offsets = (np.argwhere(element.mask) - element.origin) * (-1 if dilate else 1)
    order = np.lexsort(offsets.T)
    return offsets[order], np.flatnonzero(element.mask)[order]


class Stages(Protocol):
    """What the operators are made of, on blocks or on tensors. Each result has the promoted dtype."""

    def extremum(self, x: Any, dilate: bool) -> Any: ...

    def subtract(self, a: Any, b: Any) -> Any: ...


class Operator(NamedTuple):
    function: Callable[[Stages, Any], Any]
    like: define.Term
    """SciPy's counterpart, which has the same reach."""


def _dilation(stages: Stages, x: Any) -> Any:
    return stages.extremum(x, True)


def _erosion(stages: Stages, x: Any) -> Any:
    return stages.extremum(x, False)


def _opening(stages: Stages, x: Any) -> Any:
    return _dilation(stages, _erosion(stages, x))


def _closing(stages: Stages, x: Any) -> Any:
    return _erosion(stages, _dilation(stages, x))


def _gradient(stages: Stages, x: Any) -> Any:
    return stages.subtract(_dilation(stages, x), _erosion(stages, x))


def _top_hat(stages: Stages, x: Any) -> Any:
    return stages.subtract(x, _opening(stages, x))


def _bottom_hat(stages: Stages, x: Any) -> Any:
    return stages.subtract(_closing(stages, x), x)


DILATION = Operator(_dilation, define.dilation(define.INPUT))
EROSION = Operator(_erosion, define.erosion(define.INPUT))
OPENING = Operator(_opening, define.opening(define.INPUT))
CLOSING = Operator(_closing, define.closing(define.INPUT))
GRADIENT = Operator(_gradient, DILATION.like - EROSION.like)
TOP_HAT = Operator(_top_hat, define.INPUT - OPENING.like)
BOTTOM_HAT = Operator(_bottom_hat, CLOSING.like - define.INPUT)


@dataclass(frozen=True)
class OnBlocks:
    """The `Stages` of an operator on arrays.

    As in kornia, the heights are rounded to the result's dtype, and the constant to that of each stage's
    input.
    """

    footprint: Footprint
    mode: Mode
    value: int | float
    dtype: DType

    def extremum(self, x: Block, dilate: bool) -> Block:
        if self.footprint.is_empty:
            nothing: Block = array_module(x).full(x.shape, limits(self.dtype)[not dilate], self.dtype)
            return nothing
        footprint = self.footprint.mirrored if dilate else self.footprint.negated()
        return extremum(cast(x, self.dtype), footprint, border_in(x.dtype, self.mode, self.value), dilate)

    def subtract(self, a: Block, b: Block) -> Block:
        return subtract(cast(a, self.dtype), cast(b, self.dtype))

    def apply(self, operator: Operator, x: Any) -> Any:
        """Run the operator on any kind of array."""
        return run(_stencil(self, operator), [x])


@functools.lru_cache(maxsize=64)
def _stencil(stages: OnBlocks, operator: Operator) -> Stencil:
    """Make the stencil. It is cached, since on a GPU that takes as long as the kernel of a small batch."""
    axes = tuple(range(len(stages.footprint.shape)))
    around = Neighbourhood(stages.footprint, ((stages.mode, axes),), stages.value)
    return Stencil(
        operator.function.__name__.lstrip("_"),
        functools.partial(operator.function, stages),
        stages.dtype,
        operator.like.reach(around.reach),
        around.periodic,
        (operator.like.temporaries + 4) * max(stages.dtype.itemsize, 4),
    )
