"""Whole jobs from zarr to zarr: an opening by a ball of radius 5, on blosc-lz4 in chunks of 128³."""

import contextlib
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
import tracemalloc
from functools import partial
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import tensorstore as ts
import zarr

import volmorph
from benchmarks.data import grey
from benchmarks.measure import duration, report
from volmorph.graph.passes.run import running
from volmorph.graph.passes.sinks import plan_for
from volmorph.volume import node_of
from volmorph.windows import tiles

CHUNKS = (128,) * 3
BALL = volmorph.ball(5)

_JOB = """
import json, sys, time, volmorph
started, result, paths = time.perf_counter(), None, sys.argv[1:]
volmorph.config.set(device="cpu")
{code}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([time.perf_counter() - started, 1024 * int(peak.split()[1]), result]))
"""


_RECIPE = """
inputs: {scan: huge.zarr}
steps:
  smooth: {op: gaussian_filter, sigma: 1}
  solid: {op: binarize}
  clean: {op: binary_opening, structure: "ball:2"}
  filled: {op: binary_fill_holes}
  objects: {op: label}
  depth: {op: distance_transform_edt, input: filled, dtype: float32}
outputs: {objects: objects.zarr, depth: depth.zarr}
"""

_FIVE_STEPS = """
inputs: {scan: scan.zarr}
steps:
  smooth: {op: gaussian_filter, sigma: 1}
  solid: {op: binarize, threshold: otsu}
  clean: {op: binary_opening, structure: "ball:2"}
  objects: {op: label}
  table: {op: measure}
outputs: {clean: out/clean.zarr, objects: out/objects.zarr, table: out/table.csv}
"""
_RELEASE = "fc007ec"
"""The commit of release 0.1.0."""


def make_scan(path, shape):
    """The grey volume, repeated."""
    tile = da.from_array(grey((256,) * 3), chunks=256)
    volmorph.save(da.tile(tile, [n // 256 for n in shape]), path, chunks=CHUNKS)
    return path


def seconds(job, source, target, repeats):
    """The median, each time into a new store."""
    times = []
    for _ in range(repeats):
        shutil.rmtree(target, ignore_errors=True)
        started = time.perf_counter()
        job(source, target)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def ours(source, target):
    volmorph.save(volmorph.grey_opening(volmorph.open(source), footprint=BALL), target)


def dask_image(gpu, source, target):
    from dask_image import ndfilters

    stored, ball = zarr.open_array(source), BALL
    x = da.from_zarr(stored, chunks=256 if gpu else 128)
    if gpu:
        import cupy

        x, ball = x.map_blocks(cupy.asarray), cupy.asarray(BALL)
    opened = ndfilters.maximum_filter(ndfilters.minimum_filter(x, footprint=ball), footprint=ball)
    if gpu:
        opened = opened.map_blocks(cupy.asnumpy, meta=np.empty((0, 0, 0), x.dtype))
    out = zarr.create_array(
        target, shape=x.shape, dtype=x.dtype, chunks=CHUNKS, compressors=stored.compressors
    )
    da.store(opened, out, lock=False)


def plain_copy(sync, source, target):
    stored = ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(source)}}).result()
    spec = stored.spec().to_json() | {
        "kvstore": {"driver": "file", "path": str(target), "file_io_sync": sync}
    }
    ts.open(spec, create=True).result().write(stored).result()


