"""Stitches through scratch, and over empty space. The results in memory are checked in tests/ops."""

import contextlib
import gc
import math
import pickle
from functools import partial
from unittest import mock

import dask
import fsspec
import numpy as np
import pytest
import zarr
from hypothesis import given
from scipy import ndimage

import volmorph
from tests import damage
from tests.cases import assert_same, choose, generators, stored, volume_of
from tests.ops import layouts
from volmorph.graph.passes.stitches import dissection, tree_stitch
from volmorph.graph.resume.parcels import DamagedParcel
from volmorph.ops.labels import select_by_id
from volmorph.ops.labels.numbering import Numbering
from volmorph.windows import tiles, whole

pytestmark = pytest.mark.wide

X = np.random.default_rng(0).random((12, 15, 16)) < 0.3
CHUNKS, (LABELS, COUNT) = (4, 5, 4), ndimage.label(X)

CONNECTED = {
    "label": lambda x, s: volmorph.lazy_label(x, s),
    "small objects": lambda x, s: volmorph.remove_small_objects(x, 1 + x.size // 20, structure=s),
    "small holes": lambda x, s: volmorph.remove_small_holes(x, 1 + x.size // 4, structure=s),
    "largest": lambda x, s: volmorph.keep_largest(x, 2, structure=s),
    "largest in each slice": lambda x, s: volmorph.keep_largest(x, 2, axes=(-1,)),
    "border": lambda x, s: volmorph.clear_border(x, structure=s),
    "border by id": lambda x, s: volmorph.clear_border(x, structure=s, labels=True),
    "size by id": lambda x, s: volmorph.remove_small_objects(x, 1 + x.size // 50, labels=True),
    "largest by id": lambda x, s: volmorph.keep_largest(x, 2, labels=True, axes=(-1,)),
    "holes": lambda x, s: volmorph.binary_fill_holes(x, s),
    "hysteresis": lambda x, s: volmorph.hysteresis_threshold(x, 0, 4, structure=s),
    "hysteresis of the background": lambda x, s: volmorph.hysteresis_threshold(x, -1, 4, structure=s),
    "propagation": lambda x, s: volmorph.binary_propagation(x == 5, s, x < 2),
    "maxima": lambda x, s: volmorph.h_maxima(x, 2, footprint=s),
    "reconstruction": lambda x, s: volmorph.reconstruction(x // 5 * 5, x, footprint=s),
    "grey holes": lambda x, s: volmorph.grey_fill_holes(x),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    with volmorph.config.set(scratch=tmp_path / "scratch", block_memory=8 * math.prod(CHUNKS)):
        yield tmp_path / "scratch"


@pytest.fixture
def spilling(monkeypatch):
    """Nothing is small, and a task merges few members."""
    monkeypatch.setattr(tree_stitch, "HELD", 0)
    monkeypatch.setattr(tree_stitch, "MERGED", 4000)


@pytest.fixture
def summarised(monkeypatch):
    """The windows of all blocks that are summarised."""
    windows, real = [], tree_stitch._Summarise.result

    def result(self, state, window):
        windows.append(window)
        return real(self, state, window)

    monkeypatch.setattr(tree_stitch._Summarise, "result", result)
    return windows


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def patchy(rng):
    """Each chunk is noise, or holds one value."""
    ndim = int(rng.integers(1, 4))
    chunks = tuple(rng.integers(1, 5, ndim).tolist())
    shape = tuple(int(rng.integers(1, n * (20, 8, 4)[ndim - 1] + 1)) for n in chunks)
    x = (rng.integers(1, 6, shape) * (rng.random(shape) < choose(rng, [0.2, 0.5, 0.9]))).astype("u1")
    fill, share = choose(rng, [0, 0, 0, 1, 5]), choose(rng, [0, 0.3, 0.6, 0.9])
    for window in tiles(shape, chunks):
        if rng.random() < share:
            x[window] = fill if rng.random() < 0.8 else choose(rng, [0, 1])
    return x, chunks, fill


@pytest.mark.parametrize(
    "name", [n if n in ("label", "holes") else pytest.param(n, marks=pytest.mark.slow) for n in CONNECTED]
)
@given(rng=generators)
def test_any_tree_over_any_empty_space_equals_the_whole(name, monkeypatch, tmp_path_factory, scratch, rng):
    (x, chunks, fill), function = patchy(rng), CONNECTED[name]
    structure = layouts.random_connectivity(rng, x.ndim)
    monkeypatch.setattr(tree_stitch, "HELD", choose(rng, [0, 0, 20_000, 2**24]))
    monkeypatch.setattr(tree_stitch, "MERGED", choose(rng, [0, 3000, 2**23]))
    zarr.create_array(path := tmp_path_factory.mktemp("x"), data=x, chunks=chunks, fill_value=fill)
    source = volmorph.open(path)
    with volmorph.config.set(block_memory=8 * math.prod(chunks)), dask.config.set(num_workers=1):
        assert_same(np.asarray(function(source, structure)), function(x, structure))
    assert files_in(scratch) == []


@pytest.mark.parametrize(
    "name", ["label", "small objects", "small holes", "largest", "size by id", "holes", "maxima"]
)
def test_empty_blocks_are_neither_summarised_nor_finished(name, tmp_path, summarised, monkeypatch):
    core, place = np.where(X, 5, 0).astype("u1")[:8, :10, :8], np.s_[40:48, 50:60, 40:48]
    source = zarr.create_array(tmp_path / "x", shape=(56, 70, 56), chunks=CHUNKS, dtype="u1")
    source[place] = core
    finished, real = [], tree_stitch.TreeFinished.finished
    monkeypatch.setattr(tree_stitch.TreeFinished, "finished", lambda *a: finished.append(a[1]) or real(*a))
    result = volmorph.save(CONNECTED[name](source, None), tmp_path / "out", chunks=CHUNKS)
    # Of 2,744 blocks, 8 hold anything, and a halo adds those before them.
    assert 8 <= len(summarised) <= 27
    assert 8 <= len(finished) <= 27
    assert_same(np.asarray(result), CONNECTED[name](source[...], None))


@pytest.mark.parametrize("dtype", ["i1", "u8"])
def test_no_task_holds_all_ids(spilling, monkeypatch, dtype):
    x, sums, real = (
        np.random.default_rng(0).integers(-100, 100, (40, 40)).astype(dtype),
        [],
        select_by_id.places_of,
    )

    def places_of(entries, ids):
        sums.append(len(np.unique(np.concatenate(ids))))
        return real(entries, ids)

    monkeypatch.setattr(select_by_id, "places_of", places_of)
    monkeypatch.setattr(tree_stitch, "MERGED", 1500)
    for function in (
        partial(volmorph.keep_largest, n=30),
        partial(volmorph.remove_small_objects, min_size=8),
    ):
        assert_same(layouts.in_blocks(function, x, (8, 8), labels=True), function(x, labels=True))
    assert max(sums) < len(np.unique(x)) * 0.6


def test_an_empty_block_inside_a_shell_is_a_hole(tmp_path, summarised):
    x = np.zeros((40, 40, 40), bool)
    x[4:36, 5:35, 4:36] = True
    x[5:35, 6:34, 5:35] = False
    for is_pierced in (False, True):
        x[4, 20, 20] = not is_pierced
        filled = volmorph.binary_fill_holes(stored(x, CHUNKS, tmp_path / f"{is_pierced}"))
        assert_same(np.asarray(filled), ndimage.binary_fill_holes(x))
    assert len(summarised) == 2 * sum(x[window].any() for window in tiles(x.shape, CHUNKS))


def test_only_what_was_found_blank_is_known_to_be_constant():
    x = X.copy()
    x[:8] = False
    node, zero = volmorph.label(volume_of(x, CHUNKS))[0]._node, [np.False_]
    assert node.constant(whole((8, 15, 16)), zero) == np.int32(0)
    assert node.constant(whole((9, 15, 16)), zero) is None
    assert node.constant(whole((8, 15, 16)), [np.True_]) is None


@pytest.mark.parametrize("function", [volmorph.lazy_label, volmorph.binary_fill_holes])
def test_an_empty_block_that_changes_between_the_passes_is_an_error(function, tmp_path, monkeypatch):
    x, nodes, real = X.copy(), [], tree_stitch.TreeFinished.of
    x[:4] = False
    monkeypatch.setattr(tree_stitch.TreeFinished, "of", lambda *a: nodes.append(real(*a)) or nodes[-1])
    np.asarray(function(stored(x, CHUNKS, tmp_path / "x")))
    node = nodes[-1]
    block = np.zeros(CHUNKS, bool)
    node.finished(whole(CHUNKS), node.answers[0], [block])
    block[1, 1, 1] = True
    with pytest.raises(RuntimeError, match="the input changed"):
        node.finished(whole(CHUNKS), node.answers[0], [block])


def test_what_is_small_takes_no_scratch_and_no_task(scratch, monkeypatch):
    monkeypatch.setattr(dissection, "in_waves", lambda _, jobs, *rest: [1 / 0 for _ in jobs])
    labels, count = volmorph.label(volume_of(X, CHUNKS))
    assert (count, scratch.exists()) == (COUNT, False)
    assert_same(np.asarray(labels), LABELS)


def test_labels_keep_their_answers_for_as_long_as_they_are_held(spilling, scratch):
    labels, count = volmorph.label(volume_of(X, CHUNKS))
    part = labels[3:]
    del labels
    gc.collect()
    assert count == COUNT
    assert_same(np.asarray(part), LABELS[3:])
    assert files_in(scratch)
    del part
    gc.collect()
    assert list(scratch.iterdir()) == []


def test_what_is_sent_to_workers_does_not_grow_with_the_objects(spilling, tmp_path):
    sizes = []
    for step in (16, 2):
        x = np.zeros((64, 64, 64), bool)
        x[::step, ::step, ::step] = True
        with volmorph.config.set(block_memory=8 * 32**3):
            labels, count = volmorph.label(stored(x, (32, 32, 32), tmp_path / f"{step:02}"))
        assert count == x.sum()
        sizes.append(len(sent := pickle.dumps(labels)))
        del labels
        assert_same(np.asarray(pickle.loads(sent)), ndimage.label(x)[0])
    assert sizes[1] < sizes[0] + 500


@pytest.mark.parametrize("harm", [damage.flip, damage.halve, damage.delete])
def test_damaged_answers_are_an_error(spilling, scratch, harm):
    labels, _ = volmorph.label(volume_of(X, CHUNKS))
    harm(files_in(scratch)[0])
    with pytest.raises(DamagedParcel, match="was deleted or damaged"):
        np.asarray(labels)


@pytest.mark.parametrize("harm", [None, damage.flip, damage.delete])
@pytest.mark.parametrize("stop_in", ["solve", "finish"])
def test_a_resumed_run_summarises_only_what_was_damaged(
    spilling, summarised, scratch, tmp_path, stop_in, harm
):
    x = X.copy()
    x[:4] = False
    source = volmorph.save(x, tmp_path / "x.zarr", chunks=CHUNKS)
    save = partial(volmorph.save, volmorph.lazy_label(source), tmp_path / "labels.zarr")
    with (
        mock.patch.object(Numbering, stop_in, side_effect=ZeroDivisionError),
        pytest.raises(ZeroDivisionError),
    ):
        save()
    summaries = [path for path in files_in(scratch) if path.parent.name == "summaries"]
    assert len(summaries) == len(summarised) == 24
    if harm:
        harm(summaries[5])
    assert_same(np.asarray(save()), ndimage.label(x)[0])
    assert len(summarised) == 24 + bool(harm)
    assert files_in(scratch) == []


@pytest.mark.parametrize("name", ["labels.zarr", "labels.tif"])
def test_labels_of_an_input_that_has_changed_do_not_resume_those_before(tmp_path, name):
    x = X.copy()
    source = stored(x, CHUNKS, tmp_path / "x")
    stale, _ = volmorph.label(source)
    source[4, -1] = x[4, -1] = np.arange(16) % 2
    with dask.config.set(num_workers=1), pytest.raises(RuntimeError, match="the input changed"):
        volmorph.save(stale, tmp_path / name)
    saved = volmorph.save(volmorph.label(source)[0], tmp_path / name)
    assert_same(np.asarray(saved), ndimage.label(x)[0])


def test_scratch_under_a_url(spilling, tmp_path):
    system, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    with volmorph.config.set(scratch=url):
        labels, _ = volmorph.label(volume_of(X, CHUNKS))
        assert system.find(url)
        assert_same(np.asarray(labels), LABELS)
    del labels
    gc.collect()
    assert system.find(url) == []


@pytest.mark.parametrize("is_shared", [True, False])
def test_on_a_cluster(client, spilling, tmp_path, scratch, monkeypatch, is_shared):
    if not is_shared:
        monkeypatch.setattr("volmorph.graph.passes.run.Run.shares_scratch", lambda run: False)
    monkeypatch.setattr(tree_stitch, "MERGED", 20_000)
    source = stored(X, CHUNKS, tmp_path / "x")
    with (
        pytest.warns(UserWarning, match="do not reach the scratch")
        if not is_shared
        else contextlib.nullcontext()
    ):
        labels, count = volmorph.label(source)
    assert (count, bool(files_in(scratch))) == (COUNT, is_shared)
    assert_same(np.asarray(labels), LABELS)
