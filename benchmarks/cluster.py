"""What a cluster costs its client and its scheduler, and how busy they keep many workers.

The scheduler runs in the client's process, so that process's CPU time is the cost of both.
"""

import contextlib
import logging
import os
import subprocess
import sys
import time
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from scipy import ndimage

import volmorph
from benchmarks.data import porous
from benchmarks.measure import duration, report
from volmorph.graph.executors.workers import current_workers
from volmorph.graph.reporting.progress import observed_by
from volmorph.windows import tiles

GRID, TILE = (16, 32, 32), 4
"""The blocks along each axis, and after how many of them the volume repeats."""
BLOCKS = int(np.prod(GRID))
SLEEP = 1.0
_WORKER = "--no-nanny --no-dashboard --host 127.0.0.1 --dashboard-address 127.0.0.1:0 --memory-limit 4GiB"


@contextlib.contextmanager
def local_cluster(workers, threads):
    """The workers are commands of their own, so that no nanny of theirs runs in this process."""
    command = [sys.executable, *f"-m distributed.cli.dask_worker --nthreads {threads} {_WORKER}".split()]
    # The profiler samples the stack of every thread, which a few cores cannot afford for hundreds.
    environment = os.environ | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        started = [
            subprocess.Popen(
                [*command, cluster.scheduler_address], env=environment, stderr=subprocess.DEVNULL
            )
            for _ in range(workers)
        ]
        try:
            client.wait_for_workers(workers, timeout=120)
            yield client
        finally:
            for process in started:
                process.terminate()
                process.wait()


def mask_in(path, side, grid):
    """Pores that cross the faces of blocks, but not those of a tile. Gives a tile and the stored volume."""
    tile = np.pad(~porous((TILE * side - 1,) * 3), (0, 1))
    volmorph.save(da.tile(da.from_array(tile), [n // TILE for n in grid]), path, chunks=side)
    return tile, volmorph.open(path)


class Timed(NamedTuple):
    result: Any
    blocks: int
    seconds: float
    """From the start of the pass to the end of the call."""
    last_block: float
    """From the start of the pass until its last block was done."""
    cpu: float
    """This process's CPU time over `seconds`."""


def timed(call):
    """Time a call that takes one pass."""
    starts, ends = [], []

    def start(title, size):
        starts.append((time.perf_counter(), time.process_time()))
        return lambda _: ends.append(time.perf_counter())

    # Two chunks do not fit this, so each block is one.
    with observed_by(start), volmorph.config.set(device="cpu", block_memory=2**18):
        result = call()
    require(len(starts) == 1, f"a call took {len(starts)} passes")
    ((wall, cpu),) = starts
    return Timed(result, len(ends), time.perf_counter() - wall, ends[-1] - wall, time.process_time() - cpu)


def require(condition, fault):
    if not condition:
        raise SystemExit(f"cluster: {fault}")


def overhead(folder):
    tile, mask = mask_in(folder / "mask.zarr", 32, GRID)
    with local_cluster(2, 1):
        windows, done = list(tiles(GRID, (1, 1, 1))), []
        workers = current_workers()
        workers.run(len, windows[:50], lambda *_: None)
        started = time.process_time()
        workers.run(len, windows, lambda *pair: done.append(pair))
        each = (time.process_time() - started) / BLOCKS
        require(len(done) == BLOCKS, f"{len(done)} results came")
        name = "client and scheduler, CPU time for each block"
        report(f"{name}: no work", each * 1e3, 0.3, f"{BLOCKS:,} blocks", True, " ms")

        def erode():
            return volmorph.save(volmorph.binary_erosion(mask), folder / "out.zarr", chunks=32)

        eroded, blocks, _, _, cpu = timed(erode)
    last = tuple(slice(-n, None) for n in tile.shape)
    require(np.array_equal(eroded[last], ndimage.binary_erosion(tile)), "the erosion is wrong")
    detail = f"{blocks:,} blocks of 32³, with records and publishing"
    report(f"{name}: a saved erosion", cpu / blocks * 1e3, 0.3, detail, True, " ms")


def _slowly(block):
    time.sleep(SLEEP)
    return block


def busy(folder, workers=8, threads=32):
    tile, mask = mask_in(folder / "mask.zarr", 32, GRID)
    small = mask_in(folder / "small.zarr", 32, (TILE,) * 3)[1]
    with local_cluster(workers, threads) as client:
        client.run(lambda: volmorph.label(np.ones((32,) * 3, bool))[1])  # Each worker loads the kernels.
        timed(lambda: volmorph.label(small))
        found = timed(lambda: volmorph.label(volmorph.map_windows(_slowly, mask, 0))[1])
    expected = ndimage.label(tile)[1] * BLOCKS // TILE**3
    require(found[:2] == (expected, BLOCKS), f"label found {found.result} objects in {found.blocks} blocks")
    # Only the sleep counts as work, and the time includes the merging.
    ideal = BLOCKS * SLEEP / (workers * threads)
    detail = (
        f"{duration(found.seconds)}; {ideal / found.last_block:.0%} until the merging; "
        f"client and scheduler {duration(found.cpu / BLOCKS)} a block"
    )
    name = f"{workers * threads} worker threads on {BLOCKS:,} blocks of label, busy"
    report(name, 100 * ideal / found.seconds, 85, detail, unit="%")


JOBS = {"cluster overhead": overhead, "cluster busy": busy}
