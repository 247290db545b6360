import functools
import gc
import os
import pickle
import subprocess
import sys
import zlib
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage
from skimage import measure

import volmorph
from tests import cases
from tests.cases import assert_same, volume_of
from tests.ops.segmentation.segment_blocks_oracles import by_definition, in_order
from volmorph import segment_blocks
from volmorph.calibration import Calibration
from volmorph.graph.passes.stitches import tree_stitch
from volmorph.ops.segmentation import segmenting
from volmorph.volume import calibration_of, node_of

pytestmark = pytest.mark.wide


def voronoi(shape, count, seed=0):
    seeds = np.zeros(shape, np.uint32)
    seeds.flat[np.random.default_rng(seed).choice(seeds.size, count, replace=False)] = 1 + np.arange(count)
    return seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1])]


CELLS = voronoi((24, 36, 40), 60)
TRUTH = in_order(CELLS)
BLOCKS = 2 * 3 * 3
"""Of 16 voxels a side."""


def ideal(window):
    """The truth, with other sparse ids of 64 bits in each call."""
    ids = np.random.default_rng().integers(1, 2**64, int(window.max()) + 1, np.uint64)
    return ids[window] * (window > 0)


def jittered(window):
    """The truth with its borders moved by about a voxel, in a way that differs between windows."""
    rng = np.random.default_rng(zlib.crc32(window))
    moves = rng.integers(-1, 2, (window.ndim, *window.shape)) * (rng.random(window.shape) < 0.3)
    return ndimage.map_coordinates(window, np.indices(window.shape) + moves, order=0, mode="nearest")


class Counted:
    """An ideal segmenter that counts its calls, and fails after so many."""

    def __init__(self, most=None):
        self.calls, self.most = [], most

    def __call__(self, window):
        if self.most is not None and len(self.calls) >= self.most:
            raise ZeroDivisionError("no more")
        self.calls.append(window.shape)
        return ideal(window)


@pytest.fixture
def cells(tmp_path):
    return volmorph.save(CELLS, tmp_path / "cells.zarr", chunks=(8, 20, 20))


@pytest.fixture
def scratch(tmp_path):
    with volmorph.config.set(scratch=tmp_path / "scratch"), dask.config.set(num_workers=1):
        yield tmp_path / "scratch"


def random_grid(rng, shape):
    return cases.random_chunks(rng, shape, 18), [int(n) for n in rng.integers(1, 5, len(shape))]


