"""Filling holes, propagation, and `iterations < 1`."""

import inspect

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same, choose, generators, stored, volume_of
from tests.distances import passes_of
from tests.ops import layouts
from tests.ops.layouts import assert_whole_and_in_blocks, in_blocks
from volmorph.graph.reporting.progress import observed_by
from volmorph.ops.morphology import until_stable
from volmorph.ops.morphology.binary import binary_fill_holes, binary_propagation

fewer = settings(max_examples=settings().max_examples // 4)

STAGES = {
    "binary_erosion": ["erosion"],
    "binary_dilation": ["dilation"],
    "binary_opening": ["erosion", "dilation"],
    "binary_closing": ["dilation", "erosion"],
}


def settled(name, x, border_value, **arguments):
    """By single steps, because SciPy never returns from an oscillation. None if there is one."""
    for stage in STAGES[name]:
        outside, seen = stage == "erosion" if border_value == "ignore" else border_value, set()
        while x.tobytes() not in seen:
            seen.add(x.tobytes())
            previous, x = x, getattr(ndimage, f"binary_{stage}")(x, border_value=outside, **arguments)
        if not np.array_equal(previous, x):
            return None
    return x


def check(backend, rng, x, **arguments):
    chunks, name = cases.random_chunks(rng, x.shape, 6), choose(rng, list(STAGES))
    filled = ~ndimage.binary_dilation(
        x & False, iterations=0, mask=~x, border_value=1, brute_force=True, **arguments
    )
    assert_whole_and_in_blocks(backend, binary_fill_holes, x * np.uint8(2), chunks, filled, **arguments)

    x = x & (rng.random(x.shape) < 0.1) if STAGES[name][0] == "dilation" else x | (rng.random(x.shape) < 0.9)
    mask = None if rng.random() < 0.15 else rng.random(x.shape) < choose(rng, [0.3, 0.6])
    arguments |= {"mask": mask, "border_value": choose(rng, [0, 1, "ignore"])}
    expected, function = settled(name, x, **arguments), getattr(volmorph, name)
    if expected is not None:
        return assert_whole_and_in_blocks(backend, function, x, chunks, expected, iterations=0, **arguments)
    with pytest.raises(ValueError, match="never settles"):
        backend.call(function, x, iterations=0, **arguments)
    with pytest.raises(ValueError, match="never settles"):
        in_blocks(function, x, chunks, iterations=0, **arguments)
    return None


@pytest.mark.parametrize("function", [binary_fill_holes, binary_propagation])
def test_signature_is_scipys(function):
    ours, theirs = (
        inspect.signature(f).parameters.values() for f in (function, getattr(ndimage, function.__name__))
    )
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in theirs]


