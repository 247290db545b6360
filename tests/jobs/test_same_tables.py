"""The same work gives the same table, byte for byte, however it is cut, scheduled or interrupted."""

import shutil

import dask
import numpy as np
import pytest

import volmorph
from tests.jobs.test_resume import Evaluations
from volmorph.graph.passes import loop

STEPS = {
    "whole": {"op": "measure", "input": "labels", "intensity": "grey"},
    "real": {"op": "measure", "input": "labels", "intensity": "floats"},
    "classes": {"op": "class_statistics", "input": "floats", "thresholds": [-1, 0, 3]},
    "bins": {"op": "histogram", "input": "floats", "bins": 7},
}


class Study:
    def __init__(self, folder, suffix):
        rng = np.random.default_rng(0)
        grey = rng.integers(0, 250, (24, 32, 32), dtype="u1")
        floats = rng.standard_normal(grey.shape) * 10 ** rng.uniform(-9, 9, grey.shape)
        inputs = {"labels": (grey % 5).astype("i4"), "grey": grey, "floats": floats}
        for name, array in inputs.items():
            volmorph.save(array, folder / f"{name}.zarr", chunks=8)
        self.out = folder / "out"
        self.recipe = {
            "inputs": {name: folder / f"{name}.zarr" for name in inputs},
            "steps": STEPS,
            "outputs": {name: self.out / f"{name}{suffix}" for name in STEPS},
        }
        self.expected = self.tables("1GB")

    def tables(self, block_memory):
        with volmorph.config.set(block_memory=block_memory):
            self.report = volmorph.run(self.recipe)
        found = {name: path.read_bytes() for name, path in self.recipe["outputs"].items()}
        shutil.rmtree(self.out)
        return found


@pytest.fixture(params=[".csv", ".parquet"])
def study(request, tmp_path):
    return Study(tmp_path, request.param)


@pytest.mark.parametrize(("block_memory", "threads"), [("30kB", 1), ("100kB", 3)])
def test_in_any_blocks_and_any_order(study, monkeypatch, block_memory, threads):
    blocks, rng = loop.numbered_blocks, np.random.default_rng(0)
    monkeypatch.setattr(
        loop, "numbered_blocks", lambda *args: sorted(blocks(*args), key=lambda _: rng.random())
    )
    with dask.config.set(num_workers=threads):
        assert study.tables(block_memory) == study.expected
    assert min(each["tasks"] for each in study.report["passes"]) > 3


def test_when_resumed_from_records(study, monkeypatch):
    with dask.config.set(num_workers=1):
        Evaluations(monkeypatch).stop(lambda: study.tables("30kB"), after=21)
        assert study.tables("30kB") == study.expected
    assert sum(each["tasks_resumed"] for each in study.report["passes"]) > 0


def test_on_a_cluster(study, client):
    assert study.tables("100kB") == study.expected