@settings(max_examples=25)
@given(cases.generators)
def test_an_erratic_segmenter_is_joined_as_defined(rng):
    shape = cases.random_shape(rng, int(rng.integers(1, 4)), 3)[-3:]
    x = voronoi(shape, int(rng.integers(2, 4 + np.prod(shape) // 60)), rng.integers(99))
    x %= cases.choose(rng, [3, 7, 1000])
    (block, halo), least = random_grid(rng, shape), cases.choose(rng, [0.05, 0.3, 0.5, 0.8, 1])
    expected = by_definition(jittered, x, block, halo, least)
    kind = cases.choose(rng, [np.array, lambda x: volume_of(x, cases.random_chunks(rng, shape))])
    assert_same(np.asarray(segment_blocks(jittered, kind(x), block, halo, min_overlap=least)), expected)


@settings(max_examples=30)
@given(cases.generators)
def test_labelling_by_blocks_is_labelling_however_windows_cut_objects(rng):
    shape = cases.random_shape(rng, ndim := int(rng.integers(1, 5)))
    mask = rng.random(shape) < cases.choose(rng, [0.05, 0.3, 0.6])
    structure = ndimage.generate_binary_structure(ndim, rng.integers(1, ndim + 1))
    found = segment_blocks(lambda w: ndimage.label(w, structure)[0], mask, *random_grid(rng, shape))
    assert_same(found, ndimage.label(mask, structure)[0])


@pytest.mark.parametrize(("block", "halo"), [(16, 2), ((7, 36, 11), 3), (12, 20), (99, 0)])
@pytest.mark.parametrize("threads", [1, 3])
def test_an_ideal_segmenter_recovers_cells_that_fill_the_volume(block, halo, threads, cells):
    with dask.config.set(num_workers=threads):
        assert_same(np.asarray(segment_blocks(ideal, cells, block, halo)), TRUTH)


def test_real_nuclei_with_lengths_in_units(real_scans):
    scan = volmorph.open(real_scans / "nuclei_fluor.tif")
    smooth = volmorph.gaussian_filter(scan, "1um")
    bright = smooth > volmorph.threshold_otsu(smooth)
    truth, shapes = measure.label(np.asarray(bright)), []

    def nuclei(window):
        shapes.append(window.shape)
        return measure.label(window)

    labels = segment_blocks(nuclei, bright, "40um", "5um")
    assert truth.max() > 10
    assert_same(np.asarray(labels), in_order(truth))
    assert max(shapes) == (10 + 2 * 2, 49 + 2 * 7, 49 + 2 * 7)
    assert (labels.spacing, calibration_of(labels).is_labels) == (scan.spacing, True)


@pytest.mark.parametrize(("block", "halo"), [(10, 4), (12, 2), (12, 6)])
def test_ragged_borders_chain_no_cells_together(block, halo):
    found = segment_blocks(jittered, CELLS, block, halo)
    pairs = Counter(zip(found.ravel().tolist(), CELLS.ravel().tolist(), strict=True))
    sizes, owners = (
        np.bincount(CELLS.ravel()),
        [pair for pair, n in pairs.items() if 2 * n > np.sum(pair[1] == CELLS)],
    )
    assert len({label for label, _ in owners}) == len(owners) == np.count_nonzero(sizes)


def by_window(views, shape, block, halo, **options):
    """Each window sees its part of its own picture of the volume."""
    waiting = iter(views)
    with dask.config.set(num_workers=1):
        return segment_blocks(
            lambda _, position: np.array(next(waiting))[position],
            np.zeros(shape),
            block,
            halo,
            position=True,
            **options,
        ).tolist()


@pytest.mark.parametrize("least", [0.5, 0.01])
def test_an_instance_that_covers_two_joins_only_one(least):
    two, one = [[1] * 4] * 2 + [[2] * 4] * 2, [[5] * 4] * 4
    assert by_window([two, one], (4, 4), (4, 2), 1, min_overlap=least) == [[1] * 4] * 2 + [[2, 2, 1, 1]] * 2


@pytest.mark.parametrize(("least", "second"), [(0.5, 2), (0.41, 2), (0.4, 1)])
def test_min_overlap_is_the_intersection_over_union(least, second):
    views = [0, 1, 1, 1, 1, 0, 0, 0], [0, 0, 0, 9, 9, 9, 0, 0]
    assert by_window(views, 8, 4, 3, min_overlap=least) == [0, 1, 1, 1, second, second, 0, 0]


def test_slivers_that_coincide_at_the_corner_of_a_seam_join_nothing():
    first, last, empty = np.zeros((3, 8, 8), int)
    first[1, :6] = first[2, 5] = 1
    last[2:, 6] = last[2, 5] = 1
    found = np.array(by_window([first, empty, empty, last], (8, 8), 4, 2))
    assert (found[1, 0], found[7, 6]) == (1, 2)


def test_arms_that_one_window_sees_apart_join_the_object_that_the_other_sees_whole():
    arms, bent = np.zeros((2, 7, 8), int)
    arms[:2], arms[5:] = 1, 2
    bent[:2] = bent[5:] = bent[:, 7] = bent[2, 2] = bent[4, 5] = 3
    assert np.max(by_window([arms, bent], (7, 8), (7, 4), 2, min_overlap=0.8)) == 1


def test_a_thin_cap_that_only_one_window_sees_joins_its_object():
    assert by_window([[1, 1, 1, 0, 0, 0], [4, 4, 4, 4, 0, 0]], 6, 3, 3) == [1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("dtype", ["i1", ">u2", "i8", "u8"])
def test_ids_may_be_any_integers(dtype):
    info = np.iinfo(dtype)
    ids = np.array([info.max, info.max, info.max - 1, 0, info.min or 1, info.min or 1], dtype)
    found = segment_blocks(lambda w: ids[w], np.arange(6), 1, 1, dtype="u1")
    assert_same(found, np.array([1, 1, 2, 0, 3, 3], "u1"))


def test_summaries_in_scratch_give_the_same(cells, monkeypatch):
    monkeypatch.setattr(tree_stitch, "HELD", 64)
    monkeypatch.setattr(tree_stitch, "MERGED", 4000)
    assert_same(np.asarray(segment_blocks(ideal, cells, 8, 2)), TRUTH)


def test_func_runs_once_a_window_whatever_is_done_with_the_result(cells, scratch, tmp_path):
    labels = segment_blocks(func := Counted(), cells, 16, 2)
    assert not func.calls
    assert_same(np.asarray(volmorph.save(labels, tmp_path / "out.zarr", chunks=7)), TRUTH)
    assert volmorph.measure(labels).voxels.tolist() == np.bincount(TRUTH.ravel())[1:].tolist()
    with volmorph.config.set(block_memory=2**12):
        assert_same(np.asarray(volmorph.grey_erosion(labels[3:20], 3)), ndimage.grey_erosion(TRUTH[3:20], 3))
    assert_same(labels.data.compute(), TRUTH)
    assert len(func.calls) == BLOCKS
    assert list(scratch.iterdir())
    del labels
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_changed_input_is_segmented_again_where_it_changed(scratch):
    x = CELLS.copy()
    labels = segment_blocks(func := Counted(), volume_of(x, (8, 8, 8)), 16, 2)
    np.asarray(labels)
    x[:2, :2, :2] = 999
    assert_same(np.asarray(labels), in_order(x))
    assert len(func.calls) == BLOCKS + 1


def test_dask_arrays_and_tensors_keep_their_kind():
    lazy = segment_blocks(func := Counted(), da.from_array(CELLS, 13), 16, 2)
    assert (lazy.chunksize, func.calls) == ((13, 13, 13), [])
    assert_same(lazy.compute(), TRUTH)
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(CELLS.astype("i4"))
    found = segment_blocks(lambda a, b: torch.from_numpy(a + b), (x, x), 16, 2, dtype=torch.int64)
    assert torch.equal(found, torch.from_numpy(TRUTH).long())


def test_func_gets_numpy_between_steps_on_the_gpu(harness):
    def on_host(window):
        assert type(window) is np.ndarray
        return window

    x = volmorph.grey_erosion(volume_of(CELLS.astype("u2"), (12, 36, 20)), 1)
    chain = volmorph.grey_erosion(segment_blocks(on_host, x, 16, 2, dtype="u2"), 3)
    assert_same(np.asarray(chain), ndimage.grey_erosion(TRUTH.astype("u2"), 3))
    assert harness.launched


def test_channels_time_and_a_second_input(tmp_path):
    frames = np.stack([CELLS[:6], CELLS[:6]])
    volmorph.save(np.stack([frames // 8, frames % 8], 1), tmp_path / "x.zarr", chunks=(1, 2, 4, 20, 20))
    x = volmorph.open(tmp_path / "x.zarr", axes="tczyx", spacing=(2, 1, 1), units="um")
    mask = frames % 5 > 0

    def func(colours, inside, position):
        assert_same(8 * colours[0] + colours[1], frames[position])
        return ideal(frames[position] * inside)

    labels = segment_blocks(func, (x, mask), (4, 16, 16), "3um", channel_axis="c", position=True)
    assert (labels.axes, labels.spacing[1:]) == (tuple("tzyx"), (2, 1, 1))
    assert_same(np.asarray(labels), in_order(np.stack([frames[0], frames[1] + 99]) * mask))


def test_slices_as_a_batch_with_channels_last():
    x = np.stack([CELLS[:3], 0 * CELLS[:3]], -1)
    found = segment_blocks(lambda w: w[:, :, 0] + w[:, :, 1], x, (20, 9), 3, axes=(2, 1), channel_axis=-1)
    assert_same(found, in_order(CELLS[:3] + 99 * np.arange(3)[:, None, None]))


def test_time_is_a_batch_unless_block_has_a_value_for_it():
    x = volmorph.Volume(node_of(np.ones((2, 4, 4), int)), Calibration.stated("tyx"))
    assert np.asarray(segment_blocks(np.copy, x, 2, 1)).max() == 2
    assert np.asarray(segment_blocks(np.copy, x, (1, 2, 2), 1)).max() == 1


def test_nothing_to_find():
    assert_same(segment_blocks(np.copy, np.zeros((5, 5), int), 2, 1), np.zeros((5, 5), "i4"))
    assert_same(segment_blocks(Counted(0), np.zeros((0, 5)), 2, 1), np.zeros((0, 5), "i4"))


def logged(folder, name, value):
    with (folder / name).open("a") as file:
        print(value, file=file)
    return os.getpid()


def with_model(folder, model, window, position):
    assert model == logged(folder, "calls", position)
    return ideal(window)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_setup_runs_once_in_each_process_and_func_once_a_window(on_cluster, cells, tmp_path, request):
    if on_cluster:
        request.getfixturevalue("client")
    func, folder = functools.partial(with_model, tmp_path), tmp_path
    with dask.config.set(num_workers=3):
        labels = segment_blocks(
            func, cells, 16, 2, setup=lambda: logged(folder, "models", os.getpid()), position=True, key="a"
        )
        assert_same(np.asarray(volmorph.save(labels, tmp_path / "out.zarr")), TRUTH)
        assert_same(np.asarray(labels), TRUTH)
    calls, models = ((tmp_path / name).read_text().splitlines() for name in ("calls", "models"))
    assert len(calls) == len(set(calls)) == BLOCKS
    assert len(models) == len(set(models))
    assert (str(os.getpid()) in models) != on_cluster


def test_a_dask_array_and_an_error_on_a_cluster(client, cells):
    assert_same(segment_blocks(ideal, cells.data, 16, 2).compute(), TRUTH)
    with pytest.raises(RuntimeError, match=r"func failed on the block \[.*no more"):
        np.asarray(segment_blocks(Counted(0), cells, 16, 2))


def saved(func, cells, target, **options):
    smooth = volmorph.grey_erosion(cells, 1)
    return np.asarray(volmorph.save(segment_blocks(func, smooth, 16, 2, **options), target, overwrite=True))


@pytest.mark.parametrize(
    ("first", "second", "left", "memory"),
    [("a", "a", 11, "256MiB"), ("a", "a", 11, 2**17), ("a", "b", 18, "256MiB"), (None, None, 18, "256MiB")],
)
def test_only_the_same_key_resumes_under_any_memory(first, second, left, memory, cells, scratch, tmp_path):
    with pytest.raises(RuntimeError, match="no more"):
        saved(Counted(7), cells, tmp_path / "out.zarr", key=first)
    with volmorph.config.set(block_memory=memory):
        assert_same(saved(func := Counted(), cells, tmp_path / "out.zarr", key=second), TRUTH)
    assert len(func.calls) == left
    assert_same(saved(func := Counted(), cells, tmp_path / "out.zarr", key=second), TRUTH)
    assert len(func.calls) == (0 if second else BLOCKS)
    del func
    gc.collect()
    assert not [file for file in scratch.rglob("*") if file.is_file()]


@pytest.mark.parametrize(
    "change", [{"min_overlap": 0.6}, {"halo": 3}, {"block": 17}, {"dtype": "i8"}, {"axes": (1, 2)}]
)
def test_every_argument_is_in_the_key(change, cells, tmp_path):
    options = {"block": 16, "halo": 2, "key": "a"}
    volmorph.save(segment_blocks(ideal, cells, **options), tmp_path / "out.zarr")
    with pytest.raises(FileExistsError):
        volmorph.save(segment_blocks(ideal, cells, **options | change), tmp_path / "out.zarr")


def test_two_functions_with_one_key_share_nothing(cells, tmp_path):
    a, b = (segment_blocks(func, cells, 16, 2, key="v1") for func in (ideal, np.ones_like))
    assert_same(np.asarray(volmorph.save(a - b, tmp_path / "out.zarr")), TRUTH - 1)


_KILLED = """
import os, signal, sys, dask, volmorph
calls = []
def func(window):
    calls.append(1)
    return os.kill(os.getpid(), signal.SIGKILL) if len(calls) > 7 else window
dask.config.set(num_workers=1)
volmorph.config.set(device="cpu", scratch=sys.argv[3])
volmorph.save(volmorph.segment_blocks(func, volmorph.open(sys.argv[1]), 16, 2, key="a"), sys.argv[2])
"""


def test_after_a_kill_only_missing_and_damaged_windows_are_segmented(cells, scratch, tmp_path):
    paths = tmp_path / "cells.zarr", tmp_path / "out.zarr", scratch
    assert subprocess.run([sys.executable, "-c", _KILLED, *paths]).returncode == -9
    for file in scratch.rglob("3-*"):
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    labels = segment_blocks(func := Counted(), cells, 16, 2, key="a")
    assert_same(np.asarray(volmorph.save(labels, paths[1])), TRUTH)
    assert_same(np.asarray(labels), TRUTH)
    assert len(func.calls) == BLOCKS - 7 + 1


def test_written_blocks_are_not_resumed_if_func_ran_again_and_found_something_else(cells, scratch, tmp_path):
    def run(func, most):
        calls = []

        def copy(block):
            calls.append(1 / (most - len(calls)))
            return block

        labels = volmorph.map_windows(
            copy, segment_blocks(func, cells, 16, 2, key="a"), 0, dtype="i4", key="b"
        )
        with volmorph.config.set(block_memory=2**14):
            return np.asarray(volmorph.save(labels, tmp_path / "out.zarr", chunks=16))

    with pytest.raises(ZeroDivisionError):
        run(ideal, 12)
    for file in list(scratch.rglob("0-*")):
        file.unlink()
    expected = CELLS.copy()
    expected[:16, :16, :16] = 0
    found = run(np.zeros_like, 999)
    assert not found[:16, :16, :16].any()
    assert_same(found, in_order(found))
    assert len(set(zip(found.flat, expected.flat, strict=True))) == found.max() + 1


def test_a_result_that_changes_with_a_second_run_of_func_warns(cells, tmp_path, monkeypatch):
    monkeypatch.setattr(segmenting, "_MOST_KEPT", 0)
    funcs = [ideal]
    labels = segment_blocks(lambda window: funcs[-1](window), cells, 16, 2)
    volmorph.save(labels, tmp_path / "out.zarr")
    funcs.append(jittered)
    with pytest.warns(UserWarning, match="labels have changed"):
        np.asarray(labels)


def test_a_pickled_result_is_computed_anew(cells):
    labels = segment_blocks(np.copy, cells, 16, 2)
    np.asarray(labels)
    copy = pickle.loads(pickle.dumps(labels))
    del labels
    gc.collect()
    assert_same(np.asarray(copy), TRUTH)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (
            lambda w: 1 // 0,
            RuntimeError,
            r"func failed on the block \[1, 4:6\].*\[1, 3:6\]: ZeroDivisionError",
        ),
        (lambda w: w[1:], ValueError, r"shape \(2,\) for the block \[1, 4:6\].*must return shape \(3,\)"),
        (lambda w: w / 2, TypeError, r"float64 for the block \[1, 4:6\]"),
        (lambda w: w > 2, TypeError, r"bool for the block \[1, 4:6\]"),
        (ndimage.label, TypeError, r"a tuple for the block \[1, 4:6\]"),
    ],
)
def test_a_fault_of_func_names_the_block(wrong, error, message):
    with pytest.raises(error, match=message):
        segment_blocks(lambda w: wrong(w) if 11 in w else w, np.arange(12).reshape(2, 6), 2, 1, axes=1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"func": CELLS}, TypeError, "the order is"),
        ({"block": 0}, ValueError, "block must be at least 1"),
        ({"block": (4, 4)}, ValueError, "2 values for 3 axes"),
        ({"block": "large"}, TypeError, "block must be a whole number, or a length"),
        ({"halo": -1}, ValueError, "halo must be at least 0"),
        ({"halo": "2um"}, ValueError, "size of a voxel along z is not known"),
        ({"min_overlap": 0}, ValueError, "above 0"),
        ({"min_overlap": np.nan}, ValueError, "above 0"),
        ({"dtype": "whole"}, TypeError, "dtype='whole' holds no labels"),
        ({"key": 3}, TypeError, "key must be text"),
        ({"key": ""}, ValueError, "key is empty"),
        ({"setup": "model"}, TypeError, "setup must be a function"),
        ({"setup": lambda: 1 // 0}, RuntimeError, "setup failed: ZeroDivisionError"),
        ({"dtype": float}, TypeError, "holds no labels"),
        ({"dtype": "i1", "axes": (1, 2)}, ValueError, "up to 127.*use dtype=int32"),
        ({"channel_axis": "c"}, ValueError, "no axis of x"),
        ({"channel_axis": 0, "axes": (0, 1)}, ValueError, "includes channel_axis"),
        ({"x": (CELLS, CELLS[1:])}, ValueError, r"x\[1\] has shape"),
        ({"x": np.int8(1)}, ValueError, "no axis to segment"),
        ({"x": np.broadcast_to(0, (2000,) * 3), "block": 2000}, ValueError, "smaller block"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        segment_blocks(**{"func": ideal, "x": CELLS, "block": 16, "halo": 2} | arguments)


def test_without_a_halo_objects_stay_cut_and_ids_do_not_collide():
    with pytest.warns(UserWarning, match="stay cut"):
        assert segment_blocks(np.copy, [7] * 6, 2, 0).tolist() == [1, 1, 2, 2, 3, 3]
