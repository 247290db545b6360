import inspect

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import DTYPES, MODES, assert_every_way, assert_same, brute_force, choose, generators

MORPHOLOGY = ["grey_erosion", "grey_dilation", "grey_opening", "grey_closing", "white_tophat", "black_tophat"]
MORPHOLOGY += ["morphological_gradient", "morphological_laplace"]
NAMES = [*MORPHOLOGY, "minimum_filter", "maximum_filter"]

pytestmark = pytest.mark.filterwarnings("ignore:the Laplacian")


@pytest.mark.parametrize("name", NAMES)
def test_signature_is_scipys(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters.values() for m in (volmorph, ndimage))
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in theirs]


@given(rng=generators)
def test_chunked_equals_whole_equals_scipy(backend, rng):
    name, ndim = choose(rng, NAMES), int(rng.integers(1, 6))
    dtype = choose(rng, [d for d in DTYPES if d != "f2" and not (d == "?" and name.startswith("morph"))])
    x = cases.random_values(rng, cases.random_shape(rng, ndim, least=3), dtype)
    axes = cases.random_axes(rng, ndim)
    mask = cases.random_mask(rng, len(axes or x.shape))
    arguments = {"size": mask.shape} if mask.all() and rng.random() < 0.7 else {"footprint": mask}
    if "size" in arguments and rng.random() < 0.3:
        mode = [choose(rng, MODES) for _ in mask.shape]
    else:
        mode = choose(rng, MODES)
    arguments |= {"mode": mode, "cval": choose(rng, [0, 1]) if dtype == "?" else 42.5, "axes": axes}
    arguments["origin"] = cases.random_origin(rng, mask.shape)
    expected = getattr(ndimage, name)(x, **arguments)
    assert_every_way(
        backend, getattr(volmorph, name), x, cases.random_chunks(rng, x.shape), expected, **arguments
    )


@given(rng=generators)
def test_heights_equal_scipy_where_nothing_overflows(backend, rng):
    name, ndim, dtype = (
        choose(rng, MORPHOLOGY),
        int(rng.integers(1, 5)),
        choose(rng, ["u2", "i4", "f4", "f8"]),
    )
    shape, mask = cases.random_shape(rng, ndim, least=3), cases.random_mask(rng, ndim)
    x = rng.uniform(1000, 2000, shape).astype(dtype)
    heights = rng.uniform(-300, 300, mask.shape).astype("f8" if x.dtype.kind == "f" else "i8")
    arguments = {"structure": heights, "footprint": choose(rng, [mask, None]), "mode": choose(rng, MODES)}
    arguments |= {"cval": 1500, "origin": cases.random_origin(rng, mask.shape)}
    expected = getattr(ndimage, name)(x, **arguments)
    assert_every_way(
        backend, getattr(volmorph, name), x, cases.random_chunks(rng, shape), expected, **arguments
    )


@given(rng=generators)
def test_brute_force_where_scipy_cannot_judge(backend, rng):
    """Ignored borders, saturation, 64 bits, NaN, float16, and axes far shorter than the element."""
    ndim, dtype, dilate = int(rng.integers(1, 4)), np.dtype(choose(rng, DTYPES)), bool(rng.integers(2))
    x = cases.random_values(
        rng, tuple(rng.integers(1, {1: 90, 2: 8, 3: 4}[ndim], ndim)), dtype, full_range=True
    )
    mask, heights = cases.random_mask(rng, ndim), None
    if dtype.kind == "f":
        x[rng.random(x.shape) < 0.04] = choose(rng, [np.nan, np.inf, -np.inf])
        heights = choose(rng, [None, rng.integers(-9, 9, mask.shape)])
    elif rng.random() < 0.6:
        heights = choose(rng, [rng.uniform(-3, 3, mask.shape), rng.integers(-(2**62), 2**62, mask.shape)])
        heights = (
            heights // 2 ** (63 - 8 * dtype.itemsize)
            if heights.dtype.kind == "i" and dtype.itemsize < 8
            else heights
        )
    options = {"mode": choose(rng, [*MODES, "ignore", "ignore"]), "cval": 1}
    options["origin"] = cases.random_origin(rng, mask.shape)
    expected = brute_force(x, mask, dilate, heights, **options)
    function = volmorph.grey_dilation if dilate else volmorph.grey_erosion
    chunks = cases.random_chunks(rng, x.shape)
    assert_every_way(backend, function, x, chunks, expected, footprint=mask, structure=heights, **options)


