"""The whole workflow on 32.6 GiB and on a tenth of that, on dask.distributed, checked voxel by voxel.

The volume is a lattice of cells that do not divide any chunk. Each holds one of a few hollow balls, with
specks and a thin spike, or a piece of a rod that runs through the whole volume. Cells do not interact, so
SciPy on one cell of each kind gives the answer everywhere.
"""

import itertools
import json
import shutil
import subprocess
import sys
import threading
import time

import dask.array as da
import numpy as np
import psutil
from scipy import ndimage
from skimage import filters

import volmorph
from benchmarks.measure import duration, report

PITCH, KINDS, WORKERS, BUDGET = 103, 6, 2, 4
ROD = KINDS - 1
SMALL, LARGE = (8, 10, 10), (20, 20, 20)

RECIPE = """
inputs: {scan: scan.zarr}
steps:
  smooth: {op: gaussian_filter, sigma: 1}
  solid: {op: binarize}
  clean: {op: binary_opening, structure: "ball:2", border_value: ignore}
  filled: {op: binary_fill_holes}
  objects: {op: label}
  depth: {op: distance_transform_edt, input: filled, dtype: float32}
outputs: {objects: objects.zarr, depth: depth.zarr}
"""


def cell(kind):
    z, y, x = np.ix_(*(np.arange(PITCH) - centre for centre in (50, 51, 52)))
    if kind == ROD:
        return np.where(0 * z + np.hypot(y, x) < 20, 900, 100).astype(np.float32)
    radius = np.sqrt(z**2 + y**2 + x**2)
    solid = ((radius < 22 + 4 * kind) & (radius > 6 + 2 * kind)) | (
        (abs(z) < 2) & (abs(y) < 2) & (abs(x) < 44)
    )
    grey = np.where(solid, 900, 100).astype(np.float32)
    grey[tuple(np.random.default_rng(kind).integers(9, PITCH - 9, (3, 30)))] = 1500
    return grey


def lattice(cells):
    kinds = np.random.default_rng(0).integers(0, ROD, cells)
    kinds[:, 1::7, 2::7] = ROD
    return kinds


def laid_out(templates, kinds, ids=None):
    """As a dask array: each cell is the template of its kind, times its id."""

    def block(block_info=None):
        spans = block_info[None]["array-location"]
        out = np.empty([stop - start for start, stop in spans], templates[0].dtype)
        for at in itertools.product(
            *(range(start // PITCH, (stop - 1) // PITCH + 1) for start, stop in spans)
        ):
            cut = [(max(a, k * PITCH), min(b, (k + 1) * PITCH)) for (a, b), k in zip(spans, at, strict=True)]
            part = templates[kinds[at]][tuple(slice(a % PITCH, a % PITCH + b - a) for a, b in cut)]
            place = tuple(slice(a - start, b - start) for (a, b), (start, _) in zip(cut, spans, strict=True))
            out[place] = part if ids is None else part * ids[at]
        return out

    chunks = da.core.normalize_chunks((64, 128, 128), tuple(n * PITCH for n in kinds.shape))
    return da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0, 0), templates[0].dtype))


def expected(kinds):
    """The threshold, the labels and the distances, without volmorph."""
    smooth = [ndimage.gaussian_filter(cell(kind), 1) for kind in range(KINDS)]
    span = min(s.min() for s in smooth), max(s.max() for s in smooth)
    counts = sum(np.histogram(s, 256, span)[0] * int((kinds == k).sum()) for k, s in enumerate(smooth))
    edges = np.histogram_bin_edges(smooth[0], 256, span)
    threshold = filters.threshold_otsu(hist=(counts, (edges[:-1] + edges[1:]) / 2))
    ball = volmorph.ball(2)
    opened = [
        ndimage.binary_dilation(ndimage.binary_erosion(s > threshold, ball, border_value=1), ball)
        for s in smooth
    ]
    filled = [ndimage.binary_fill_holes(mask) for mask in opened]
    if any(ndimage.label(mask)[1] != 1 for mask in filled) or (filled[0] == opened[0]).all():
        raise SystemExit("scale: a cell is not one hollow object")

    # Objects are numbered by their first voxel in C order, and a rod's lies in the first layer of cells.
    corners = np.moveaxis(np.indices(kinds.shape), 0, -1) * PITCH
    corners[kinds == ROD, 0] = 0
    firsts = corners + np.array([np.argwhere(mask)[0] for mask in filled])[kinds]
    ids = np.unique(firsts.reshape(-1, 3), axis=0, return_inverse=True)[1].reshape(kinds.shape) + 1
    depths = [ndimage.distance_transform_edt(mask).astype(np.float32) for mask in filled]
    labels = laid_out([mask.astype(np.int32) for mask in filled], kinds, ids)
    return threshold, {"objects": labels, "depth": laid_out(depths, kinds)}


def watched(command, follow=None, status=0):
    """Seconds, and the peak resident bytes of the largest process and of all together.

    `follow` gets the process on a thread of its own, and reads its `stderr`.
    """
    started, largest, together = time.perf_counter(), 0, 0
    process = psutil.Popen(command, stderr=follow and subprocess.PIPE, text=True)
    if follow:
        threading.Thread(target=follow, args=[process], daemon=True).start()
    while process.poll() is None:
        try:
            sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
            largest, together = max(largest, *sizes), max(together, sum(sizes))
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.1)
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, largest, together


def workflow(folder, cells):
    folder.mkdir()
    kinds = lattice(cells)
    scan = volmorph.save(laid_out([cell(kind) for kind in range(KINDS)], kinds), folder / "scan.zarr")
    (folder / "job.yaml").write_text(RECIPE)
    flags = ["--memory", f"{BUDGET}GiB", "--processes", str(WORKERS), "--report", folder / "report.json"]
    seconds, largest, together = watched(
        [sys.executable, "-m", "volmorph", "run", folder / "job.yaml", *flags]
    )
    facts = json.loads((folder / "report.json").read_text())
    threshold, outputs = expected(kinds)
    if facts["found"]["solid"] != threshold:
        raise SystemExit(f"scale: the threshold is {facts['found']['solid']}, not {threshold}")
    for name, array in outputs.items():
        if (volmorph.open(folder / f"{name}.zarr").data != array).any().compute():
            raise SystemExit(f"scale: {name} is wrong")
    shutil.rmtree(folder)
    name = f"workflow on {scan.nbytes / 2**30:.1f} GiB"
    passes = ", ".join(f"{entry['name']} {entry['seconds']:.0f}" for entry in facts["passes"])
    report(f"{name}, time", seconds, None, f"{facts['tasks']:,} tasks; {passes}", unit=" s")
    detail = f"the largest process {largest / 2**30:.2f} GiB"
    report(f"{name}, peak memory of all processes", together / 2**30, BUDGET, detail, True, " GiB")
    return seconds, together


def tenth(folder):
    workflow(folder / "warm-up", (2, 3, 3))
    return workflow(folder / "small", SMALL)


def scale(folder):
    (small_time, small_peak), (time_, peak) = tenth(folder), workflow(folder / "large", LARGE)
    report("workflow, ten times the volume: time", time_ / small_time, 11, duration(time_), True)
    report("workflow, ten times the volume: peak memory", peak / small_peak, 1.2, "", True)


JOBS = {"workflow at scale": scale}