def against_dask_image(folder, gpu):
    shape, target = ((2048, 1024, 1024), 3) if gpu else ((256,) * 3, 25)
    small = make_scan(folder / "warm-up.zarr", (256,) * 3)
    source = make_scan(folder / "scan.zarr", shape)
    peer = partial(dask_image, gpu)
    with volmorph.config.set(device="cuda" if gpu else "cpu"):
        seconds(ours, small, folder / "ours.zarr", 1)
        our_time = seconds(ours, source, folder / "ours.zarr", 3)
    if gpu:
        seconds(peer, small, folder / "peer.zarr", 1)
    peer_time = seconds(peer, source, folder / "peer.zarr", 1)
    found, expected = (volmorph.open(folder / name) for name in ("ours.zarr", "peer.zarr"))
    with volmorph.config.set(device="cpu"):
        if (found != expected).data.any().compute():
            raise SystemExit("whole job: volmorph and dask-image disagree")
    detail = f"{duration(our_time)} against {duration(peer_time)}"
    report(f"whole job, {shape}, against dask-image", peer_time / our_time, target, detail)
    if gpu:
        for sync, name, most in ((True, "flushed copy", 1.1), (False, "copy without fsync", 1.3)):
            copy_time = seconds(partial(plain_copy, sync), source, folder / "peer.zarr", 3)
            detail = f"{duration(our_time)} against tensorstore {duration(copy_time)}"
            report(f"whole job over a {name}", our_time / copy_time, most, detail, at_most=True)


@contextlib.contextmanager
def unchecked():
    """Without checksums of what is written, and without inventories and manifests of what is read.

    The stand-ins are plain functions, since a `Mock` records each call, and that would be timed too.
    """

    def giving(value):
        return lambda *_: value

    with (
        mock.patch("volmorph.storage.formats.zarr.chunk_files.ChunkFiles.checksum", giving(0)),
        mock.patch("volmorph.storage.formats.tiff.writer.crc32c", len),
        mock.patch("volmorph.storage.base.inventory.Watch.offer", giving(None)),
        mock.patch("volmorph.storage.base.manifest.Manifest.found_in", giving(None)),
    ):
        yield


def checking(folder):
    """What the checks add to an undisturbed job on 512 MiB. The runs alternate, and the medians count."""
    scan = make_scan(folder / "scan.zarr", (512, 512, 1024))
    kept = da.from_array(np.random.default_rng(0).random((8, 8, 16)) < 0.5, 1)
    sparse = da.map_blocks(
        np.multiply, volmorph.open(scan).data.rechunk(64), kept, dtype="u2", chunks=(64,) * 3
    )
    volmorph.save(sparse, folder / "sparse.zarr", chunks=64)

    def objects(source, target):
        solid = volmorph.binarize(volmorph.gaussian_filter(volmorph.open(source), 1), "otsu")
        volmorph.save(volmorph.binary_fill_holes(solid), target)

    def copy(source, target, **options):
        volmorph.save(volmorph.open(source), target, **options)

    jobs = {
        "opening": (ours, scan, "out.zarr"),
        "opening, half the chunks absent": (ours, folder / "sparse.zarr", "out.zarr"),
        "three steps through scratch": (objects, scan, "out.zarr"),
        "copy to TIFF": (copy, scan, "out.tif"),
        "copy to OME-Zarr 0.4": (partial(copy, ome_version="0.4"), scan, "out.ome.zarr"),
    }
    for name, (job, source, target) in jobs.items():
        times = {True: [], False: []}
        for is_checked in (True, *(True, False, False, True) * 5):
            shutil.rmtree(folder / "out", ignore_errors=True)
            with contextlib.nullcontext() if is_checked else unchecked():
                times[is_checked].append(seconds(job, source, folder / "out" / target, 1))
        checked, plain = statistics.median(times[True][1:]), statistics.median(times[False])
        report(f"checking, {name}", checked / plain, 1.03, f"{duration(checked)}, {duration(plain)}", True)


def in_new_process(code, *paths):
    """Seconds, peak bytes, and the `result` that the code sets."""
    return json.loads(subprocess.check_output([sys.executable, "-c", _JOB.format(code=code), *paths]))


def scaling(folder):
    results = []
    for shape in ((512, 1024, 1024), (1280, 2048, 2048)):
        source = make_scan(folder / "scaling.zarr", shape)
        code = "volmorph.save(volmorph.grey_opening(volmorph.open(paths[0]), footprint='ball:5'), paths[1])"
        results.append(in_new_process(code, source, folder / "scaled.zarr")[:2])
        shutil.rmtree(folder / "scaled.zarr")
        shutil.rmtree(source)
    (small_time, small_peak), (time_, peak) = results
    report(
        "1 GiB to 10 GiB, time", time_ / small_time, 11, f"{duration(small_time)}, {duration(time_)}", True
    )
    report("1 GiB to 10 GiB, peak memory", peak / small_peak, 1.2, f"from {small_peak / 2**20:.0f} MiB", True)
    report("10 GiB, peak memory", peak / 2**30, 2, "", True, " GiB")


