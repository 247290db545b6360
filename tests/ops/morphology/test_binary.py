import inspect
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import DTYPES, assert_every_way, assert_same, choose, generators

NAMES = ["binary_erosion", "binary_dilation", "binary_opening", "binary_closing"]


@pytest.mark.parametrize(
    "name", [*NAMES, "binary_hit_or_miss", "iterate_structure", "generate_binary_structure"]
)
def test_signature_starts_with_scipys(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters.values() for m in (volmorph, ndimage))
    assert [(p.name, p.default, p.kind) for p in ours][: len(theirs)] == [
        (p.name, p.default, p.kind) for p in theirs
    ]


def random_case(rng):
    ndim = int(rng.integers(1, 6))
    x = cases.random_values(rng, cases.random_shape(rng, ndim), "?")
    axes = cases.random_axes(rng, ndim)
    structure = cases.random_mask(rng, len(axes or x.shape))
    return x, structure, {"axes": axes, "origin": cases.random_origin(rng, structure.shape)}


@given(rng=generators)
def test_chunked_equals_whole_equals_scipy(backend, rng):
    x, structure, arguments = random_case(rng)
    arguments |= {"structure": structure, "iterations": choose(rng, [1, 1, 2, 3, 11]), "brute_force": True}
    arguments |= {"border_value": choose(rng, [0, 1]), "mask": choose(rng, [None, rng.random(x.shape) < 0.8])}
    name = choose(rng, NAMES)
    expected = getattr(ndimage, name)(x, **arguments)
    values = (x * -4).astype(choose(rng, DTYPES))
    assert_every_way(
        backend, getattr(volmorph, name), values, cases.random_chunks(rng, x.shape), expected, **arguments
    )


@given(rng=generators)
def test_an_ignored_border_never_decides(backend, rng):
    x, structure, arguments = random_case(rng)
    arguments |= {"structure": structure, "iterations": choose(rng, [1, 2])}
    dilated = ndimage.binary_dilation(x, border_value=0, brute_force=True, **arguments)
    expected = ndimage.binary_erosion(dilated, border_value=1, brute_force=True, **arguments)
    chunks = cases.random_chunks(rng, x.shape)
    assert_every_way(
        backend, volmorph.binary_closing, x, chunks, expected, border_value="ignore", **arguments
    )


@given(rng=generators)
def test_hit_or_miss(backend, rng):
    x, first, arguments = random_case(rng)
    second = choose(rng, [None, ~first & (rng.random(first.shape) < 0.2)])
    first &= rng.random(first.shape) < choose(rng, [0.2, 1])
    arguments = {
        "structure1": first,
        "structure2": second,
        "origin1": arguments["origin"],
        "axes": arguments["axes"],
    }
    expected = ndimage.binary_hit_or_miss(x, **arguments)
    assert_every_way(
        backend, volmorph.binary_hit_or_miss, x, cases.random_chunks(rng, x.shape), expected, **arguments
    )


@pytest.mark.parametrize("iterations", [0, -1, 10**9])
def test_until_nothing_changes(backend, iterations):
    mask = np.random.default_rng(0).random((30, 70)) < 0.7
    seed = np.zeros_like(mask)
    seed[15] = True
    expected = ndimage.binary_dilation(seed, iterations=0, mask=mask)
    assert_same(
        backend.call(volmorph.binary_dilation, seed, iterations=iterations, mask=backend.put(mask)), expected
    )
    assert_same(volmorph.binary_dilation(seed, iterations=iterations, mask=mask), expected)


def test_an_oscillation_is_an_error_not_a_hang():
    with pytest.raises(ValueError, match="never settles"):
        volmorph.binary_dilation([0, 1, 0, 0, 0], [1, 0, 1], iterations=0)


def test_closing_at_the_border(backend):
    ones = np.ones(5, bool)
    assert_every_way(backend, volmorph.binary_closing, ones, 2, ones, border_value="ignore")
    assert_every_way(backend, volmorph.binary_closing, ones, 2, np.array([0, 1, 1, 1, 0], bool))


def test_what_counts_as_foreground(backend):
    x = np.array([-0.0, 1e-45, np.nan, 0, -1], "f4")
    assert backend.call(volmorph.binary_erosion, x, [1]).tolist() == [False, True, True, False, True]
    odd_bytes = np.array([0, 2, 128, 255] * 8, "u1")
    assert_same(backend.call(volmorph.binary_erosion, odd_bytes.view(bool), [1]), odd_bytes != 0)


@pytest.mark.parametrize("shape", [(0, 3), ()])
def test_empty_and_without_axes(backend, shape):
    assert_every_way(backend, volmorph.binary_opening, np.ones(shape, "u1"), 2, np.ones(shape, bool))


def test_a_large_cube_needs_little_memory():
    x, cube = np.ones((24,) * 3, bool), np.ones((17,) * 3, bool)
    volmorph.binary_erosion(x)
    tracemalloc.start()
    eroded = volmorph.binary_erosion(x, cube)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert eroded.sum() == 8**3
    assert peak < 2**21


def test_masks_of_every_kind():
    rng = np.random.default_rng(0)
    x, mask = rng.random((2, 9, 11)) < [[[0.2]], [[0.6]]]
    expected = ndimage.binary_dilation(x, iterations=2, mask=mask)
    kinds = [np.asarray, lambda a: da.from_array(a, 4), lambda a: cases.stored(a, (3, 5))]
    for kind in kinds:
        for mask_kind in kinds:
            found = volmorph.binary_dilation(kind(x), iterations=2, mask=mask_kind(mask.astype(">f4")))
            assert_same(np.asarray(found), expected)


@pytest.mark.parametrize("iterations", [1, 2, 4])
@pytest.mark.parametrize("structure", [[[0, 1, 0], [1, 1, 1], [0, 1, 0]], [[1, 0], [1, 1]], [1, 0, 0, 1]])
def test_iterate_structure(structure, iterations):
    assert_same(
        volmorph.iterate_structure(structure, iterations), ndimage.iterate_structure(structure, iterations)
    )
    assert volmorph.iterate_structure(structure, iterations, -1)[1] == [-iterations] * np.ndim(structure)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"origin": 2}, ValueError, "outside the element"),
        ({"structure": np.ones((0, 3))}, ValueError, "empty"),
        ({"iterations": 1.5}, TypeError, "iterations must be a whole number"),
        ({"mask": np.ones(4)}, ValueError, "mask has shape"),
        ({"border_value": "wrap"}, ValueError, "0, 1 or 'ignore'"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        volmorph.binary_erosion(**{"input": np.ones((4, 4)), **arguments})
