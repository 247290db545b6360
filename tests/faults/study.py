"""The job that the faults strike."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import tifffile
import zarr
from scipy import ndimage
from skimage import filters

from tests import recipes

GREY = recipes.scan((16, 8, 8), seed=3)
RECIPE = """\
inputs:
  scan: scan.zarr
steps:
  smooth: {op: gaussian_filter, input: scan, sigma: 1}
  solid: {op: binarize, threshold: otsu}
  objects: {op: label}
  table: {op: measure}
  thin: {op: grey_erosion, input: smooth, size: 3}
outputs:
  objects: {path: out/objects.zarr, chunks: 8}
  thin: {path: out/thin.ome.zarr, chunks: 8, levels: 2}
  solid: out/solid.tif
  table: out/table.csv
"""
OUTPUTS = "objects.zarr", "thin.ome.zarr", "solid.tif", "table.csv"


class Study:
    """A job with an output of each kind, what an undisturbed run of it gives, and an older result."""

    def __init__(self, folder, server):
        self.folder, self.out, self._server = folder, folder / "out", server
        recipes.set_up(folder, GREY, 8, RECIPE)
        self.complete(overrides={"steps.smooth.sigma": 2})
        self.old = self.contents()
        self.keep("old")
        self.restore(None)
        self.complete()
        self.new = self.contents()
        self.tasks = recipes.tasks_done(self.report)
        self._require_right()

    def _require_right(self):
        smooth = ndimage.gaussian_filter(GREY, 1)
        solid = smooth > filters.threshold_otsu(smooth)
        thin = ndimage.grey_erosion(smooth, 3)
        objects, count = ndimage.label(solid)
        np.testing.assert_array_equal(zarr.open_array(self.out / "thin.ome.zarr/0", mode="r")[:], thin)
        np.testing.assert_array_equal(zarr.open_array(self.out / "objects.zarr", mode="r")[:], objects)
        np.testing.assert_array_equal(tifffile.imread(self.out / "solid.tif"), solid)
        assert len(pd.read_csv(self.out / "table.csv")) == count
        assert all(_of(name, self.old) != _of(name, self.new) for name in OUTPUTS)
        assert self.old["table.csv"] != self.new["table.csv"]

    def run(self, fault=None, after=0, **options):
        request = {"recipe": str(self.folder / "job.yaml"), "report": str(self.folder / "report.json")}
        print(json.dumps({**request, "fault": fault, "after": after, **options}), file=self._server.stdin)
        self._server.stdin.flush()
        return json.loads(self._server.stdout.readline())

    def complete(self, **options):
        outcome = self.run(**options)
        assert (outcome["code"], outcome.get("traceback")) == (0, None)

    @property
    def report(self):
        return recipes.report_in(self.folder / "report.json")

    def keep(self, name):
        shutil.copytree(self.out, self.folder.with_name(f"{self.folder.name}-{name}"))

    def restore(self, name):
        shutil.rmtree(self.out, ignore_errors=True)
        if name:
            shutil.copytree(self.folder.with_name(f"{self.folder.name}-{name}"), self.out)

    def contents(self):
        """Every file and folder. A TIFF's provenance holds the file's time, which is checked and left out."""
        found = {str(p.relative_to(self.out)): p.is_file() and p.read_bytes() for p in self.out.rglob("*")}
        if text := found.get("solid.tif.provenance.json"):
            provenance, facts = json.loads(text), os.stat(self.out / "solid.tif")
            assert provenance.pop("file") == [facts.st_size, facts.st_mtime_ns]
            found["solid.tif.provenance.json"] = provenance
        return found

    def assert_each_is_whole(self, *versions):
        """Each output is all of one version. A file may lack its provenance, but has no other's."""
        now = self.contents()
        for name in OUTPUTS:
            found, sidecar = _of(name, now), f"{name}.provenance.json"
            known = [_of(name, version) for version in versions]
            assert found in known + [{k: v for k, v in one.items() if k != sidecar} for one in known], name

    def assert_rerun_mends(self, **options):
        self.complete(**options)
        assert self.contents() == self.new
        assert sorted(os.listdir(self.folder)) == ["job.yaml", "out", "report.json", "scan.zarr"]


def _of(output, contents):
    return {name: data for name, data in contents.items() if name.startswith(output)}
