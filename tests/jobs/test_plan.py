import json
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import ndimage

import volmorph
from tests import recipes
from tests.budgets import quoted
from tests.cases import assert_same, stored
from volmorph.cli.plans import describe_plan
from volmorph.graph.nodes.evaluate import evaluate
from volmorph.storage.formats.zarr.reader import ZarrSource

PEAK = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]))
"""


@pytest.fixture
def terabyte(tmp_path):
    zarr.create_array(tmp_path / "scan.zarr", shape=(8192,) * 3, dtype="u2", chunks=(128,) * 3)
    (tmp_path / "job.yaml").write_text(recipes.WORKFLOW)
    return tmp_path / "job.yaml"


def test_a_terabyte_from_metadata_alone(terabyte, no_compute):
    with no_compute(), dask.config.set(num_workers=4):
        plan = volmorph.plan(terabyte, memory="2GiB")
    assert sorted(path.name for path in terabyte.parent.iterdir()) == ["job.yaml", "scan.zarr"]
    smooth, clean, filled, *_ = plan["passes"]
    assert (smooth["steps"], smooth["halo"], smooth["bytes_written"]) == (["smooth"], [4, 4, 4], 2**40)
    assert (smooth["name"], smooth["reads"], smooth["to_scratch"]) == ("computing + counting", ["scan"], True)
    assert (clean["steps"], clean["halo"], clean["reads"]) == (["solid", "clean"], [4, 4, 4], ["smooth"])
    assert [(sink["name"], sink["purpose"]) for sink in filled["sinks"]] == [
        ("computing", "filled"),
        ("labelling", "objects"),
        ("surveying", "depth"),
    ]
    assert filled["bytes_read"] == 2**39
    assert all(entry["tasks"] * np.prod(entry["block"], dtype=float) >= 2**39 for entry in plan["passes"])
    assert 2**30 < plan["memory"] <= plan["budget"] == 2**31
    assert plan["bytes_written"] == 2**42
    (writing,) = (entry for entry in plan["passes"] if entry["purpose"] == "objects")
    assert (filled["block"], writing["block"], writing["steps"]) == ([256] * 3, [256] * 3, ["objects"])


def test_blocks_follow_the_budget(terabyte):
    with dask.config.set(num_workers=2):
        tight, roomy = (volmorph.plan(terabyte, memory=memory) for memory in ("600MiB", "4GiB"))
    assert tight["memory"] <= 600 * 2**20 < roomy["memory"]
    assert tight["tasks"] > 2 * roomy["tasks"]


def test_what_cannot_fit_is_refused_with_a_budget_that_can(terabyte):
    wide = {"steps.smooth.sigma": 100}
    with pytest.raises(MemoryError, match="--memory") as refusal:
        volmorph.run(terabyte, wide, memory="1GiB")
    assert refusal.value.__notes__ == ["in step 'smooth'", f"in {terabyte}"]
    assert not (terabyte.parent / "out").exists()
    assert volmorph.plan(terabyte, wide, memory=quoted(refusal.value))
    with pytest.raises(MemoryError, match="too small"):
        volmorph.plan(terabyte, memory="100MB")


def test_the_gpu_is_budgeted_too(harness, terabyte, monkeypatch, tmp_path):
    with volmorph.config.set(gpu_memory="8MiB"), pytest.raises(MemoryError, match="--gpu-memory"):
        volmorph.plan(terabyte)
    inside, most, x = set(), [], recipes.scan((64, 32, 32))

    def counted(*arguments):
        inside.add(threading.get_ident())
        time.sleep(0.02)
        most.append(len(inside))
        try:
            return evaluate(*arguments)
        finally:
            inside.discard(threading.get_ident())

    monkeypatch.setattr("volmorph.graph.nodes.evaluate.evaluate", counted)
    with volmorph.config.set(gpu_memory="290kB"), dask.config.set(num_workers=8):
        saved = volmorph.save(volmorph.grey_erosion(stored(x, (16, 16, 16)), 9), tmp_path / "y")
    assert (len(most) >= 16, max(most)) == (True, 2)
    assert_same(np.asarray(saved), ndimage.grey_erosion(x, 9))


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_exchange_reads_each_voxel_once(tmp_path, monkeypatch, request, mode, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    x, read, real = recipes.scan((33, 20, 17)), [], ZarrSource.read
    source = volmorph.save(x, tmp_path / "x.zarr", chunks=8)
    monkeypatch.setattr(
        ZarrSource, "read", lambda self, w, out, *more: read.append(out.size) or real(self, w, out, *more)
    )
    with volmorph.config.set(block_memory="20kB", overlap="exchange"):
        volmorph.save(source - volmorph.grey_opening(source, 3, mode=mode), tmp_path / "y.zarr")
    assert_same(zarr.open_array(tmp_path / "y.zarr")[:], ndimage.white_tophat(x, 3, mode=mode))
    if on_cluster or mode != "wrap":
        assert sum(read) == (0 if on_cluster else x.size)


def test_exchange_in_several_regions(tmp_path, monkeypatch):
    monkeypatch.setattr("volmorph.graph.passes.halo_exchange._MOST_BLOCKS", 4)
    x = recipes.scan((33, 41))
    with volmorph.config.set(block_memory=100, overlap="exchange"):
        for size in (5, 25):
            saved = volmorph.save(volmorph.grey_erosion(stored(x, (8, 8)), size), tmp_path / str(size))
            assert_same(np.asarray(saved), ndimage.grey_erosion(x, size))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--memory 512MiB --workers 2",
        "--memory 1GiB --workers 2",
        "--memory 1GiB --workers 8",
        "--memory 2GiB --workers 2",
        "--memory 2GiB --workers 2 --overlap exchange",
    ],
)
def test_the_peak_stays_inside_the_plan(tmp_path, flags):
    job = recipes.set_up(
        tmp_path, da.tile(da.from_array(recipes.scan((128,) * 3)), (6, 6, 8)), 128 if "GiB" in flags else 64
    )
    plan = json.loads(recipes.finish(recipes.start("plan", job, "--json", *flags.split()))[0])
    peak = 1024 * int(recipes.finish(recipes.start("run", job, *flags.split(), before=PEAK))[0].split()[-1])
    print(flags, peak >> 20, plan["memory"] >> 20)
    assert plan["memory"] / 3 < peak <= plan["memory"] <= plan["budget"]


def test_every_pass_says_what_it_reads(tmp_path):
    np.save(tmp_path / "mask.npy", np.ones((8, 8, 8), bool))
    job = {"inputs": {"mask": tmp_path / "mask.npy"}, "steps": {"grains": {"op": "split_objects", "h": 1}}}
    planned = volmorph.plan(job | {"outputs": {"grains": tmp_path / "grains.zarr"}})
    for entry, line in zip(planned["passes"], describe_plan(planned)[1:], strict=False):
        assert f" of {', '.join(entry['reads']) or 'an earlier pass'}" in line
    assert not all(entry["reads"] for entry in planned["passes"])
