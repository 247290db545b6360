"""Stitches: what `label` costs the client and sends to workers, projected to 1 TB and 2 billion objects."""

import math
import os
import pickle
import tracemalloc
from unittest import mock

import dask.config
import numpy as np
import zarr
from distributed import Client, LocalCluster

import volmorph
from benchmarks.data import SMALL
from benchmarks.measure import report
from benchmarks.objects import grains
from volmorph.graph.passes.stitches import tree_stitch

BLOCK = (32,) * 3 if SMALL else (256,) * 3
GRIDS = [(2, 2, 2), (2, 4, 4)] if SMALL else [(4, 8, 8), (8, 8, 16)]
BLOCKS_AT_1_TB = 40**3


def tiled(path, tile, grid):
    """A store whose chunks are all links to one file."""
    shape = tuple(np.multiply(grid, tile.shape).tolist())
    keys = {"name": "default", "separator": "."}
    array = zarr.create_array(path, shape=shape, chunks=tile.shape, dtype=bool, chunk_key_encoding=keys)
    array.blocks[0, 0, 0] = tile
    for index in list(np.ndindex(grid))[1:]:
        os.link(path / "c.0.0.0", path / ".".join(["c", *map(str, index)]))
    return volmorph.open(path)


def objects_in(tile, grid):
    """Objects are far smaller than a tile, so their number is linear in the tiles along each axis."""
    counts = np.array([volmorph.label(np.tile(tile, np.add(more, 1)))[1] for more in np.ndindex(2, 2, 2)])
    for n in grid:
        one, two = counts.reshape(2, -1)
        counts = one + (two - one) * (n - 1)
    return int(counts[0])


def client_and_answers(folder):
    """The scheduler runs in this process too. Each block gets the share of memory that it has at 1 TB."""
    tile, rows = grains(BLOCK), []
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(2, **options) as cluster,
        Client(cluster),
        volmorph.config.set(scratch=folder / "scratch", block_memory=10 * tile.size),
    ):
        for k, grid in enumerate([(2, 2, 2), *GRIDS]):  # the first only imports and compiles
            mask, blocks = tiled(folder / f"grains-{k}.zarr", tile, grid), math.prod(grid)
            with mock.patch.object(tree_stitch, "HELD", tree_stitch.HELD * blocks // BLOCKS_AT_1_TB):
                tracemalloc.start()
                labels, count = volmorph.label(mask)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            answers, expected = labels._node.answers, objects_in(tile, grid)
            if (count, len(answers)) != (expected, blocks):
                raise SystemExit(
                    f"{expected} grains in {blocks} blocks came out as {count} in {len(answers)}"
                )
            rows.append((blocks, count, peak, len(pickle.dumps(answers)), len(pickle.dumps(answers[0]))))

    few, many = np.array(rows[1:], float)
    # A peak that happens to be lower for more blocks is no reason to project less than it.
    _, objects, peak, sent, _ = np.maximum(
        few + (many - few) * (BLOCKS_AT_1_TB - few[0]) / (many[0] - few[0]), few
    )
    detail = (
        f"for {objects / 1e9:.1f} billion objects; {few[2] / 1e6:.1f} MB for {few[1]:,.0f}, "
        f"and {many[2] / 1e6:.1f} MB for {many[1]:,.0f}"
    )
    report("label at 1 TB, the client's memory", peak / 1e9, 1, detail, True, " GB")
    detail = (
        f"from {few[3] / 1e3:.0f} and {many[3] / 1e3:.0f} kB; besides, it reads "
        f"{many[4] / 1e3:.0f} kB for each of its own blocks"
    )
    # The target is what may stay in memory in any job, however many objects it has.
    report("label at 1 TB, sent to each worker", sent / 2**20, tree_stitch.HELD / 2**20, detail, True, " MiB")


JOBS = {"label, the client at 1 TB": client_and_answers}
