"""Sources that can be decoded only from their start, such as `.nii.gz`. A run copies each to scratch once."""

import contextlib
import functools
import math
from dataclasses import replace

import numpy as np

from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.graph.passes.loop import ToDo
from volmorph.graph.passes.run import Run
from volmorph.graph.planning.block_shape import Plan, default_chunks
from volmorph.storage import Layout, ZarrWriter
from volmorph.windows import Shape, ceil_div, stretch

_COPIES = 3
"""Of a slab: the one being decoded, the one before it, and the chunks of that."""


def is_stream(node: Node) -> bool:
    return isinstance(node, Stored) and node.source.is_stream and 0 not in node.shape


def decoded(stream: Stored, run: Run) -> Node:
    """A copy that can be read by window. Decoding cannot be shared out, so it runs where the run does."""
    slab = stretch(stream.shape, run.budget.block // (_COPIES * stream.dtype.itemsize))
    chunks = default_chunks(slab, stream.dtype.itemsize)
    slab = tuple(s if s == n else s // c * c for s, c, n in zip(slab, chunks, stream.shape, strict=True))
    copy = run.staged(stream, chunks, functools.partial(_decode, stream, slab, run))
    return replace(copy, chunks=stream.chunks)


def _decode(stream: Stored, slab: Shape, run: Run, writer: Layout) -> None:
    itemsize, tasks = stream.dtype.itemsize, math.prod(map(ceil_div, stream.shape, slab))
    plan = Plan(slab, slab, _COPIES * math.prod(slab) * itemsize, tasks, 1)
    with run.passing("decoding", stream, plan) as entry:
        entry.bytes_written, entry.to_scratch = math.prod(stream.shape) * itemsize, True
        if not isinstance(writer, ZarrWriter):
            return
        to_do, filled = ToDo(stream.shape, slab, writer.unit), np.zeros_like(writer.present())
        windows, advance = to_do.start(entry, itemsize)
        with contextlib.closing(stream.source.read_through(windows)) as blocks:
            # Being strict, `zip` lets the stream come to its checksum.
            for window, block in zip(windows, blocks, strict=True):
                filled[to_do.units(window)] = writer.write(window, block)
                advance(window)
        writer.require(filled)
