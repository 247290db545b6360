"""Prices the memory that is not for a window's voxels: kernels' tables, whole chunks, shards' indexes."""

import math

from volmorph.graph.nodes.nodes import Applied, Node, Stored
from volmorph.graph.nodes.roots import Roots
from volmorph.storage import Layout, Source
from volmorph.windows import Shape, Window, ceil_div, coarser, shape_of, size_of

ALLOWANCE = 2**23
"""So many such bytes of each task are covered by the slack of a budget, and left out of its plan."""

_FOR_A_CHUNK = 2500
"""tensorstore's bookkeeping for each chunk of a request."""
_ENTRY_READ, _ENTRY_WRITTEN = 40, 64
"""An entry of a shard's index has 16 bytes. It is held as stored and as decoded, and a writer checks it."""


def table_bytes(step: Node, window: Window) -> int:
    """What a step holds while it computes a window, besides its blocks and its `extra_bytes`."""
    if isinstance(step, Stored):
        return _to_read(step.source, window)
    if isinstance(step, Applied) and step.stencil.table_bytes is not None:
        return step.stencil.table_bytes(shape_of(step.extent(window)))
    if isinstance(step, Roots):
        return max((_to_write(d.layout, d.window(window)) for d in step.demands if d.layout), default=0)
    return 0


def _to_read(source: Source, window: Window) -> int:
    """A chunk is held whole, both as stored and as decoded, however little of it is wanted."""
    if source.is_stream or not size_of(window):
        return 0
    chunk = math.prod(source.chunks) * source.dtype.itemsize
    if not source.gridded:
        return chunk
    return 2 * chunk + _bookkeeping(window, source.chunks, source.shards, _ENTRY_READ)


def _to_write(layout: Layout, window: Window) -> int:
    """A chunk is encoded whole, even where it sticks out of the array. One copy of the block is counted."""
    chunk = math.prod(layout.chunks)
    copies = (2 * chunk - min(chunk, size_of(window))) * layout.dtype.itemsize
    return copies + _bookkeeping(window, layout.chunks, layout.shards, _ENTRY_WRITTEN)


def _bookkeeping(window: Window, chunks: Shape, shards: Shape | None, entry: int) -> int:
    entries = size_of(coarser(window, shards)) * math.prod(map(ceil_div, shards, chunks)) if shards else 0
    return _FOR_A_CHUNK * size_of(coarser(window, chunks)) + entry * entries