@pytest.mark.parametrize(
    ("values", "dtype", "arguments", "chunks", "expected"),
    [
        ([9, 1, 1, 1, 1, 2], "u1", {"size": 3, "mode": "wrap"}, 3, [9, 9, 1, 1, 2, 9]),
        (np.ones((1, 8, 8)), "u1", {"size": 5}, (1, 1, 3), np.ones((1, 8, 8))),
        ([0, 0, 7, 0, 0], "u1", {"footprint": [1, 1]}, 2, [0, 7, 7, 0, 0]),
        ([7, 30000, 7], "f4", {"footprint": [1, 0, 1]}, 1, [30000, 7, 30000]),
        ([0, 2**63 - 1, 0], "i8", {"size": 3}, 1, [2**63 - 1] * 3),
        ([10, 250, 10], "u1", {"structure": [10, 10, 10]}, 2, [255] * 3),
        ([10, 250, 10], "u1", {"structure": [-np.inf, 0, np.inf]}, 2, [255] * 3),
        ([0, 0, 7, np.nan, 7, 4, 7, 2], "f8", {"size": 3}, 4, [0, 7, np.nan, np.nan, np.nan, 7, 7, 7]),
        ([1, 2, 3], "u1", {"size": 3, "mode": "constant", "cval": np.inf}, 2, [255, 3, 255]),
        ([1, 2, 3], "u1", {"size": 10**12}, 2, [3, 3, 3]),
        ([3, 2, 1], "u1", {"size": 9, "origin": 4}, 1, [3, 3, 3]),
        ([1e-45, 0, 0, 0], "f4", {"structure": [0, 0, 1e-45]}, 2, [3e-45, 3e-45, 1e-45, 1e-45]),
    ],
)
def test_dilations_that_are_easy_to_get_wrong(backend, values, dtype, arguments, chunks, expected):
    x = np.array(values, dtype)
    assert_every_way(backend, volmorph.grey_dilation, x, chunks, np.array(expected, dtype), **arguments)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_sign_of_zero_does_not_depend_on_the_order(backend, dtype):
    x = np.array([0.0, -0.0, 0.0, 0.0], dtype)
    assert np.signbit(backend.call(volmorph.grey_erosion, x, 3)).tolist() == [True, True, True, False]
    assert not np.signbit(backend.call(volmorph.grey_dilation, x, 3)).any()


def test_subnormal_values_survive(backend):
    x = np.array([1, 5, 2, 2, 7, 3], np.uint32).view(np.float32)
    for output in (None, np.float64):
        expected = ndimage.white_tophat(x, 3).astype(output or x.dtype)
        assert_same(backend.call(volmorph.white_tophat, x, 3, output=output), expected)


@pytest.mark.parametrize("footprint", ["box:3", "diamond:1"])
@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_eight_axes_and_a_batch(backend, footprint, mode):
    x = cases.random_values(np.random.default_rng(0), (2, 3, 2, 3, 2, 2, 3, 2, 4), "u2")
    arguments = {"mode": mode, "axes": range(1, 9)}
    mask = volmorph.box(3, 8) if footprint == "box:3" else volmorph.diamond(1, 8)
    expected = ndimage.grey_erosion(x, footprint=mask, **arguments)
    assert_every_way(
        backend, volmorph.grey_erosion, x, (1, 2, *x.shape[2:]), expected, footprint=footprint, **arguments
    )


