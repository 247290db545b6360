import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage
from skimage import filters, measure, morphology, segmentation

import volmorph
from tests import cases
from tests.cases import DTYPES, assert_same, choose, generators, stored, volume_of
from tests.ops import layouts
from tests.ops.layouts import assert_whole_and_in_blocks, in_blocks
from volmorph.graph.passes.deferred import resolved
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.run import running
from volmorph.kernels.labels import components
from volmorph.ops.labels.object_filters import (
    clear_border,
    hysteresis_threshold,
    keep_largest,
    remove_small_holes,
    remove_small_objects,
)

# Five operators share the kernels and the merge across faces, which test_label.py tries at length.
fewer = settings(max_examples=settings().max_examples // 4)

X = np.random.default_rng(0).random((12, 14)) < 0.45
CALLS = [
    (remove_small_objects, {"min_size": 3}),
    (remove_small_objects, {"min_size": 3, "labels": True}),
    (remove_small_holes, {"min_size": 3}),
    (keep_largest, {"n": 2}),
    (keep_largest, {"labels": True}),
    (clear_border, {}),
    (clear_border, {"labels": True}),
    (hysteresis_threshold, {"low": 1, "high": 4}),
]


def largest(labels, n):
    ids, sizes = np.unique(labels[labels != 0], return_counts=True)
    return np.isin(labels, ids[np.argsort(-sizes, kind="stable")[:n]])


def random_labels(rng):
    """Small ids, which touch each other and lie in several pieces, and sparse ones for them."""
    x = layouts.random_mask(rng)
    dense = x * rng.integers(1, choose(rng, [3, 30]), x.shape).repeat(2, -1)[..., : x.shape[-1]]
    info = np.iinfo(dtype := choose(rng, ["u1", "i2", "i8", "u8"]))
    return dense, np.array([0, info.min + 1, *(info.max - k for k in range(28))], dtype)


@fewer
@given(rng=generators)
def test_small_objects_and_holes_as_in_scikit_image(backend, rng):
    x, size = layouts.random_mask(rng), choose(rng, [1, 2, 3, 10, 100])
    axes, chunks = int(rng.integers(1, x.ndim + 1)), cases.random_chunks(rng, x.shape)
    structure = volmorph.generate_binary_structure(x.ndim, axes) if axes > 1 else None
    for ours in (remove_small_objects, remove_small_holes):
        expected = getattr(morphology, ours.__name__)(x, max_size=size - 1, connectivity=axes)
        assert_whole_and_in_blocks(
            backend, ours, x * np.uint8(9), chunks, expected, size, structure=structure
        )


@fewer
@given(rng=generators)
def test_keep_largest(backend, rng):
    x, n = layouts.random_mask(rng), choose(rng, [1, 2, 5, 40, 10**30])
    structure, chunks = layouts.random_connectivity(rng, x.ndim), cases.random_chunks(rng, x.shape)
    expected = largest(ndimage.label(x, structure)[0], n)
    assert_whole_and_in_blocks(backend, keep_largest, x, chunks, expected, n, structure=structure)


@fewer
@given(rng=generators)
def test_clear_border_as_in_scikit_image(backend, rng):
    dense, ids = random_labels(rng)
    chunks = cases.random_chunks(rng, dense.shape)
    # Beyond three axes, scikit-image takes only masks.
    by_id = sum(k * segmentation.clear_border(dense == k) for k in range(1, len(ids)))
    expected = segmentation.clear_border(dense) if dense.ndim <= 3 else by_id
    assert_whole_and_in_blocks(backend, clear_border, ids[dense], chunks, ids[expected], labels=True)
    assert_whole_and_in_blocks(backend, clear_border, dense, chunks, segmentation.clear_border(dense != 0))


def test_clear_border_by_faces(backend):
    dense = np.random.default_rng(0).integers(0, 3, (9, 70))
    pieces = measure.label(dense, connectivity=1)
    expected = dense * (segmentation.clear_border(pieces) != 0)
    assert_whole_and_in_blocks(
        backend, clear_border, dense, (4, 30), expected, structure="diamond:1", labels=True
    )


@fewer
@given(rng=generators)
def test_labels_go_by_id(backend, rng):
    dense, ids = random_labels(rng)
    chunks, sizes = cases.random_chunks(rng, dense.shape), np.bincount(dense.ravel())
    size, n, x = int(choose(rng, sizes)), choose(rng, [1, 3, 99]), ids[dense]
    expected = x * (sizes[dense] >= size)
    assert_whole_and_in_blocks(backend, remove_small_objects, x, chunks, expected, size, labels=True)
    assert_whole_and_in_blocks(backend, keep_largest, x, chunks, x * largest(x, n), n, labels=True)


@fewer
@given(rng=generators)
def test_hysteresis_as_in_scikit_image(backend, rng):
    dtype = np.dtype(choose(rng, DTYPES if backend.name == "cpu" else ["u2", "f4"]))
    x = (rng.integers(0, 10, layouts.random_mask(rng).shape) / (10 if dtype.kind == "f" else 1)).astype(dtype)
    low, high = (rng.integers(-1, 11, 2) / (10 if dtype.kind == "f" else choose(rng, [1, 2]))).tolist()
    expected, chunks = filters.apply_hysteresis_threshold(x, low, high), cases.random_chunks(rng, x.shape)
    assert_whole_and_in_blocks(backend, hysteresis_threshold, x, chunks, expected, low, high)


def test_hysteresis_leaves_nan_out(backend):
    x, expected = np.array([9, 2, np.nan, 2], "f4"), np.array([1, 1, 0, 0], bool)
    assert_whole_and_in_blocks(backend, hysteresis_threshold, x, (1,), expected, 1, 5)
    assert not backend.call(hysteresis_threshold, x, -np.inf, np.inf).any()


def test_zeros_and_ones_are_a_mask(backend):
    x, expected = np.array([1, 0, 1, 1, 1], "u1"), np.array([0, 0, 1, 1, 1], bool)
    assert_whole_and_in_blocks(backend, remove_small_objects, x, (2,), expected, 3)


def test_a_winding_path_is_weighed_as_one(backend):
    x, chunks = layouts.winding((9, 11, 71)), (4, 4, 40)
    assert_whole_and_in_blocks(backend, remove_small_objects, x, chunks, x, x.sum())
    assert_whole_and_in_blocks(backend, remove_small_objects, x, chunks, x & False, x.sum() + 1)
    grey = x.astype("u2")
    grey[-1, -1, -1] = 2
    assert_whole_and_in_blocks(backend, hysteresis_threshold, grey, chunks, x, 0, 1)


def test_ties_go_to_the_earlier_object_whatever_the_blocks():
    x = layouts.checkerboard((20, 40))
    expected = x & (np.cumsum(x).reshape(x.shape) <= 25)
    assert_same(in_blocks(keep_largest, x, (10, 8), 25), expected)


def test_runs_counted_in_64_bits(backend, monkeypatch):
    expected = morphology.remove_small_objects(X, max_size=2)
    monkeypatch.setattr(components, "MOST_NARROW", 0)
    assert_same(backend.call(remove_small_objects, X, 3), expected)


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_every_kind(function, arguments, no_compute):
    x = ndimage.label(X)[0]
    expected = function(x, **arguments)
    assert_same(function(np.asfortranarray(x.astype(">i4")), **arguments), expected)
    with volmorph.config.set(block_memory=300):
        with no_compute():
            results = [function(kind, **arguments) for kind in (da.from_array(x, 7), stored(x, (6, 5)))]
        for result in results:
            assert_same(np.asarray(result), expected)


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_empty_blank_and_without_axes(backend, function, arguments):
    for shape in [(0, 3), (), (2, 3)]:
        x = np.zeros(shape, "u2")
        expected = np.full(
            shape, function is remove_small_holes and not shape, "u2" if "labels" in arguments else "?"
        )
        assert_whole_and_in_blocks(backend, function, x, (2,) * x.ndim, expected, **arguments)


def test_a_chain_on_a_cluster(client, tmp_path):
    def chain(x):
        return keep_largest(clear_border(remove_small_holes(hysteresis_threshold(x, 0, 0.5), 2)), 2)

    x = np.pad(X, 2)
    with volmorph.config.set(block_memory=300):
        assert_same(np.asarray(chain(stored(x, (8, 9), tmp_path / "in"))), chain(x))


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_an_input_that_changes_between_the_passes_is_an_error(function, arguments):
    x = X * np.uint8(2)
    lazy = function(volume_of(x, x.shape), **arguments)._node
    with running(lazy) as run:
        node = complete(resolved(lazy, run), run)
        x[X.nonzero()[0][0], X.nonzero()[1][0]] = 5 if "labels" in arguments or "low" in arguments else 0
        with pytest.raises(RuntimeError, match="the input changed"):
            np.asarray(volmorph.Volume(node))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: remove_small_objects(X, -1), ValueError, "min_size must be at least 0"),
        (lambda: remove_small_holes(X, 1.5), TypeError, "min_size must be a whole number"),
        (lambda: keep_largest(X, 0), ValueError, "n must be at least 1"),
        (lambda: keep_largest(X * 1.0, labels=True), TypeError, "needs integer ids"),
        (lambda: keep_largest(X, labels=X), TypeError, "labels must be True or False"),
        (lambda: keep_largest(X * 1, labels=True, structure="box:3"), ValueError, "leave structure out"),
        (lambda: clear_border(X, structure=np.tri(3)), ValueError, "not centrosymmetric"),
        (lambda: hysteresis_threshold(X, np.nan, 1), ValueError, "low is NaN"),
        (lambda: hysteresis_threshold(X, 0, "otsu"), TypeError, "high must be a number"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
