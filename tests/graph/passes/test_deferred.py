"""Global steps, by the example of a running sum along the first axis."""

import contextlib
import functools
import gc
import time

import dask
import dask.array as da
import numpy as np
import pytest

import volmorph
from tests.cases import assert_same, stored, volume_of
from volmorph.graph.passes.stitches.stitch import Stitch, stitched
from volmorph.graph.reporting.progress import observed_by
from volmorph.ops.core.dispatch import run_global
from volmorph.volume import node_of
from volmorph.windows import Reach, tiles

X = np.random.default_rng(0).integers(0, 9, (23, 10))


class Totals:
    def __init__(self, shape, block):
        self.windows, self.sums = list(tiles(shape, block)), np.zeros(shape, int)

    def add(self, window, summary):
        self.sums[window[0].start, window[1]] = summary

    def answers(self):
        return [self.sums[: rows.start, columns].sum(0) for rows, columns in self.windows]


class RunningSum(Stitch):
    name, dtype, reach, extra_bytes = "summing", np.dtype(int), Reach.none(2), 0
    finished = 0

    def __init__(self, shape):
        self.shape = shape

    def summarise(self, window, x):
        return x.sum(0)

    def solver(self, block):
        return Totals(self.shape, block)

    def finish(self, window, answer, x):
        RunningSum.finished += x.size
        return answer + x.cumsum(0)


def running_sum(x):
    solve = functools.partial(stitched, RunningSum(x.shape))
    return run_global("summing", functools.partial(np.cumsum, axis=0), solve, np.dtype(int), [x])


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    RunningSum.finished = 0
    with volmorph.config.set(scratch=tmp_path / "scratch", block_memory=600):
        yield tmp_path / "scratch"


def test_every_way_to_compute(tmp_path, scratch, no_compute):
    with no_compute():
        volume, lazy = running_sum(stored(X, (4, 3))), running_sum(da.from_array(X, ((5, 1, 17), 4)))
        data = volume.data
    assert lazy.chunks == ((5, 1, 17), (4, 4, 2))
    for result in (
        volume,
        data,
        lazy,
        volmorph.save(volume, tmp_path / "a"),
        volmorph.save(lazy, tmp_path / "b"),
    ):
        assert_same(np.asarray(result), X.cumsum(0))
    assert_same(np.asarray(volume[3:20:5, 7]), X.cumsum(0)[3:20:5, 7])
    assert_same(volmorph.histogram(volume, 5)[0], np.histogram(X.cumsum(0), 5)[0])
    assert_same(np.asarray(running_sum(running_sum(volume) + 1)), (X.cumsum(0).cumsum(0) + 1).cumsum(0))
    assert list(scratch.iterdir()) == []


def test_blocks_are_not_finished_over_and_over():
    spread = volmorph.maximum_filter(running_sum(volume_of(X, (4, 3))), 3)
    assert_same(np.asarray(spread), volmorph.maximum_filter(X.cumsum(0), 3))
    assert RunningSum.finished == X.size


def test_a_save_in_the_same_blocks_takes_two_passes(tmp_path):
    passes = []
    with observed_by(lambda name, _: passes.append(name) or (lambda _: None)):
        volmorph.save(running_sum(volume_of(X, (4, 3))), tmp_path / "out")
    assert passes == ["summing", "writing"]


def test_a_failure_leaves_no_scratch(scratch):
    def fail(block, block_id):
        if block_id == (2, 0):
            raise OSError("unreadable")
        return block

    failing = da.from_array(X, 8).map_blocks(fail, meta=X[:0, :0])
    with pytest.raises(OSError, match="unreadable"):
        np.asarray(running_sum(volmorph.Volume(node_of(failing))))
    assert list(scratch.iterdir()) == []
    with pytest.raises(OSError, match="unreadable"):
        running_sum(failing).compute(scheduler="sync")
    gc.collect()  # dask's own task has failed, and the traceback held dask's results
    assert list(scratch.iterdir()) == []


def test_a_later_task_s_failure_leaves_no_scratch(scratch, monkeypatch):
    monkeypatch.setattr("volmorph.kernels.core.cuda.runtime._runtime", None)
    with volmorph.config.set(device="auto"), contextlib.suppress(ZeroDivisionError):
        running_sum(da.from_array(X, 8)).map_blocks(lambda _: 1 // 0, dtype=int).compute(scheduler="sync")
    gc.collect()
    assert list(scratch.iterdir()) == []


def test_dask_s_process_pool(scratch):
    with dask.config.set(scheduler="processes", num_workers=1):
        assert_same(running_sum(da.from_array(X, 12)).compute(), X.cumsum(0))
    assert list(scratch.iterdir()) == []


def test_on_a_cluster_scratch_lasts_as_long_as_it_is_needed(client, scratch):
    held = da.from_array(X, 6).persist()
    assert_same(running_sum(held).compute(), X.cumsum(0))
    deadline = time.monotonic() + 30
    while list(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(scratch.iterdir()) == []
