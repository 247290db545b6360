"""A job compares its plan with the free space of its disks before it starts."""

import errno
import shutil
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

import volmorph
from tests import recipes
from volmorph.graph.outputs import disk_space
from volmorph.graph.outputs.targets.tiff import TiffTarget

GREY = np.random.default_rng(0).integers(0, 999, (16, 64, 64), "u2")


@pytest.fixture
def disk(monkeypatch):
    """What every disk reports."""
    state = types.SimpleNamespace(free=2**40, reserved=0, kind="ext4", total=2**41)

    def usage(path):
        used = state.total - state.free - state.reserved
        return types.SimpleNamespace(total=state.total, used=used, free=state.free)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(disk_space, "_file_system", lambda path: state.kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*is free on the disk")
        yield state


@pytest.fixture
def scan(tmp_path):
    return volmorph.save(GREY, tmp_path / "scan.zarr", chunks=16)


def test_a_tiff_that_cannot_fit_is_refused_before_anything_is_written(tmp_path, scan, disk):
    disk.free = GREY.nbytes - 1
    with pytest.raises(OSError, match=r"too little for 128.* of a\.tif") as refusal:
        volmorph.save(scan, tmp_path / "out/a.tif")
    assert refusal.value.errno == errno.ENOSPC
    assert not (tmp_path / "out").exists()
    disk.free = GREY.nbytes
    np.testing.assert_array_equal(volmorph.save(scan, tmp_path / "out/a.tif"), GREY)
    disk.free = 0
    volmorph.save(scan, tmp_path / "out/a.tif")  # it is up to date


@pytest.mark.parametrize(
    ("name", "state"),
    [("a.zarr", {}), ("a.ome.zarr", {}), ("a.tif", {"kind": "zfs"}), ("a.tif", {"reserved": 2**20})],
)
def test_what_may_fit_runs_with_a_warning(tmp_path, scan, disk, name, state):
    vars(disk).update(state, free=GREY.nbytes - 1)
    with pytest.warns(UserWarning, match=f"may be too little for .* of {name}"):
        np.testing.assert_array_equal(volmorph.save(scan, tmp_path / name), GREY)


def test_empty_space_takes_no_room_but_in_a_tiff(tmp_path, disk):
    sparse = volmorph.save(GREY * (np.arange(64) < 16), tmp_path / "sparse.zarr", chunks=16)
    disk.free = GREY.nbytes // 4
    volmorph.save(sparse * 2, tmp_path / "a.zarr")
    with pytest.raises(OSError, match="too little"):
        volmorph.save(sparse, tmp_path / "a.tif")
    disk.free -= 1
    with pytest.warns(UserWarning, match="may be too little"):
        volmorph.save(sparse, tmp_path / "b.zarr")


def test_a_disk_without_a_size_and_an_object_store_are_not_judged(tmp_path, scan, disk):
    disk.free = 0
    np.testing.assert_array_equal(volmorph.save(scan, f"memory://{tmp_path.name}/a.zarr"), GREY)
    disk.total = 0
    np.testing.assert_array_equal(volmorph.save(scan, tmp_path / "a.tif"), GREY)


def test_what_an_earlier_run_has_written_needs_no_room_again(tmp_path, scan, disk, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TiffTarget, "finish", lambda *_: 1 // 0)
        with pytest.raises(ZeroDivisionError):
            volmorph.save(scan, tmp_path / "a.tif")
    disk.free = GREY.nbytes // 2
    np.testing.assert_array_equal(volmorph.save(scan, tmp_path / "a.tif"), GREY)


def test_scratch_and_all_outputs_count_together_and_the_report_says_so(tmp_path, disk):
    job = recipes.set_up(tmp_path, recipes.scan((24, 32, 32)))
    plan = volmorph.plan(job)
    assert plan["bytes_in_scratch"]
    outputs = sum(s["bytes_written"] for p in plan["passes"] for s in p["sinks"] if not s["to_scratch"])
    disk.free = outputs + plan["bytes_in_scratch"] - 1
    with pytest.warns(UserWarning, match="of scratch") as caught:
        report = volmorph.run(job)
    assert report["warnings"] == [str(caught[0].message)]
    shutil.rmtree(tmp_path / "out")
    disk.free += 1
    assert volmorph.run(job)["warnings"] == []


@pytest.mark.skipif(sys.platform != "linux", reason="it knows Linux's mounts")
def test_the_innermost_mount_names_the_file_system():
    assert disk_space._file_system(Path("/proc/self")) == "proc"
