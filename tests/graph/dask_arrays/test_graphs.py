"""How much work the graph of a dask result holds."""

import secrets
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests.cases import assert_same
from volmorph.graph.dask_arrays import copies
from volmorph.storage.files.places import remove_tree

MASK = np.random.default_rng(0).random((12, 20)) < 0.6
FILLED = ndimage.binary_fill_holes(MASK)
BLOCKS = 6


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    with volmorph.config.set(scratch=tmp_path / "scratch"):
        yield tmp_path / "scratch"


@pytest.fixture
def computed(tmp_path):
    """A folder with a file for each block that `counted` has computed, in whatever process."""
    (tmp_path / "computed").mkdir()
    return tmp_path / "computed"


def counted(folder):
    def note(block):
        Path(folder, secrets.token_hex(8)).touch()
        return block

    return da.from_array(MASK, (6, 8)).map_blocks(note, meta=MASK[:0, :0])


def assert_several_results_share_their_input(computed):
    mask = counted(computed)
    filled = volmorph.binary_fill_holes(mask)
    results = {
        "filled": (filled, FILLED),
        "depth": (volmorph.distance_transform_edt(mask), ndimage.distance_transform_edt(MASK)),
        "labels": (volmorph.lazy_label(mask), ndimage.label(MASK)[0]),
        "labels of filled": (volmorph.lazy_label(filled), ndimage.label(FILLED)[0]),
        "dask's own": (~mask, ~MASK),
    }
    (found,) = dask.compute({name: lazy for name, (lazy, _) in results.items()})
    for name, (_, expected) in results.items():
        assert_same(found[name], expected)
    assert len(list(computed.iterdir())) == BLOCKS


def test_one_compute_runs_the_upstream_graph_once(computed, scratch):
    assert_several_results_share_their_input(computed)
    assert list(scratch.iterdir()) == []


def test_on_a_cluster_too(client, computed, scratch):
    assert_several_results_share_their_input(computed)
    deadline = time.monotonic() + 30
    while list(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(scratch.iterdir()) == []


def test_each_compute_sees_the_input_as_it_is():
    voxels = MASK.copy()
    lazy = da.map_blocks(lambda: voxels, chunks=MASK.shape, meta=MASK[:0, :0], name="changing")
    filled = volmorph.binary_fill_holes(lazy)
    assert_same(filled.compute(), FILLED)
    voxels[...] = ~MASK
    assert_same(filled.compute(), ndimage.binary_fill_holes(~MASK))


@pytest.mark.parametrize("step", ["_write", "_seal"])
def test_a_copy_that_is_lost_before_it_is_whole_is_made_again(computed, monkeypatch, step):
    real = getattr(copies, step)

    def losing(started, *arguments):
        remove_tree(started.writer.folder)
        return real(started, *arguments)

    monkeypatch.setattr(copies, step, losing)
    assert_same(volmorph.binary_fill_holes(counted(computed)).compute(scheduler="sync"), FILLED)
    assert len(list(computed.iterdir())) == 2 * BLOCKS


def test_tasks_that_run_again_find_the_copy_whole(computed, monkeypatch):
    seal = copies._seal

    def twice(started, *written):
        seal(started, *written)
        return seal(started, copies._write(started, ~MASK[:6, :8], ((0, 6), (0, 8))))

    monkeypatch.setattr(copies, "_seal", twice)
    assert_same(volmorph.binary_fill_holes(counted(computed)).compute(scheduler="sync"), FILLED)
    assert len(list(computed.iterdir())) == BLOCKS


def test_a_chunk_that_is_lost_from_a_whole_copy_is_not_read_as_zeros(computed, monkeypatch):
    seal = copies._seal

    def losing(started, *written):
        copy = seal(started, *written)
        (started.writer.folder / "c/0/0").unlink()
        return copy

    monkeypatch.setattr(copies, "_seal", losing)
    with pytest.raises(OSError, match="c/0/0"):
        volmorph.binary_fill_holes(counted(computed)).compute(scheduler="sync")


def test_a_stencil_adds_at_most_13_tasks_a_block():
    x = da.ones((48, 48, 48), chunks=8, dtype="u2")
    assert len(volmorph.gaussian_filter(x, 1).dask) - len(x.dask) <= 13 * x.npartitions


@pytest.mark.parametrize("worth_copying", [0, 2**30])
@pytest.mark.parametrize("mode", ["reflect", "wrap", ("wrap", "nearest", "wrap")])
def test_edges_and_corners_reach_their_blocks(monkeypatch, mode, worth_copying):
    monkeypatch.setattr("volmorph.graph.dask_arrays.map_overlap._WORTH_COPYING", worth_copying)
    grey = np.random.default_rng(0).integers(0, 999, (9, 10, 11), "u2")
    found = volmorph.maximum_filter(da.from_array(grey, (3, 4, 5)), (3, 4, 5), mode=mode)
    assert_same(found.compute(scheduler="sync"), ndimage.maximum_filter(grey, (3, 4, 5), mode=mode))


def test_chunks_may_lie_on_a_gpu_whatever_the_meta_says(harness, monkeypatch):
    class OnGpu:
        __cuda_array_interface__ = None

        def __init__(self, block):
            self.block = block

        def __array__(self, *_, **__):
            raise TypeError("CuPy refuses an implicit conversion")

    real = harness.download
    monkeypatch.setattr(harness, "download", lambda x: x.block if isinstance(x, OnGpu) else real(x))
    mask = da.from_array(MASK, MASK.shape).map_blocks(OnGpu, meta=MASK[:0, :0])
    assert_same(volmorph.binary_fill_holes(mask).compute(), FILLED)
