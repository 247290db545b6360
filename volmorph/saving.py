"""`save`, and how its arguments become an output of a job."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.graph.job import Array, Job
from volmorph.graph.nodes import Node, Stored, in_order
from volmorph.storage import Layout
from volmorph.volume import Volume, as_array, node_of, open, require_known_shape
from volmorph.windows import Shape, largest_divisor

_LARGEST_INHERITED_SHARD = 2**27


def save(
    x: Any,
    path: str | os.PathLike[str],
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    overwrite: bool = False,
) -> Volume:
    """Compute `x` and write it as a zarr array, format 3, with checksums, in bounded memory.

    The array appears at `path` only once it is whole. Until then an old one stays as it is, so `x` may be
    made from the array that it replaces. If `x` is made from stored volumes by volmorph's own operators, the
    same call again does only what is missing, and nothing if `path` is its result already.

    Parameters
    ----------
    x : Volume, or a NumPy, CuPy, dask or zarr array
    path : path or URL
        One that every worker reaches.
    chunks : int or sequence of int, optional
        By default those of `x`, or a near cube of up to 4 MiB if it has none.
    shards : int or sequence of int, optional
        The shape of each file, a multiple of `chunks`. If neither is given, a sharded input's are kept, up to
        128 MiB each; otherwise each chunk is a file.
    overwrite : bool
        Whether a zarr array at `path` may be replaced. Nothing else ever is.

    Returns
    -------
    Volume
        The saved array.
    """
    Job([array_output(x, path, chunks, shards)], overwrite).perform()
    return open(path)


def array_output(x: Any, path: str | os.PathLike[str], chunks: Any, shards: Any) -> Array:
    """With the layout that `save` describes."""
    require_known_shape(as_array(x), "x")
    node = node_of(x)
    if chunks is None and shards is None:
        shards = _inherited_shards(node)
    if shards is not None:
        shards = _per_axis(shards, len(node.shape))
    if chunks is None:
        chunks = tuple(max(n, 1) for n in Volume(node).chunks)
        if shards is not None and len(shards) == len(node.shape):
            chunks = tuple(map(_largest_divisor, shards, chunks))
    layout = Layout(node.shape, node.dtype, _per_axis(chunks, len(node.shape)), shards)
    return Array(path, node, layout.chunks, layout.shards)


def _inherited_shards(node: Node) -> Shape | None:
    sources = (step.source for step in in_order(node) if isinstance(step, Stored))
    source = next((s for s in sources if s.shards and s.chunks == node.chunks), None)
    if source is None or source.shards is None:
        return None
    # A task holds a whole shard.
    counts = [shard // chunk for shard, chunk in zip(source.shards, source.chunks, strict=True)]
    room = max(_LARGEST_INHERITED_SHARD // (math.prod(source.chunks) * node.dtype.itemsize), 1)
    while math.prod(counts) > room:
        counts[counts.index(max(counts))] = (max(counts) + 1) // 2
    return tuple(count * chunk for count, chunk in zip(counts, source.chunks, strict=True))


def _per_axis(value: Any, ndim: int) -> Shape:
    return tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,) * ndim


def _largest_divisor(shard: Any, most: int) -> int:
    if not isinstance(shard, int | np.integer) or shard < 1:
        return most  # the writer names the fault
    return largest_divisor(int(shard), most)
