"""`axes=` against a loop over the entries."""

import functools
import math

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same, choose, generators, volume_of
from tests.ops.layouts import assert_whole_and_in_blocks, in_blocks, random_connectivity
from volmorph.ops.labels.label import lazy_label

few = settings(max_examples=max(settings.default.max_examples // 8, 1))


def random_batch(rng):
    """A shape, axes in any order and position, and chunks."""
    ndim = int(rng.integers(2, 5))
    shape = tuple(int(n) for n in rng.integers(1 if rng.random() < 0.3 else 3, 30 // ndim, ndim))
    return shape, rng.permutation(ndim)[: rng.integers(1, ndim)].tolist(), cases.random_chunks(rng, shape, 8)


def entries(shape, axes):
    for index in np.ndindex(*(1 if axis in axes else n for axis, n in enumerate(shape))):
        yield tuple(slice(None) if axis in axes else i for axis, i in enumerate(index))


def looped(function, axes, *inputs):
    with volmorph.config.set(device="cpu"):
        parts = [(at, function(*(x[at] for x in inputs))) for at in entries(inputs[0].shape, axes)]
    out = np.empty(inputs[0].shape, parts[0][1].dtype)
    for at, part in parts:
        out[at] = part
    return out


def by_entry(rng, shape, axes, options):
    return rng.choice(options, [1 if axis in axes else n for axis, n in enumerate(shape)])


def random_ids(rng, shape, axes):
    """Some entries are empty, and some full."""
    return rng.choice([-5, 1, 2, 2**40], shape) * (
        rng.random(shape) < by_entry(rng, shape, axes, [0, 0.4, 0.7, 1])
    )


def assert_as_looped(backend, function, x, axes, chunks):
    assert_whole_and_in_blocks(backend, function, x, chunks, looped(function, axes, x), axes=axes)


@few
@given(rng=generators)
def test_labels_go_on_through_the_whole_array(backend, rng):
    shape, axes, chunks = random_batch(rng)
    x, structure = random_ids(rng, shape, axes) != 0, random_connectivity(rng, len(axes))
    cells = np.zeros((3,) * x.ndim, bool)
    cells[tuple(slice(None) if axis in axes else 1 for axis in range(x.ndim))] = structure
    expected, count = ndimage.label(x, cells)
    assert_whole_and_in_blocks(backend, lazy_label, x, chunks, expected, structure, axes=axes)
    labels, found = volmorph.label(da.from_array(x, chunks), structure, axes=axes)
    assert found == count
    assert_same(labels.compute(), expected)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("remove_small_objects", {"min_size": 3}),
        ("remove_small_objects", {"min_size": 3, "labels": True}),
        ("remove_small_holes", {"min_size": 3, "structure": "box:3"}),
        ("keep_largest", {}),
        ("keep_largest", {"n": 2}),
        ("keep_largest", {"n": 2, "labels": True}),
        ("clear_border", {}),
        ("clear_border", {"labels": True}),
        ("hysteresis_threshold", {"low": 0, "high": 2}),
    ],
)
@few
@given(rng=generators)
def test_selections(backend, name, keywords, rng):
    shape, axes, chunks = random_batch(rng)
    function = functools.partial(getattr(volmorph, name), **keywords)
    assert_as_looped(backend, function, random_ids(rng, shape, axes), axes, chunks)


def test_the_largest_of_many_entries_outlast_the_solvers_pruning():
    x = np.random.default_rng(0).random((60, 90)) < 0.6
    function = functools.partial(volmorph.keep_largest, n=2)
    assert_same(in_blocks(function, x, (20, 15), axes=1), looped(function, [1], x))


@pytest.mark.parametrize("name", ["h_maxima", "h_minima", "grey_fill_holes", "reconstruction"])
@few
@given(rng=generators)
def test_reconstructions(backend, name, rng):
    shape, axes, chunks = random_batch(rng)
    # The range of some entries is below h.
    x = rng.integers(0, by_entry(rng, shape, axes, [1, 3, 4, 9]), shape) + by_entry(
        rng, shape, axes, [-9, 20]
    )
    x, footprint = x.astype(choose(rng, ["i4", "f4"])), choose(rng, [None, "ball:1"])
    function = functools.partial(getattr(volmorph, name), footprint=footprint)
    if name == "reconstruction":
        seed = x - rng.integers(0, 6, shape).astype(x.dtype)
        assert_whole_and_in_blocks(
            backend, function, seed, chunks, looped(function, axes, seed, x), x, axes=axes
        )
    else:
        assert_as_looped(
            backend, functools.partial(function, h=3) if name[0] == "h" else function, x, axes, chunks
        )


@few
@given(rng=generators)
def test_thickness(backend, rng):
    shape, axes, chunks = random_batch(rng)
    x = rng.random(shape) < by_entry(rng, shape, axes, [0, 0.5, 0.95, 1])
    steps = {axis: choose(rng, [1, 1, 2, math.pi]) for axis in axes}
    alone = functools.partial(volmorph.local_thickness, sampling=[steps[axis] for axis in sorted(axes)])
    expected, sampling = looped(alone, axes, x), list(steps.values())
    assert_whole_and_in_blocks(backend, volmorph.local_thickness, x, chunks, expected, sampling, axes=axes)


def test_sweeps_take_a_few_entries_at_a_time(monkeypatch):
    monkeypatch.setattr("volmorph.ops.distance.passes._FEW_VOXELS", 3 * 40 * 30)
    x = np.ones((40, 7, 30), bool)
    x[range(6), range(6), 0] = False
    for function in (
        volmorph.distance_transform_edt,
        lambda x, **axes: volmorph.expand_labels(~x, 99, **axes),
    ):
        with volmorph.config.set(block_memory=2**15):
            found = np.asarray(function(volume_of(x, (8, 1, 8)), axes=(0, 2)))
        assert_same(found, looped(function, (0, 2), x))


def test_balls_beyond_the_halo_stay_in_their_entry():
    x = np.ones((3, 200), bool)
    x[0, 0] = x[1, ::7] = False
    expected = looped(volmorph.local_thickness, [1], x)
    assert_same(in_blocks(volmorph.local_thickness, x, (2, 40), axes=1), expected)


@settings(max_examples=2 * few.max_examples)
@given(rng=generators)
def test_measure(backend, rng):
    shape, axes, chunks = random_batch(rng)
    labels = random_ids(rng, shape, axes).astype(choose(rng, ["i8", ">i8", "i1", "?"]))
    values, steps = rng.integers(0, 99, shape), {axis: axis + 0.5 for axis in axes}
    names = {
        f"{column}_{k}": f"{column}_{axis}"
        for k, axis in enumerate(sorted(axes))
        for column in ("bbox_start", "bbox_stop", "centroid")
    }
    tables = []
    for at in entries(shape, axes):
        with volmorph.config.set(device="cpu"):
            table = volmorph.measure(labels[at], values[at], spacing=sorted(steps.values()))
        place = {f"index_{k}": np.full(len(table), i) for k, i in enumerate(at) if k not in axes}
        tables.append(pd.DataFrame(place | dict(table.rename(columns=names))))
    expected = pd.concat(tables, ignore_index=True)
    for x in (backend.put(labels), da.from_array(labels, chunks), volume_of(labels, chunks)):
        with volmorph.config.set(block_memory=64 * math.prod(chunks)):
            found = volmorph.measure(x, values, spacing=list(steps.values()), axes=axes)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-12)


BATCHED = {
    "label": {},
    "remove_small_objects": {"min_size": 3, "labels": True},
    "remove_small_holes": {"min_size": 3},
    "keep_largest": {},
    "clear_border": {},
    "hysteresis_threshold": {"low": 1, "high": 2},
    "h_maxima": {"h": 2},
    "grey_fill_holes": {},
    "local_thickness": {},
    "measure": {},
}


@pytest.mark.parametrize("name", BATCHED)
def test_empty_batches_and_wrong_axes(name):
    function = functools.partial(lazy_label if name == "label" else getattr(volmorph, name), **BATCHED[name])
    assert len(function(np.ones((0, 4), int), axes=1)) == 0
    for axes, message in ((2, "out of range"), ((1, -1), "names an axis twice")):
        with pytest.raises(ValueError, match=message):
            function(np.ones((3, 4), int), axes=axes)


def test_ranks_are_those_of_the_axes():
    x = np.ones((2, 3, 4), int)
    with pytest.raises(ValueError, match="rank 3, but is applied along 2 axes"):
        volmorph.label(x, np.ones((3, 3, 3)), axes=(1, 2))
    with pytest.raises(ValueError, match="3 values for 2 axes"):
        volmorph.measure(x, spacing=(1, 1, 1), axes=(1, 2))
    with pytest.raises(ValueError, match="at least one axis"):
        volmorph.measure(x, axes=())


def planned(folder, shape, chunks, name, **arguments):
    zarr.create_array(folder / "x.zarr", shape=shape, dtype="u2", chunks=chunks, overwrite=True)
    out = "out.csv" if name == "measure" else "out.zarr"
    step = {"op": name, **BATCHED[name], **arguments}
    (folder / "job.yaml").write_text(f"inputs: {{x: x.zarr}}\nsteps: {{y: {step}}}\noutputs: {{y: {out}}}")
    return volmorph.plan(folder / "job.yaml")["passes"]


@pytest.mark.parametrize("name", BATCHED)
def test_a_thousand_time_points_take_no_more_passes_than_one(tmp_path, no_compute, name):
    with no_compute():
        one = planned(tmp_path, (512,) * 3, (64,) * 3, name)
        many = planned(tmp_path, (1000, 512, 512, 512), (1, 64, 64, 64), name, axes=[1, 2, 3])
    assert 0 < len(many) <= len(one)
    assert not any(entry["halo"][0] for entry in many)


def test_slices_that_are_a_batch_are_not_thickened(tmp_path):
    first, _ = planned(tmp_path, (1000, 4096, 4096), (1, 4096, 4096), "label", axes=[1, 2])
    assert first["block"][1:] == [4096, 4096]


@pytest.mark.parametrize("axes", [(2, 3, 4), (0, 1, 2), (0, 2, 4), (1, 3)])
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("grey_erosion", {"size": 3}),
        ("grey_opening", {"footprint": "ball:1"}),
        ("binary_dilation", {"structure": "box:3"}),
        ("binary_closing", {"iterations": 2}),
        ("distance_transform_edt", {}),
        ("distance_transform_cdt", {}),
    ],
)
def test_launches_do_not_follow_the_entries(harness, name, keywords, axes):
    function, launches = functools.partial(getattr(volmorph, name), **keywords), []
    for batch in (2, 3):
        shape = [(20 if axis == axes[-1] else 4) if axis in axes else batch for axis in range(5)]
        x = (np.random.default_rng(0).random(shape) < 0.7).astype("u1")
        harness.launched.clear()
        found = function(harness.upload(x), axes=axes).get()
        launches.append(len(harness.launched))
        assert_same(found, looped(function, axes, x))
    assert 0 < launches[0] == launches[1]
