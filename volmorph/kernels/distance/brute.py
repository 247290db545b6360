"""Distances by trying every site from every voxel, on either back end. The cost is voxels times sites."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, array_module, contiguous
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.distance.backend import kernels_for
from volmorph.kernels.distance.metric import Kind
from volmorph.kernels.morphology.binary import Bits
from volmorph.windows import Reach

MOST_PAIRS = 2 * 10**11
"""The most pairs of a voxel and a site that are compared. So many take a CPU some minutes."""
ALTERNATIVE = "use distance_transform_edt or distance_transform_cdt, which take time in line with the volume"


def nearest(kind: Kind, spacing: tuple[float, ...], x: Block) -> tuple[Block, Block]:
    """Return each voxel's distance to the nearest zero, as float64, and that zero's position.

    Without a zero they are inf and -1. Of zeros that tie, the last in C order is taken, as in SciPy. Axes of
    spacing 0 are a batch.
    """
    if all(spacing):
        return _nearest(kind, spacing, x, MOST_PAIRS)
    xp, entries = array_module(x), [1 if step else n for step, n in zip(spacing, x.shape, strict=True)]
    distances, found = xp.empty(x.shape, np.float64), xp.arange(x.size).reshape(x.shape)
    for entry in np.ndindex(*entries) if x.size else ():
        at = tuple(slice(None) if step else k for step, k in zip(spacing, entry, strict=True))
        distances[at], own = _nearest(
            kind, tuple(filter(None, spacing)), x[at], MOST_PAIRS // math.prod(entries)
        )
        found[at] = xp.where(own < 0, -1, found[at].reshape(-1)[own])
    return distances, found


def _nearest(kind: Kind, spacing: tuple[float, ...], x: Block, most_pairs: int) -> tuple[Block, Block]:
    xp = array_module(x)
    distances, found = xp.empty(x.shape, np.float64), xp.empty(x.shape, np.int64)
    if x.size == 0:
        return distances, found
    mask = contiguous(cast(x, np.dtype(bool)))
    # Only zeros that touch the foreground are sites, since any other has a nearer zero in front of it.
    bits, around = Bits.pack(mask, (True,) * x.ndim), Footprint.box(Reach((1,) * x.ndim, (1,) * x.ndim))
    sites = xp.flatnonzero((bits.fold(around, False, True) & ~bits).unpack())
    voxels = int(xp.count_nonzero(mask))
    if voxels * len(sites) > most_pairs:
        raise ValueError(
            f"brute force would compare {voxels:,} voxels with {len(sites):,}, which is over the limit of "
            f"{most_pairs:.0e} pairs; {ALTERNATIVE}"
        )
    columns, rest = xp.empty((x.ndim, len(sites)), np.float64), sites
    for axis in reversed(range(x.ndim)):
        columns[axis], rest = rest % x.shape[axis], rest // x.shape[axis]
    kernels_for(x).brute_force(mask, sites, columns, kind, spacing, distances, found)
    return distances, found
