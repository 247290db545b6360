"""What a stencil gives where its inputs are constant, found by running it on a small constant volume.

A voxel's result then depends only on how near the edges of the volume are. The miniature has every such
distance within the stencil's reach, so borders need no rules of their own, and the bits are the kernel's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.stencil import Stencil
from volmorph.windows import Shape, Window, whole

_MOST_VOXELS = 2**22


class Miniatures:
    """Caches the miniatures of one stencil on one shape. A pickled copy starts empty."""

    def __init__(self) -> None:
        self._results: dict[tuple[bytes, ...], list[NDArray[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Miniatures, ()

    def value(
        self, stencil: Stencil, shape: Shape, window: Window, values: Sequence[np.generic]
    ) -> np.generic | None:
        """The result on a window, if it is the same throughout. Several results make one structured value."""
        if not serves(stencil, shape):
            return None
        small, key = _shape(stencil, shape), tuple(value.tobytes() for value in values)
        if key not in self._results:
            result = stencil.on(window, whole(small), *(np.full(small, value) for value in values))
            self._results[key] = list(map(np.asarray, result if stencil.dtype.names else [result]))
        index: Any = (*map(_span, window, shape, small, stencil.reach.before), ...)
        bits = [result[index].flatten()[:, None].view(np.uint8) for result in self._results[key]]
        if any((each != each[0]).any() for each in bits):
            return None
        value: np.generic = np.concatenate([each[0] for each in bits]).view(stencil.dtype)[0]
        return value


def serves(stencil: Stencil, shape: Shape) -> bool:
    needs_place = stencil.located and stencil.place_matters
    return stencil.is_pure and not needs_place and math.prod(_shape(stencil, shape)) <= _MOST_VOXELS


def _shape(stencil: Stencil, shape: Shape) -> Shape:
    reach = stencil.reach
    return tuple(min(n, a + b + 1) for n, a, b in zip(shape, reach.before, reach.after, strict=True))


def _span(span: slice, length: int, small: int, before: int) -> slice:
    """Where the voxels of a span lie in the miniature, whose one voxel at `before` is far from both edges."""
    first, last = (max(min(at, before), at - (length - small)) for at in (span.start, span.stop - 1))
    return slice(first, last + 1)
