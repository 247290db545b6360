"""Launches `reconstruct.cu`. The host waits once for each round, of which there are at most log2 n."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, index_dtype
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.reconstruction.cuda.convert import wide_dtype
from volmorph.kernels.reconstruction.seed_and_mask import Edges, Frame, read

RUN = 16
"""Voxels that a thread numbers."""
_RELAXATIONS = 3
"""On a noisy scan, further sweeps bring few more voxels to their ceiling."""
_MOST_ROUNDS = 64


class _Hierarchy(NamedTuple):
    nodes: Block
    """The node of each voxel, or -1."""
    parents: Block
    passes: Block
    depth: int


def spread(level: Block, ceiling: Block, frame: Frame) -> None:
    _spread(level, ceiling, frame)


def spread_and_link(
    level: Block, ceiling: Block, frame: Frame, places: NDArray[np.int64]
) -> tuple[int, NDArray[Any], Edges]:
    hierarchy = _spread(level, ceiling, frame)
    nodes = read(hierarchy.nodes, places)
    linked = nodes >= 0
    # Only the ancestors of those nodes come to the host.
    lines = [runtime().upload(nodes[linked])]
    for _ in range(hierarchy.depth):
        lines.append(hierarchy.parents[lines[-1]])
    ancestors = np.unique(runtime().download(runtime().xp.concatenate(lines)))
    parents = np.searchsorted(ancestors, read(hierarchy.parents, ancestors))
    children = np.flatnonzero(parents != np.arange(len(parents)))
    weights = read(hierarchy.passes, ancestors[children]).astype(level.dtype)
    nodes[linked] = np.searchsorted(ancestors, nodes[linked])
    return len(ancestors), nodes, Edges(children, parents[children], weights)


def _spread(level: Block, ceiling: Block, frame: Frame) -> _Hierarchy:
    gpu, key, index = runtime(), level.dtype, index_dtype(frame.size)
    xp, wide, size = gpu.xp, wide_dtype(key), np.int64(frame.size)
    around = gpu.upload_table(frame.offsets), np.int32(len(frame.offsets))

    for _ in range(_RELAXATIONS):
        _launch("relax", (key,), size, level, ceiling, size, *around)
    group, counter = xp.empty(frame.size, index), xp.zeros(1, index)
    _launch("enlist", (key, index, RUN), size // RUN, level, ceiling, size // RUN, group, counter)
    count = np.int64(gpu.download(counter)[0])
    place, parent, target, beyond, chain = (xp.empty(int(count), index) for _ in range(5))
    passes, height, value = (xp.empty(int(count), wide) for _ in range(3))
    if not count:
        return _Hierarchy(group, parent, passes, 0)

    types, offered = (key, wide, index), xp.zeros(_MOST_ROUNDS, np.int32)
    state = group, place, parent, target, beyond, passes, value
    _launch("begin", types, size, level, ceiling, size, *around, *state)
    for depth in itertools.count():
        flag = offered[depth : depth + 1]
        _launch("offer", types, count, ceiling, group, *around, count, place, beyond, height, passes, flag)
        if not gpu.download(flag)[0]:
            break
        _launch("choose", (wide, index), count, count, group, place, beyond, height, passes, target)
        _launch("hook", (index,), count, count, parent, target, chain)
        _launch("hang", (wide, index), count, count, parent, chain, passes, value)
        _launch("regroup", (wide, index), count, count, group, place, parent, target, passes)
    _launch("settle", types, count, level, count, group, place, parent, passes, value)
    return _Hierarchy(group, parent, passes, depth)


def _launch(name: str, types: tuple[DType | int, ...], items: np.int64, *arguments: Any) -> None:
    kernel = specialise("reconstruct.cu", name, *types)
    runtime().launch(kernel, blocks_for(int(items)), (THREADS,), arguments)