@pytest.mark.parametrize("axes", [(2, 0), (1, 2, 0), (-1, 1), 1, ()])
@pytest.mark.parametrize("kind", ["size", "full", "holed"])
def test_axes_in_any_order_follow_scipy(axes, kind):
    x = cases.random_values(np.random.default_rng(0), (9, 10, 11), "u2")
    size = (3, 5, 7)[: np.size(axes)]
    mask = np.ones(size, bool)
    mask.flat[0] = kind != "holed" or not size
    arguments = {"size": size} if kind == "size" else {"footprint": mask}
    arguments |= {"axes": axes, "origin": (1, 0, -1)[: len(size)]}
    assert_same(volmorph.grey_opening(x, **arguments), ndimage.grey_opening(x, **arguments))


def test_any_strides_and_byte_order(backend):
    x = cases.random_values(np.random.default_rng(0), (12, 10, 36), "u2")
    for view in (lambda a: a.T, lambda a: a[::-2, 1:, ::3], lambda a: a.reshape(-1)[1:33].reshape(1, 2, 16)):
        found = backend.get(volmorph.white_tophat(view(backend.put(x)), footprint="ball:1"))
        assert_same(found, ndimage.white_tophat(view(x), footprint=volmorph.ball(1)))
    swapped = x.astype(">u2")
    swapped.flags.writeable = False
    assert_every_way(backend, volmorph.white_tophat, swapped, 10, ndimage.white_tophat(x, 3), size=3)
    assert_same(volmorph.white_tophat(swapped, 3), ndimage.white_tophat(x, 3))


@pytest.mark.parametrize("shape", [(0,), (3, 0, 2), (1,), (1, 1, 1), ()])
def test_empty_and_single_voxels(backend, shape):
    x = np.full(shape, 7, "i2")
    assert_every_way(backend, volmorph.grey_closing, x, 2, x, size=3)
    assert_same(backend.call(volmorph.morphological_gradient, x, size=3), np.zeros_like(x))


def test_differences_wrap_unless_the_output_is_wider(backend):
    x = np.array([-100, 100, 100], "i1")
    assert backend.call(volmorph.morphological_gradient, x, 3).tolist() == [-56, -56, 0]
    assert_same(
        backend.call(volmorph.morphological_gradient, x, 3, output="i2"), np.array([200, 200, 0], "i2")
    )
    assert backend.call(volmorph.morphological_laplace, x, 3, output="f4").tolist() == [200, -200, 0]
    assert backend.call(volmorph.grey_dilation, x, structure=[99], output="i2").tolist() == [-1, 199, 199]
    edge = np.array([0, 0, 1, 1], bool)
    assert backend.call(volmorph.morphological_gradient, edge, 3).tolist() == [False, True, True, False]
    assert backend.call(volmorph.morphological_laplace, edge, 3, output="i1").tolist() == [0, 1, -1, 0]


def test_floats_saturate_in_an_integer_output(backend):
    x = np.array([-1e30, -1.5, np.nan, 2.9, 1e30], "f4")
    assert backend.call(volmorph.grey_erosion, x, 1, output="u1").tolist() == [0, 0, 0, 2, 255]
    assert backend.call(volmorph.grey_erosion, x, 1, output="i8").tolist() == [-(2**63), -1, 0, 2, 2**63 - 1]


def test_cval_is_kept_for_a_wider_output():
    x, arguments = np.array([1, 2, 3], "u1"), {"size": 3, "mode": "constant", "cval": -0.5, "output": "f8"}
    assert_same(volmorph.grey_erosion(x, **arguments), ndimage.grey_erosion(x, **arguments))


def test_output_array_is_filled_even_if_it_is_the_input(backend):
    x = cases.random_values(np.random.default_rng(0), (9, 20), "u2")
    expected, out = ndimage.white_tophat(x, 3), np.empty(x.shape, "f8")
    assert volmorph.white_tophat(da.from_array(x, 5), 3, output=out) is out
    assert_same(out, expected.astype("f8"))
    block = backend.put(x)
    assert volmorph.white_tophat(block, 3, output=block) is block
    assert_same(backend.get(block), expected)


