"""Blocks for work in which the faces between them cost something."""

import math
from collections.abc import Callable, Sequence

from volmorph.graph.nodes.nodes import Node, chunks_of
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.windows import Shape


def thick_unit(inputs: Sequence[Node], joins: Callable[[int], bool]) -> Shape:
    """What blocks should be multiples of if their faces cost something.

    That is the result's chunks, so that the pass which writes it can take the same blocks, unless those are
    large slices, which leave a block no room to grow thick.
    """
    shape, chunks = inputs[0].shape, chunks_of(inputs)
    is_thin = (
        chunks
        and math.prod(chunks) > 2**18
        and any(chunks[axis] < min(shape[axis], 16) and joins(axis) for axis in range(len(shape))[-3:])
    )
    return chunks if chunks and not is_thin else default_chunks(shape, 4)