@fewer
@given(rng=generators)
def test_any_connectivity(backend, rng):
    x = layouts.random_mask(rng)
    axes = cases.random_axes(rng, x.ndim)
    structure = layouts.random_connectivity(rng, len(axes or x.shape))
    structure.flat[structure.size // 2] = True
    check(backend, rng, x, structure=structure, axes=axes)


@fewer
@given(rng=generators)
def test_any_element(backend, rng):
    ndim = int(rng.integers(1, 4))
    x = rng.random(rng.integers(1, [40, 14, 7][ndim - 1], ndim)) < choose(rng, [0.4, 0.8])
    structure = rng.random(rng.integers(1, 5, ndim)) < choose(rng, [0.3, 0.6])
    check(backend, rng, x, structure=structure, origin=cases.random_origin(rng, structure.shape))


def test_a_cavity_that_spans_many_blocks(backend):
    x, chunks = layouts.cavity((11, 12, 70)), (4, 4, 24)
    assert ndimage.binary_fill_holes(x).sum() == 9 * 10 * 68
    assert_whole_and_in_blocks(backend, binary_fill_holes, x, chunks, ndimage.binary_fill_holes(x))
    x[-2, 5, 40] = False
    assert_whole_and_in_blocks(backend, binary_fill_holes, x, chunks, x)
    by_slice = ndimage.binary_fill_holes(x, axes=(1, 2))
    assert by_slice.sum() > x.sum()
    assert_whole_and_in_blocks(backend, binary_fill_holes, x, chunks, by_slice, axes=(1, 2))


def test_a_checkerboard(backend):
    x = layouts.checkerboard((6, 7, 66))
    assert_whole_and_in_blocks(backend, binary_fill_holes, x, (3, 4, 33), ndimage.binary_fill_holes(x))
    assert_whole_and_in_blocks(backend, binary_fill_holes, x, (3, 4, 33), x, "box:3")


def test_a_winding_path_takes_two_passes(backend):
    path, passes = layouts.winding((9, 11, 71)), []
    seed = np.zeros_like(path)
    seed[0, 0, 0] = True
    with observed_by(lambda name, _: passes.append(name) or (lambda _: None)):
        assert_whole_and_in_blocks(backend, binary_propagation, seed, (4, 4, 30), path, mask=path)
    assert passes == ["propagating", "computing"]


def test_an_oscillation_is_an_error_and_leaves_no_scratch(tmp_path):
    with volmorph.config.set(scratch=tmp_path), pytest.raises(ValueError, match="never settles"):
        in_blocks(binary_propagation, np.arange(50) == 1, (20,), [1, 0, 1])
    assert list(tmp_path.iterdir()) == []


def test_rounds_keep_at_most_two_copies(tmp_path):
    blocks = []

    def count(*_):
        blocks.append(len(list(tmp_path.glob("*/*/c/*"))))
        return count

    with volmorph.config.set(scratch=tmp_path), observed_by(count):
        assert in_blocks(binary_propagation, np.arange(48) % 47 == 0, (4,), [0, 1, 1]).all()
    assert len(blocks) > 20
    assert 12 <= max(blocks) <= 2 * 12


@pytest.mark.parametrize("structure", [None, [[1, 1], [0, 1]]])
def test_every_kind(structure, no_compute):
    rng = np.random.default_rng(0)
    x, mask = rng.random((2, 9, 11)) < [[[0.05]], [[0.6]]]
    spread, filled = (
        ndimage.binary_propagation(x, structure, mask),
        ndimage.binary_fill_holes(mask, structure),
    )
    kinds = [np.asarray, lambda a: da.from_array(a, 6), lambda a: stored(a, (5, 6))]
    with volmorph.config.set(block_memory=300):
        for kind, other in zip(kinds, kinds[1:] + kinds[:1], strict=True):
            found = binary_propagation(kind(x.astype(">f4")), structure, other(mask), output="u2")
            assert_same(np.asarray(found), spread.astype("u2"))
            out = np.empty(x.shape, "i1")
            assert binary_fill_holes(kind(mask), structure, out) is out
            assert_same(out, filled.astype("i1"))
    with no_compute():
        assert isinstance(binary_fill_holes(volume_of(x, (5, 6)), structure), volmorph.Volume)


def test_rounds_on_a_cluster(client, tmp_path):
    x = np.random.default_rng(0).random((9, 11)) < 0.85
    with volmorph.config.set(block_memory=300):
        found = np.asarray(binary_fill_holes(stored(x, (5, 6), tmp_path / "in"), "diamond:2"))
    assert_same(found, ndimage.binary_fill_holes(x, volmorph.diamond(2, 2)))


@pytest.mark.parametrize("shape", [(0, 3), ()])
@pytest.mark.parametrize("function", [binary_fill_holes, binary_propagation])
def test_empty_and_without_axes(backend, function, shape):
    assert_whole_and_in_blocks(
        backend, function, np.ones(shape, "u1"), (2,) * len(shape), np.ones(shape, bool)
    )


@pytest.mark.parametrize("structure", [[0, 1, 1], [1, 1, 0, 0, 1], [1, 0, 1, 0, 1]])
@pytest.mark.parametrize("name", ["binary_dilation", "binary_erosion"])
def test_a_long_way_is_finished_voxel_by_voxel(backend, monkeypatch, name, structure):
    monkeypatch.setattr(until_stable, "_STEPS_BEFORE_FLOOD", {False: 3, True: 3})
    rng, structure = np.random.default_rng(0), np.array([structure], bool)
    structure[0, structure.shape[1] // 2] = True
    x, mask = (rng.random((4, 900)) < 0.004) == (name == "binary_dilation"), rng.random((4, 900)) < 0.99
    expected = getattr(ndimage, name)(x, structure, 0, mask, brute_force=True)
    assert_same(backend.call(getattr(volmorph, name), x, structure, 0, backend.put(mask)), expected)
    assert (expected != getattr(ndimage, name)(x, structure, 4, mask, brute_force=True)).any()


def test_a_large_symmetric_element_takes_two_passes_however_the_way_winds(tmp_path):
    way = np.zeros((61, 60), bool)
    way[::4] = way[2::8, -1] = way[6::8, 0] = True
    seed = np.eye(1, way.size, dtype=bool).reshape(way.shape)
    with volmorph.config.set(block_memory=100), passes_of() as passes:
        found = np.asarray(volmorph.binary_propagation(volume_of(seed, (8, 8)), "box:5", way))
    assert_same(found, way)
    assert passes.count("propagating") == 1