def test_warnings():
    with pytest.warns(RuntimeWarning, match="wrap around in uint8") as caught:
        volmorph.morphological_laplace(np.ones(3, "u1"), 3)
    with pytest.warns(UserWarning, match="size is ignored") as also:
        volmorph.grey_erosion(np.ones(3), 3, [1, 1])
    assert caught[0].filename == also[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "one of size, footprint or structure"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": 2.5}, TypeError, "size must be a whole number"),
        ({"size": (3, 3, 3)}, ValueError, "3 values for 2 axes"),
        ({"footprint": np.ones(3)}, ValueError, "footprint has rank 1"),
        ({"footprint": np.zeros((3, 3))}, ValueError, "no cell"),
        ({"footprint": "disc:3"}, ValueError, "ball:RADIUS"),
        ({"footprint": "ball:1e6"}, ValueError, "over the limit"),
        ({"structure": "ball:1"}, ValueError, "structure holds heights"),
        ({"structure": [[np.nan]]}, ValueError, "NaN"),
        ({"structure": [[1]], "footprint": [[1, 1]]}, ValueError, "structure has shape"),
        ({"size": 3, "origin": 2}, ValueError, "from -1 to 1"),
        ({"size": 3, "mode": "symmetric"}, ValueError, "mode='symmetric' is unknown"),
        ({"footprint": "ball:1", "mode": ["wrap", "reflect"]}, ValueError, "differs by axis"),
        ({"size": 3, "mode": "constant", "cval": np.nan}, ValueError, "cval=nan"),
        ({"size": 3, "axes": (0, 0)}, ValueError, "twice"),
        ({"size": 3, "axes": 2}, ValueError, "out of range"),
        ({"size": 3, "output": np.empty(3)}, ValueError, "output has shape"),
        ({"size": 3, "output": complex}, TypeError, "output has dtype complex128"),
        ({"size": 3, "output": da.ones((4, 4))}, TypeError, "volmorph.save"),
        ({"size": 3, "input": np.ones(3, "c8")}, TypeError, "input has dtype complex64"),
        ({"size": 3, "input": "scan.zarr"}, TypeError, "volmorph.open"),
        ({"size": 3, "input": da.ones(4)[da.ones(4) > 0]}, ValueError, "unknown size"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        volmorph.grey_erosion(**{"input": np.ones((4, 4), "u1"), **arguments})


@pytest.mark.parametrize("name", MORPHOLOGY[2:6])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "u4"])
def test_two_stages_with_heights_are_exact_at_the_ends_of_the_range(backend, name, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low] * 3 + [low + 90] + [low] * 3 + [high] * 3 + [high - 90] + [high] * 3, dtype)
    exact = getattr(ndimage, name)(x.astype("i8"), structure=[4, 5, 4])
    assert_same(backend.call(getattr(volmorph, name), x, structure=[4, 5, 4]), exact.astype(dtype))
    assert_same(backend.call(getattr(volmorph, name), x, structure=[4, 5, 4], output="i8"), exact)


@pytest.mark.parametrize("name", ["white_tophat", "morphological_gradient"])
def test_a_difference_with_heights_fits_a_narrower_output(name):
    x = np.array([1000, 1000, 1090, 1000, 1000], "u2")
    expected = getattr(ndimage, name)(x, structure=[0, 1, 0]).astype("u1")
    assert_same(getattr(volmorph, name)(x, structure=[0, 1, 0], output="u1"), expected)


def test_dilation_mirrors_erosion_whatever_the_order_of_axes():
    x, footprint = np.random.default_rng(0).random((2, 6, 7)), [[1, 1, 1], [1, 0, 1]]
    expected = ndimage.grey_dilation(x, footprint=footprint, axes=(1, 2))
    assert_same(volmorph.grey_dilation(x, footprint=footprint, axes=(2, 1)), expected)
