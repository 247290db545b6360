import pickle
from unittest import mock

import dask
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback
from hypothesis import given
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same, choose, generators
from volmorph.graph.executors.workers import Threads
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.planning.block_shape import Plan, default_chunks, estimate, plan_blocks
from volmorph.graph.planning.budget import Budget
from volmorph.volume import node_of
from volmorph.windows import size_of

X = cases.random_values(np.random.default_rng(0), (24, 24, 32), "u2")


def pipeline(module, x):
    flat = x - module.grey_opening(x, size=3)
    return module.binary_closing(module.morphological_gradient(flat, size=3) > x // 2)


def test_a_chain_is_one_task_one_read_and_one_trip_a_block(harness, tmp_path):
    source = volmorph.save(X, tmp_path / "x.zarr", chunks=(12, 12, 32))
    chain = volmorph.binary_closing(
        volmorph.morphological_gradient(source - volmorph.grey_opening(source, 3), 3) > source
    )
    tasks = []
    with (
        dask.config.set(num_workers=2),
        mock.patch("volmorph.graph.planning.block_shape._LEAST_BLOCK", 0),
        mock.patch.object(Stored, "compute", autospec=True, side_effect=Stored.compute) as reads,
        Callback(pretask=lambda key, *_: tasks.append(key)),
    ):
        volmorph.save(chain, tmp_path / "out.zarr")
    assert len(tasks) == reads.call_count == harness.uploads == harness.downloads == 4
    expected = ndimage.binary_closing(ndimage.morphological_gradient(X - ndimage.grey_opening(X, 3), 3) > X)
    assert_same(np.asarray(volmorph.open(tmp_path / "out.zarr")), expected)


@given(rng=generators)
def test_random_chains_equal_scipy(rng):
    expected = [cases.random_values(rng, (11, 14), "i4")]
    lazy = [cases.volume_of(expected[0], cases.random_chunks(rng, (11, 14), most=30))]
    for _ in range(8):
        name, mask = choose(rng, ["grey_erosion", "grey_dilation", "white_tophat"]), cases.random_mask(rng, 2)
        arguments = {"footprint": mask, "mode": choose(rng, [*cases.MODES, "wrap"])}
        other, step = rng.integers(len(lazy)), choose(rng, [1, -1])
        for module, steps in ((ndimage, expected), (volmorph, lazy)):
            steps.append(getattr(module, name)(steps[-1], **arguments) ^ steps[other][::step])
    assert_same(cases.by_windows(lazy[-1]), expected[-1])


def test_a_step_that_is_shared_over_and_over_is_computed_once():
    volume = cases.volume_of(np.ones(4, "f8"), (2,))
    for _ in range(1000):
        volume = volume + volume
    assert np.asarray(pickle.loads(pickle.dumps(volume))).tolist() == [2.0**1000] * 4
    assert pickle.loads(pickle.dumps(volume.data)).compute().tolist() == [2.0**1000] * 4


def test_on_a_cluster(client, tmp_path):
    source = volmorph.save(X, tmp_path / "x.zarr", chunks=5)
    expected = pipeline(ndimage, X)
    with volmorph.config.set(block_memory="40KiB"):
        assert_same(np.asarray(pipeline(volmorph, source)), expected)
        assert_same(pipeline(volmorph, source).data.compute(), expected)
        lazy = pipeline(volmorph, source.data.rechunk(16))
        assert_same(np.asarray(volmorph.save(lazy, tmp_path / "out.zarr", shards=16)), expected)


@pytest.mark.parametrize("budget", [2**26, 2**28])
def test_blocks_are_whole_chunks_within_the_budget(budget):
    huge = cases.volume_of(np.broadcast_to(np.uint16(0), (8192,) * 3), (128,) * 3)
    plan = plan_blocks(node_of(volmorph.grey_opening(huge, footprint="ball:5")), (128,) * 3, budget, 16)
    assert budget / 4 < plan.memory <= budget
    assert all(n % 128 == 0 for n in plan.block)
    assert max(plan.block) <= 2 * min(plan.block)
    thinned = plan_blocks(node_of(huge[::16, ::16, ::16]), (128,) * 3, budget, 16)
    assert thinned.memory <= budget + 2 * 128**3


@pytest.mark.parametrize(
    ("shape", "itemsize", "expected"),
    [
        ((999,) * 3, 1, (128,) * 3),
        ((5, 999, 999, 999), 4, (1, 64, 128, 128)),
        ((900, 3, 40, 50), 2, (256, 3, 40, 50)),
    ],
)
def test_default_chunks(shape, itemsize, expected):
    assert default_chunks(shape, itemsize) == expected


def test_a_strided_slice_reads_little_between_its_planes(tmp_path):
    huge = volmorph.grey_erosion(
        zarr.create_array(tmp_path, shape=(2048, 256, 256), chunks=(32,) * 3, dtype="u2"), 3
    )
    for compute in (np.asarray, lambda v: v.data.compute()):
        with mock.patch.object(Stored, "compute", autospec=True, side_effect=Stored.compute) as reads:
            assert compute(huge[::512]).shape == (4, 256, 256)
        assert sum(size_of(call.args[1]) for call in reads.call_args_list) < huge.size / 100


def test_large_tasks_run_on_fewer_threads(monkeypatch):
    monkeypatch.setattr("volmorph.graph.executors.workers.memory_limit", lambda: 16 * 2**30)
    plans = [Plan((1,), (1,), size * 2**27, 99, 1) for size in (1, 8, 99)]
    assert [Budget.of(Threads(16), None).at_once(plan) for plan in plans] == [16, 3, 1]


@pytest.mark.parametrize(("side", "unit"), [(40, 16), (64, 64), (128, 64)])
def test_a_window_of_a_small_volume_is_priced_with_a_halo_on_both_sides(side, unit):
    eroded = volmorph.grey_erosion(volmorph.asvolume(np.zeros((side,) * 3, np.uint8)), size=17)
    assert estimate(node_of(eroded), (16,) * 3, (unit,) * 3).widest == (8 + 16 + 8) ** 3
