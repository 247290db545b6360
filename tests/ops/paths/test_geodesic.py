"""Geodesic distances: the definition, whole and in blocks, on both back ends."""

import math
import os
import shutil
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from skimage.graph import MCP_Geometric

import volmorph
from benchmarks.data import porous, winding
from benchmarks.paths import counted
from tests import cases
from tests.cases import assert_same, choose, generators, volume_of
from tests.jobs import test_resume
from tests.ops.paths import paths_oracles as oracle
from volmorph import geodesic_distance
from volmorph.graph.passes.rounds import shells
from volmorph.kernels.geodesic.cpu import buckets

blocks = test_resume.blocks


def in_blocks(mask, sources, chunks, *arguments, **options):
    """Each chunk is a block."""
    with volmorph.config.set(block_memory=24 * math.prod(chunks)), dask.config.set(num_workers=1):
        return np.asarray(geodesic_distance(volume_of(mask, chunks), sources, *arguments, **options))


def random_problem(rng):
    ndim = choose(rng, [1, 2, 2, 3, 3, 3, 4])
    shape = tuple(rng.integers(1, {1: 90, 2: 40, 3: 14, 4: 7}[ndim], ndim).tolist())
    axes = rng.permutation(ndim)[: min(choose(rng, [ndim, ndim, rng.integers(1, ndim + 1)]), 3)].tolist()
    mask = rng.random(shape) < choose(rng, [0.35, 0.6, 0.8, 0.97])
    if rng.random() < 0.5:
        sources = [f"{choose(rng, axes)}{choose(rng, '-+')}" for _ in range(rng.integers(1, 3))]
    else:
        sources = rng.random(shape[rng.integers(2) :]) < choose(rng, [0.02, 0.1, 0.5])
    options = {
        "sampling": choose(rng, [None, 0.3, rng.uniform(0.2, 5, len(axes)).tolist()]),
        "connectivity": choose(rng, [None, int(rng.integers(1, len(axes) + 1))]),
        "dtype": choose(rng, ["float64", "float64", "float32"]),
        "axes": axes,
    }
    return mask, sources, options


@given(rng=generators)
def test_a_whole_array_equals_the_definition(backend, rng):
    mask, sources, options = random_problem(rng)
    expected = oracle.geodesic_distance(mask, sources, **options)
    mask = mask.astype(choose(rng, ["?", "?", "u2", ">f4"])).copy(choose(rng, "CF"))
    assert_same(backend.call(geodesic_distance, mask, sources, **options), expected)