def planning(folder):
    """Plans the job and runs its whole graph, with tasks that do nothing."""
    zarr.create_array(folder / "huge.zarr", shape=(8192,) * 3, dtype="uint16", chunks=CHUNKS)

    def plan_and_schedule():
        node = node_of(volmorph.grey_opening(volmorph.open(folder / "huge.zarr"), footprint=BALL))
        with running(node) as run:
            plan = plan_for(node, CHUNKS, run)
            left = list(tiles(node.shape, plan.block))
            run.workers.run(len, left, lambda *_: None)
        return plan.tasks

    started = time.perf_counter()
    tasks = plan_and_schedule()
    report("plan and schedule 1 TB", time.perf_counter() - started, 5, f"{tasks:,} tasks", True, " s")
    tracemalloc.start()
    plan_and_schedule()
    report(
        "plan and schedule 1 TB, memory", tracemalloc.get_traced_memory()[1] / 2**20, 300, "", True, " MiB"
    )
    tracemalloc.stop()
    (folder / "job.yaml").write_text(_RECIPE)
    took, peak, tasks = in_new_process("result = volmorph.plan(paths[0])['tasks']", folder / "job.yaml")
    report("plan a recipe for 1 TB in a new process", took, 5, f"{tasks:,} tasks", True, " s")
    report("plan a recipe for 1 TB, peak memory", peak / 2**20, 300, "", True, " MiB")


def start_up(folder):
    def process(code):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        return time.perf_counter() - started

    first = (
        "import volmorph, numpy; volmorph.grey_opening(numpy.ones((64, 64, 64), 'u2'), footprint='ball:5')"
    )
    for name, code, target in (("import volmorph", "import volmorph", 0.5), ("first result", first, 3)):
        process(code)
        report(
            f"new process: {name}", statistics.median(process(code) for _ in range(3)), target, "", True, " s"
        )


def small_recipe(folder):
    """`volmorph run` on 1 MB, over the same by release 0.1.0 with the same libraries. The runs alternate."""
    root = Path(__file__).parent.parent
    try:
        archive = subprocess.run(
            ["git", "archive", _RELEASE, "volmorph"], cwd=root, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        print(f"five steps on 1 MB: skipped, since its peer comes from commit {_RELEASE} in git's history")
        return
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "release", filter="data")
    volmorph.save(grey((64, 64, 128)), folder / "scan.zarr")
    (folder / "job.yaml").write_text(_FIVE_STEPS)
    # Both get their bytecode cached, whatever the installation allows.
    shared = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def run(package):
        shutil.rmtree(folder / "out", ignore_errors=True)
        command = [sys.executable, "-m", "volmorph", "run", "job.yaml", "--device", "cpu"]
        environment = os.environ | shared | {"PYTHONPATH": str(package)}
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - started

    packages, labels = (root, folder / "release"), []
    for package in packages:
        run(package)
        labels.append(zarr.open_array(folder / "out/objects.zarr")[...])
    if not np.array_equal(*labels):
        raise SystemExit("five steps on 1 MB: the two releases disagree")
    our_time, peer_time = np.median([[run(package) for package in packages] for _ in range(7)], axis=0)
    detail = f"{duration(our_time)} against {duration(peer_time)}"
    report("new process: five steps on 1 MB, over release 0.1.0", our_time / peer_time, 0.66, detail, True)


CPU = {
    "whole job": partial(against_dask_image, gpu=False),
    "checking": checking,
    "scaling": scaling,
    "planning": planning,
    "start-up": start_up,
    "start-up of a recipe": small_recipe,
}
GPU = {"whole job": partial(against_dask_image, gpu=True)}
