"""Tries every site from every voxel, in O(voxels x sites), by batches of sites so that loops vectorise."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import kernel, read_only
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.metric import Kind

_EUCLIDEAN, _TAXICAB = int(Kind.EUCLIDEAN), int(Kind.TAXICAB)
_BATCH = 512


def brute_force(
    mask: Block,
    sites: Block,
    columns: Block,
    kind: Kind,
    spacing: tuple[float, ...],
    distances: Block,
    found: Block,
) -> None:
    voxels, shape, steps = read_only(mask.view(np.uint8)), np.array(mask.shape), np.array(spacing)
    results = distances.reshape(-1), found.reshape(-1)

    def part(first: int, last: int) -> None:
        scratch = np.empty(mask.ndim), np.empty(_BATCH)
        _nearest(voxels, shape, sites, columns, int(kind), steps, *results, *scratch, first, last)

    over_range(part, mask.size, mask.size * len(sites))


@kernel
def _nearest(
    mask: Block,
    shape: Block,
    sites: Block,
    columns: Block,
    kind: int,
    spacing: Block,
    distances: Block,
    found: Block,
    own: Block,
    ways: Block,
    first: int,
    last: int,
) -> None:
    for voxel in range(first, last):
        if not mask[voxel]:
            distances[voxel], found[voxel] = 0, voxel
            continue
        rest, best, winner = voxel, np.inf, -1
        for axis in range(len(shape) - 1, -1, -1):
            own[axis], rest = rest % shape[axis], rest // shape[axis]
        for start in range(0, len(sites), _BATCH):
            count = min(_BATCH, len(sites) - start)
            ways[:] = 0
            for axis in range(len(shape)):
                column, at, step = columns[axis, start:], own[axis], spacing[axis]
                for k in range(count):
                    way = abs(column[k] - at) * step
                    ways[k] = (
                        ways[k] + way * way
                        if kind == _EUCLIDEAN
                        else ways[k] + way
                        if kind == _TAXICAB
                        else max(ways[k], way)
                    )
            for k in range(count):
                if ways[k] <= best:
                    best, winner = ways[k], sites[start + k]
        distances[voxel], found[voxel] = math.sqrt(best) if kind == _EUCLIDEAN else best, winner