@given(rng=generators)
@settings(max_examples=settings().max_examples // 2)
def test_blocks_of_any_shape_equal_the_definition(backend, rng):
    mask, sources, options = random_problem(rng)
    found = in_blocks(mask * np.uint8(7), sources, cases.random_chunks(rng, mask.shape, 8), **options)
    assert_same(found, oracle.geodesic_distance(mask, sources, **options))


@pytest.mark.parametrize("order", ["worst first", "at random", "all at once"])
def test_the_order_of_blocks_does_not_show(monkeypatch, order):
    rng = np.random.default_rng(0)

    def take(active, *_):
        by_order = {"worst first": [max(active, key=active.get)], "at random": [choose(rng, list(active))]}
        taken = by_order.get(order, sorted(active))
        return tuple(number for number in taken if active.pop(number) is not None)

    monkeypatch.setattr(shells, "take_best", take)
    mask = rng.random((10, 12, 16)) < 0.3
    assert_same(in_blocks(mask, "z+", (5, 6, 8)), oracle.geodesic_distance(mask, "z+"))


@pytest.mark.parametrize("connectivity", [1, 3])
def test_a_maze_is_walked_to_its_end(backend, connectivity):
    maze, start = winding((4, 8, 20)), np.zeros((4, 8, 20), bool)
    start[0, 0, 0] = True
    expected = oracle.geodesic_distance(maze, start, connectivity=connectivity)
    assert connectivity > 1 or sorted(expected[maze]) == list(range(maze.sum()))
    assert_same(backend.call(geodesic_distance, maze, start, connectivity=connectivity), expected)
    assert_same(in_blocks(maze, start, (2, 8, 10), connectivity=connectivity), expected)


def test_a_path_passes_the_corner_between_blocks():
    line = np.zeros((6, 6, 6), bool)
    line[range(6), range(6), range(5, -1, -1)] = True
    assert in_blocks(line, "z-", (2, 2, 2))[line].tolist() == [k * 1774 / 1024 for k in range(6)]
    assert np.isinf(in_blocks(line, "z-", (2, 2, 2), connectivity=2)[1:]).all()


def test_a_long_maze_leaves_the_gpu_for_the_host(harness, monkeypatch):
    calls, real = [], buckets.spread
    monkeypatch.setattr(buckets, "spread", lambda *arguments: calls.append(1) or real(*arguments))
    monkeypatch.setattr("volmorph.kernels.geodesic.cuda.geodesic._LEAST_ROUNDS", 4)
    maze = winding((4, 16, 70))[0]
    start = np.arange(maze.size).reshape(maze.shape) == 0
    assert_same(geodesic_distance(maze, start), oracle.geodesic_distance(maze, start))
    assert calls == [1]


def test_costs_beyond_32_bits_are_exact(backend):
    """A step down weighs ten million, so 420 of them pass 2^32."""
    mask, sampling = np.ones((450, 2), bool), (10_000, 1)
    mask[::2, 0] = False
    expected = oracle.geodesic_distance(mask, "y-", sampling, connectivity=1)
    assert expected[-1, 0] == 449 * 10_000 + 1 > 2**32 / 1024
    assert_same(backend.call(geodesic_distance, mask, "y-", sampling, connectivity=1), expected)
    for chunks in ((150, 2), (450, 1), (90, 2)):
        assert_same(in_blocks(mask, "y-", chunks, sampling, connectivity=1), expected)


def test_a_line_of_five_million_voxels_is_exact():
    assert_same(geodesic_distance(np.ones(5_000_000, bool), "x-"), np.arange(5e6))


def test_the_queue_grows_if_voxels_wait_in_several_buckets(monkeypatch):
    outcomes, real = [], buckets._spread
    monkeypatch.setattr(buckets, "_spread", lambda *args: outcomes.append(real(*args)) or outcomes[-1])
    mask, sources = np.ones((48,) * 3, bool), np.random.default_rng(0).random((48,) * 3) < 0.2
    assert_same(
        geodesic_distance(mask, sources, (7, 3, 1)), oracle.geodesic_distance(mask, sources, (7, 3, 1))
    )
    assert len(outcomes) > 1


@pytest.mark.parametrize(("connectivity", "sampling"), [(3, (1, 1, 1)), (3, (2.5, 0.7, 1)), (1, (1, 2, 3))])
def test_it_agrees_with_scikit_image(connectivity, sampling):
    mask = porous((32,) * 3)
    solver = MCP_Geometric(np.where(mask, 1, np.inf), fully_connected=connectivity > 1, sampling=sampling)
    expected = solver.find_costs(np.argwhere(mask[:1]))[0]
    np.testing.assert_allclose(
        geodesic_distance(mask, "z-", sampling, connectivity=connectivity), expected, 5e-4
    )


@pytest.mark.parametrize(("ndim", "worst"), [(2, 1.082), (3, 1.128)])
def test_the_stated_bias_is_that_of_free_space(ndim, worst):
    corner = np.zeros((48,) * ndim, bool)
    corner[(0,) * ndim] = True
    ratios = geodesic_distance(np.ones_like(corner), corner)[~corner] / np.hypot.reduce(np.nonzero(~corner))
    assert (ratios.min(), ratios.max()) == pytest.approx((1, worst), abs=6e-4)


def test_a_volume_gives_its_spacing_its_names_and_its_batch(tmp_path):
    mask = np.random.default_rng(0).random((2, 6, 7, 8)) < 0.7
    volmorph.save(mask, tmp_path / "mask.zarr")
    volume = volmorph.open(tmp_path / "mask.zarr", axes="txyz", spacing=(1, 3, 0.5, 1), units="um")
    found = geodesic_distance(volume, ["x+", "z-"])
    assert (found.axes, found.spacing) == (volume.axes, volume.spacing)
    expected = [oracle.geodesic_distance(entry, ["0+", "2-"], (3, 0.5, 1)) for entry in mask]
    assert_same(np.asarray(found), np.stack(expected))
    with pytest.raises(ValueError, match="side of axis 0, which is a batch"):
        geodesic_distance(volume, "t-")


def test_dask_arrays_stay_lazy():
    mask = np.random.default_rng(0).random((12, 20)) < 0.7
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
        found = geodesic_distance(da.from_array(mask, 8), "-1+")
    assert found.chunks == ((8, 4), (8, 8, 4))
    assert_same(found.compute(), oracle.geodesic_distance(mask, "x+"))


@pytest.mark.parametrize("shape", [(0, 4), (1,), (1, 1, 1, 1, 1), (3, 1)])
def test_empty_and_single_axes(shape):
    mask = np.ones(shape, bool)
    expected = oracle.geodesic_distance(mask, mask)
    assert_same(geodesic_distance(mask, "x-"), expected)
    assert_same(in_blocks(mask, "x-", (1,) * len(shape)), expected)


def test_blocks_that_no_path_enters_are_not_solved():
    mask = np.ones((8, 64), bool)
    mask[:, 12] = False
    with counted() as counts:
        assert_same(in_blocks(mask, "x-", (8, 8)), oracle.geodesic_distance(mask, "x-"))
    assert counts == {"rounds": 2, "solves": 2, "finished": 2}
    assert np.isinf(in_blocks(mask, np.zeros_like(mask), (8, 8))).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"sources": "z"}, ValueError, "sources='z' has 'z', which is no side"),
        ({"sources": "w-"}, ValueError, "'w-' in sources names no axis of this volume, which has z, y, x"),
        ({"sources": ["z-", 1]}, ValueError, "has 1, which is no side"),
        ({"sources": "3+"}, ValueError, "out of range for an input with 3 axes"),
        ({"sources": None}, TypeError, "sources is None"),
        ({"sources": np.ones((2, 2))}, ValueError, "sources of shape .* does not broadcast"),
        ({"axes": (1, 2)}, ValueError, "axis 0, which is a batch"),
        ({"axes": ()}, ValueError, "no axis for a path"),
        ({"connectivity": 4}, ValueError, "connectivity=4 is more than the 3 axes"),
        ({"connectivity": 0}, ValueError, "connectivity must be at least 1"),
        ({"sampling": (1, 1, 0)}, ValueError, "must be positive"),
        ({"sampling": (1, 1, 1e5)}, ValueError, "over 10,000 times as coarse"),
        ({"dtype": "int32"}, ValueError, "float32 or float64"),
        ({"mask": np.ones((2, 2, 2, 2))}, ValueError, "up to 3 axes"),
        ({"mask": da.ones((10**4,) * 3, chunks=-1), "sampling": (1, 1, 1e4)}, ValueError, "too long"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        geodesic_distance(**{"mask": np.ones((3, 4, 5)), "sources": "z-"} | arguments)


MAZE, START = winding((4, 8, 16))[0], np.arange(8 * 16).reshape(8, 16) == 0


def walk(folder):
    found = geodesic_distance(volmorph.open(folder / "maze.zarr"), START)
    with volmorph.config.set(block_memory=2000):
        volmorph.save(found, folder / "out.zarr")


@pytest.mark.parametrize("records", ["kept", "lost"])
def test_a_run_that_is_stopped_in_any_round_resumes_to_the_same_voxels(blocks, tmp_path, records):
    """Without their records, earlier rounds are done again, and need the shells that they freed."""
    for folder in ("whole", "stopped"):
        volmorph.save(MAZE, tmp_path / folder / "maze.zarr", chunks=8)
    with counted() as counts:
        total = blocks.of(lambda: walk(tmp_path / "whole"))
    assert counts["rounds"] >= 5
    if records == "kept":
        for _ in range(total - 1):
            blocks.stop(lambda: walk(tmp_path / "stopped"), 1)
        assert blocks.of(lambda: walk(tmp_path / "stopped")) == 1
    else:
        blocks.stop(lambda: walk(tmp_path / "stopped"), total - 3)
        assert [record.unlink() for record in list(tmp_path.rglob("*.record"))]
        walk(tmp_path / "stopped")
    expected = oracle.geodesic_distance(MAZE, START)
    for folder in ("whole", "stopped"):
        assert_same(np.asarray(volmorph.open(tmp_path / folder / "out.zarr")), expected)


@pytest.mark.parametrize("damage", ["deleted", "overwritten"])
def test_damaged_shells_are_made_again(blocks, tmp_path, damage):
    volmorph.save(MAZE, tmp_path / "maze.zarr", chunks=8)
    blocks.stop(lambda: walk(tmp_path), 6)
    rows = [path for path in tmp_path.glob(".*/*scratch*/**/c/*/*/*") if path.is_file()]
    assert rows
    for path in rows:
        path.unlink() if damage == "deleted" else path.write_bytes(bytes(path.stat().st_size))
    walk(tmp_path)
    expected = oracle.geodesic_distance(MAZE, START)
    assert_same(np.asarray(volmorph.open(tmp_path / "out.zarr")), expected)


@pytest.mark.slow
def test_a_process_that_is_killed_resumes_to_the_same_voxels(tmp_path):
    """It ends without any cleaning up, in the middle of a round of several blocks."""
    mask = porous((48,) * 3)
    volmorph.save(mask, tmp_path / "mask.zarr", chunks=16)
    code = """if True:
        import itertools, os, volmorph
        from volmorph.ops.paths.geodesic import Paths
        real, count = Paths.costs, itertools.count()
        Paths.costs = lambda *args: os._exit(9) if next(count) == int(os.environ["SOLVES"]) else real(*args)
        with volmorph.config.set(block_memory=24 * 16**3):
            volmorph.save(volmorph.geodesic_distance(volmorph.open("mask.zarr"), "z-"), "out.zarr")
        print(next(count))
    """

    def run(solves):
        environment = os.environ | {"SOLVES": str(solves)}
        return subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True
        )

    assert [run(solves).returncode for solves in (4, 12, 20)] == [9, 9, 9]
    last = run(-1)
    assert_same(np.asarray(volmorph.open(tmp_path / "out.zarr")), geodesic_distance(mask, "z-"))
    shutil.rmtree(tmp_path / "out.zarr")
    assert int(last.stdout) < int(run(-1).stdout) - 12


@pytest.mark.slow
def test_rounds_run_on_a_cluster(tmp_path):
    mask = porous((32,) * 3)
    volmorph.save(mask, tmp_path / "mask.zarr", chunks=16)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster), volmorph.config.set(block_memory=24 * 16**3):
        volume = volmorph.open(tmp_path / "mask.zarr")
        volmorph.save(geodesic_distance(volume, "z-"), tmp_path / "out.zarr")
        table = volmorph.tortuosity(volume, "y")
    assert_same(np.asarray(volmorph.open(tmp_path / "out.zarr")), geodesic_distance(mask, "z-"))
    assert table.equals(volmorph.tortuosity(mask, "y"))
