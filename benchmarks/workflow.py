"""Whole workflows on one machine: against the same steps in RAM, and in a store that is nearly all empty."""

import json
import shutil
import statistics
import time
from functools import partial

import numpy as np
import pandas as pd
import tensorstore as ts
import zarr

import volmorph
from benchmarks.data import grey
from benchmarks.jobs import CHUNKS, make_scan
from benchmarks.measure import duration, report

SIX_STEPS = {
    "smooth": {"op": "gaussian_filter", "sigma": 1},
    "solid": {"op": "binarize"},
    "clean": {"op": "binary_opening", "structure": "ball:2"},
    "filled": {"op": "binary_fill_holes"},
    "objects": {"op": "label"},
    "depth": {"op": "distance_transform_edt", "input": "filled", "dtype": "float32"},
}
FOUR_STEPS = {
    "opened": {"op": "grey_opening", "footprint": "ball:5"},
    "solid": {"op": "binarize"},
    "objects": {"op": "label"},
    "table": {"op": "measure"},
}
_REPEATS = 3


def out_of_core(scan, out):
    outputs = {name: str(out / f"{name}.zarr") for name in ("objects", "depth")}
    recipe = {"inputs": {"scan": str(scan)}, "steps": SIX_STEPS, "outputs": outputs}
    volmorph.run(recipe, report=out.with_suffix(".json"))


def in_ram(scan, out, like):
    """It writes what volmorph wrote into `like`, in the same chunks and codecs, and flushes each file."""
    solid = volmorph.binarize(volmorph.gaussian_filter(_opened(scan).read().result(), 1))
    filled = volmorph.binary_fill_holes(volmorph.binary_opening(solid, "ball:2"))
    for name, compute in (
        ("objects", lambda: volmorph.label(filled)[0]),
        ("depth", lambda: volmorph.distance_transform_edt(filled, dtype="float32")),
    ):
        spec = _opened(like / f"{name}.zarr").spec().to_json()
        spec["kvstore"] = {"driver": "file", "path": str(out / f"{name}.zarr"), "file_io_sync": True}
        ts.open(spec, create=True).result().write(
            compute(), can_reference_source_data_indefinitely=True
        ).result()


def _opened(path):
    return ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}).result()


def alternating(*jobs):
    """The median seconds of each pair of a job and the folder that it fills, after one round to warm up."""
    times = [[] for _ in jobs]
    for _ in range(1 + _REPEATS):
        for each, (job, out) in zip(times, jobs, strict=True):
            shutil.rmtree(out, ignore_errors=True)
            started = time.perf_counter()
            job(out)
            each.append(time.perf_counter() - started)
    return [statistics.median(each[1:]) for each in times]


def six_steps(folder):
    scan, ours, theirs = make_scan(folder / "scan.zarr", (512, 1024, 1024)), folder / "ours", folder / "ram"
    with volmorph.config.set(device="cpu"):
        our_time, ram_time = alternating(
            (lambda out: out_of_core(scan, out), ours), (lambda out: in_ram(scan, out, ours), theirs)
        )
    for name in ("objects.zarr", "depth.zarr"):
        if not np.array_equal(*(_opened(each / name).read().result() for each in (ours, theirs))):
            raise SystemExit(f"six steps: {name} differs from that made in RAM")
    detail = f"{duration(our_time)} against {duration(ram_time)}"
    report("six steps on 1 GiB, over the same in RAM", our_time / ram_time, 1.2, detail, True)
    passes = json.loads(ours.with_suffix(".json").read_text())["passes"]
    detail = ", ".join(f"{entry['name']} {entry['seconds']:.1f} s" for entry in passes)
    report("six steps on 1 GiB, passes", len(passes), 5, detail, True, "")


def with_object(path, side):
    """A store whose middle 512³ hold a ball of the grey volume, and whose other chunks are absent."""
    z, y, x = np.ogrid[-256:256, -256:256, -256:256]
    voxels = np.tile(grey((256,) * 3), (2, 2, 2)) * (z**2 + y**2 < 248**2 - x**2)
    blosc = zarr.codecs.BloscCodec(cname="lz4")
    stored = zarr.create_array(path, shape=(side,) * 3, dtype="uint16", chunks=CHUNKS, compressors=blosc)
    stored[(slice(side // 2 - 256, side // 2 + 256),) * 3] = voxels
    return path


def measured(scan, out):
    outputs = {"table": str(out / "table.csv")}
    volmorph.run({"inputs": {"scan": str(scan)}, "steps": FOUR_STEPS, "outputs": outputs})


def empty_space(folder):
    sides = 512, 8192
    jobs = [(partial(measured, with_object(folder / f"{n}.zarr", n)), folder / str(n)) for n in sides]
    with volmorph.config.set(device="cpu"):
        small_time, large_time = alternating(*jobs)
    small, large = (pd.read_csv(folder / str(n) / "table.csv") for n in sides)
    # Otsu's threshold moves with the amount of empty space, and a few dark voxels cross it.
    if not np.isclose(small["voxels"].max(), large["voxels"].max(), rtol=1e-3):
        raise SystemExit("empty space: the object has another size in the larger store")
    detail = f"{duration(large_time)} against {duration(small_time)}"
    report("one 512³ object in 8192³, over the same in 512³", large_time / small_time, 3, detail, True)


JOBS = {"six steps": six_steps, "empty space": empty_space}
