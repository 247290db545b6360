"""The grid of blocks, and which of them touch."""

from collections.abc import Iterator
from dataclasses import dataclass

from volmorph.graph.nodes.grid import block_number
from volmorph.windows import Shape, Window


@dataclass(frozen=True)
class Board:
    """The grid of blocks. A block goes by its index in it."""

    shape: Shape
    block: Shape
    directions: tuple[Shape, ...]

    @classmethod
    def of(cls, shape: Shape, block: Shape, steps: frozenset[Shape]) -> "Board":
        found = set(steps)
        for axis, (n, b) in enumerate(zip(shape, block, strict=True)):
            straight = {(*step[:axis], 0, *step[axis + 1 :]) for step in found}
            found = straight if b >= n else found | straight
        return cls(shape, block, tuple(sorted(filter(any, found))))

    def around(self, index: Shape) -> Iterator[tuple[Shape, Shape]]:
        """The direction and the index of each neighbour."""
        for direction in self.directions:
            other = tuple(i + d for i, d in zip(index, direction, strict=True))
            if all(0 <= i * b < n for i, b, n in zip(other, self.block, self.shape, strict=True)):
                yield direction, other

    def number(self, index: Shape) -> int:
        corner = tuple(slice(i * b, None) for i, b in zip(index, self.block, strict=True))
        return block_number(corner, self.shape, self.block)


def opposite(direction: Shape) -> Shape:
    return tuple(-d for d in direction)


def layer(window: Window, direction: Shape, beyond: int) -> Window:
    """The outermost voxels of a window in a direction, or those `beyond` it."""
    starts = (
        s.stop - 1 + beyond if d > 0 else s.start - beyond for s, d in zip(window, direction, strict=True)
    )
    return tuple(slice(a, a + 1) if d else s for a, s, d in zip(starts, window, direction, strict=True))
