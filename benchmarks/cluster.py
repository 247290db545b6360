"""What a cluster costs its client and its scheduler, and how busy they keep many workers.

The scheduler runs in the client's process, so that process's CPU time is the cost of both.
"""

import contextlib
import logging
import os
import subprocess
import sys
import time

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


def timed_passes(call):
    """The result of a call, and for each of its passes the blocks, the wall time and this process's CPU time.

    A pass lasts from its start to that of the next, or to the end of the call.
    """
    starts, counts = [], []

    def start(title, size):
        starts.append((time.perf_counter(), time.process_time()))
        counts.append(blocks := [])
        return blocks.append

    # Two chunks do not fit this, so each block is one.
    with observed_by(start), volmorph.config.set(device="cpu", block_memory=2**18):
        result = call()
    spans = np.diff([*starts, (time.perf_counter(), time.process_time())], axis=0)
    return result, [(len(blocks), *span) for blocks, span in zip(counts, spans, strict=True)]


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

        eroded, ((blocks, _, cpu),) = timed_passes(erode)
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
        client.run(lambda: volmorph.label(np.ones((32,) * 3, bool))[1])  # so that no row times compiling
        timed_passes(lambda: volmorph.label(small))
        (_, count), passes = timed_passes(lambda: volmorph.label(volmorph.map_windows(_slowly, mask, 0)))
    require(count == ndimage.label(tile)[1] * BLOCKS // TILE**3, f"label found {count} objects")
    require([blocks for blocks, *_ in passes] == [BLOCKS], f"label took the passes {passes}")
    ((_, seconds, cpu),) = passes
    share = 100 * BLOCKS * SLEEP / (workers * threads * seconds)
    detail = f"{duration(seconds)}; client and scheduler {duration(cpu / BLOCKS)} a block, with the merging"
    report(
        f"{workers * threads} worker threads on {BLOCKS:,} blocks of label, busy", share, 85, detail, unit="%"
    )


JOBS = {"cluster overhead": overhead, "cluster busy": busy}
