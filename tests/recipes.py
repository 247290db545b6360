"""A recipe of the whole workflow, its answer by SciPy, and the command in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import zarr
from scipy import ndimage
from skimage import filters

import volmorph
from tests.cases import assert_same

ROOT = Path(__file__).parents[1]
WORKFLOW = """\
inputs:
  scan: scan.zarr                # relative to this file
steps:
  smooth: {op: gaussian_filter, input: scan, sigma: 1}
  solid: {op: binarize, threshold: otsu}            # input defaults to the step before
  clean: {op: binary_opening, structure: "ball:2"}
  filled: {op: binary_fill_holes}
  objects: {op: label}
  depth: {op: distance_transform_edt, input: filled, dtype: float32}
outputs:
  objects: out/objects.zarr
  depth: out/depth.zarr
"""
MAIN = "from volmorph.cli import main; main()"


def scan(shape, seed=0):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 3, mode="wrap")
    return (20000 + 15000 * (field > 0.4 * field.std()) + rng.normal(0, 2000, shape)).astype("u2")


def set_up(folder, grey, chunks=16, recipe=WORKFLOW):
    folder.mkdir(exist_ok=True)
    volmorph.save(grey, folder / "scan.zarr", chunks=chunks)
    (folder / "job.yaml").write_text(recipe)
    return folder / "job.yaml"


def by_scipy(grey, spacing=None):
    smooth = ndimage.gaussian_filter(grey, 1)
    threshold = filters.threshold_otsu(smooth)
    filled = ndimage.binary_fill_holes(ndimage.binary_opening(smooth > threshold, volmorph.ball(2)))
    return threshold, {
        "objects": ndimage.label(filled)[0],
        "depth": ndimage.distance_transform_edt(filled, spacing).astype("f4"),
    }


def assert_outputs(folder, expected):
    for name, array in expected.items():
        assert_same(zarr.open_array(f"{folder}/{name}.zarr", mode="r")[:], array)


def bytes_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def environment(**more):
    return os.environ | {"PYTHONPATH": str(ROOT), "DASK_VOLMORPH__DEVICE": "cpu"} | more


def start(*words, before="", block_memory="256MiB", **options):
    """The command, after some code of the test's own."""
    command = [sys.executable, "-c", f"{before}\n{MAIN}", *map(str, words)]
    env = environment(DASK_VOLMORPH__BLOCK_MEMORY=block_memory)
    return subprocess.Popen(
        command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


def finish(process, code=0):
    out, errors = process.communicate(timeout=900)
    assert process.returncode == code, errors
    return out, errors


def report_in(path):
    return json.loads(path.read_text())


def tasks_done(report):
    return sum(entry["tasks"] - entry["tasks_resumed"] for entry in report["passes"])
