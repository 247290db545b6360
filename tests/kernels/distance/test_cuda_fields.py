"""Every route through the CUDA passes gives SciPy's distances, and the bits and the ties of the CPU."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

import volmorph
from tests.cases import assert_same, choose, generators
from tests.conftest import Backend
from tests.distances import layout
from volmorph import distance_transform_cdt as cdt
from volmorph import distance_transform_edt as edt
from volmorph.graph.memory.limiter import GPU_SLACK
from volmorph.kernels.distance import field
from volmorph.kernels.distance.cuda import trace
from volmorph.kernels.distance.metric import Kind, Metric
from volmorph.ops.distance.passes import carry_stencil, field_stencil

pytestmark = pytest.mark.wide

THIRD = 1 / 3


@pytest.fixture(params=["harness", pytest.param("cupy", marks=pytest.mark.gpu)])
def cuda(request):
    request.getfixturevalue(request.param)
    return Backend(request.param)


def on_cpu(function, *args, **kwargs):
    with volmorph.config.set(device="cpu"):
        return function(*args, **kwargs)


def random_mask(rng, shape):
    """From noise to one zero. Zeros on a lattice make most voxels ties, and a shell fills the stacks."""
    name = choose(rng, ["noise", "noise", "lattice", "shell", "few", "corner"])
    if name == "noise":
        x = rng.random(shape) > choose(rng, [0.3, 0.02, 0.001])
    elif name == "lattice":
        x = np.ones(shape, bool)
        x[tuple(slice(None, None, choose(rng, [2, 6, 40, 130])) for _ in shape)] = False
    else:
        x = layout(name, shape)
    x.flat[rng.integers(x.size)] = False
    return x


def random_lines(rng):
    """Shapes with lines that are long or short, many or few, and side by side or not."""
    sides = choose(
        rng,
        [
            [(1, 3000)],
            [(256, 400), (8, 70)],
            [(256, 1200), (1, 7)],
            [(60, 140), (520, 600)],
            [(2, 5), (50, 130), (30, 70)],
            [(8, 12), (256, 300), (1, 7)],
            [(1, 4), (3, 9), (33, 70), (2, 9)],
        ],
    )
    return tuple(rng.permutation([rng.integers(low, high) for low, high in sides]).tolist())


def check(cuda, x, spacing=None, **options):
    """Distances alone, indices alone and both together take different passes."""
    lengths, nearest = (
        on_cpu(edt, x, spacing, **options),
        on_cpu(edt, x, spacing, False, True, **options),
    )
    assert_same(cuda.call(edt, x, spacing, **options), lengths)
    assert_same(cuda.call(edt, x, spacing, False, True, **options), nearest)
    for found, expected in zip(
        edt(cuda.put(x), spacing, True, True, **options), (lengths, nearest), strict=True
    ):
        assert_same(cuda.get(found), expected)
    return lengths, nearest


def check_with_scipy(cuda, x, spacing=None):
    lengths, nearest = check(cuda, x, spacing)
    expected, expected_nearest = ndimage.distance_transform_edt(x, spacing, return_indices=True)
    np.testing.assert_allclose(lengths, expected, rtol=1e-15)
    if spacing is None or all(isinstance(step, int) for step in spacing):
        assert_same(nearest, expected_nearest)


def random_steps(rng, ndim):
    """Spacings for int32 fields, for exact float64 ones, and for those that round, with ties and without."""
    steps = choose(rng, [[1], [1, 2, 3], [1, 40, 300], [2.0, 0.8286], [THIRD, 1.0], [math.pi, math.e, 1.0]])
    return tuple(choose(rng, steps) for _ in range(ndim))


@given(generators)
def test_distances_and_indices(cuda, rng):
    x = random_mask(rng, random_lines(rng))
    check_with_scipy(cuda, x, random_steps(rng, x.ndim))


@given(generators)
def test_limits_batches_and_labels(cuda, rng):
    x = random_mask(rng, random_lines(rng))
    axes = [axis for axis in range(x.ndim) if rng.random() < 0.8] or [0]
    spacing, most = random_steps(rng, len(axes)), choose(rng, [0, 3, 30, 70, 1000])
    check(cuda, x, spacing, axes=axes, max_distance=most, dtype="float32")
    labels = np.asfortranarray(np.where(x, 0, rng.integers(1, 250, x.shape)), choose(rng, ["u1", "i4"]))
    expected = on_cpu(volmorph.expand_labels, labels, most, spacing, axes=axes)
    assert_same(cuda.call(volmorph.expand_labels, labels, most, spacing, axes=axes), expected)


@given(generators)
def test_steps_and_their_indices(cuda, rng):
    x, metric = random_mask(rng, random_lines(rng)), choose(rng, ["taxicab", "chessboard"])
    steps, nearest = map(cuda.get, cdt(cuda.put(x), metric, return_indices=True))
    assert_same(steps, ndimage.distance_transform_cdt(x, metric))
    assert_same(nearest, on_cpu(cdt, x, metric, False, True))


@given(generators)
def test_a_sweep_takes_the_first_of_the_least(cuda, rng):
    """Against the definition, on fields of any heights, which the sweep must leave as they are."""
    shape = choose(rng, [(1, 300, 9), (9, 280, 1), (2, 70, 40), (3, 20, 2)])
    kind = choose(rng, [Kind.EUCLIDEAN, Kind.EUCLIDEAN, Kind.TAXICAB, Kind.CHESSBOARD])
    weight = choose(rng, [1, 9, 2**13, 2**17, 2**28]) if kind == Kind.EUCLIDEAN else 1
    far = choose(rng, [50, 2**23 - 1, 2**23, 2**30 - 1, 2**40])
    metric = Metric(kind, (1, weight, 1), 1, far)
    heights = np.maximum(choose(rng, [4, 300, far]) - rng.integers(0, choose(rng, [4, 3000, far]), shape), 0)
    heights = np.where(rng.random(shape) < choose(rng, [1, 0.3, 0.01]), np.minimum(heights, far), far)
    steps = abs(np.subtract.outer(*[np.arange(shape[1])] * 2))[:, :, None]
    ways = weight * steps**2 if kind == Kind.EUCLIDEAN else steps
    seen = (np.maximum if kind == Kind.CHESSBOARD else np.add)(heights[:, None], ways)
    start, load = heights.astype(metric.dtype), np.indices(shape, np.int32)[1]
    held = cuda.put(start)
    values, moved = map(cuda.get, field.carried(metric, [1], -1, held, cuda.put(load)))
    assert_same(values, np.minimum(seen.min(2), far).astype(metric.dtype))
    assert_same(moved, np.where(values < far, seen.argmin(2), -1).astype(np.int32))
    assert_same(cuda.get(field.continued(metric, [1], held)), values)
    assert_same(cuda.get(held), start)


@pytest.mark.parametrize(
    ("shape", "spacing", "route"),
    [
        pytest.param((40, 9000), None, "transpose<uint32|transpose<uint16|scan_rows", id="long rows"),
        pytest.param((300, 20), None, "band_envelopes|envelope<.*true", id="few lines"),
        pytest.param((600, 70), None, "search<.*int16|envelope<.*int16, false", id="many lines"),
        pytest.param((20, 30, 40), (THIRD, 1.0, 1.0), "scan_columns|transpose<uint64", id="a third"),
        pytest.param((4000, 9), None, "search<.*int16|envelope<.*int16", id="values beyond a key"),
        pytest.param((2**15, 2), None, "trace_indices<int16", id="the longest short offsets"),
        pytest.param((2, 2**15 + 1), None, "trace_indices<int32", id="the shortest long offsets"),
    ],
)
def test_each_route_is_taken(harness, shape, spacing, route):
    x = layout("corner", shape)
    for mask in (x, np.flip(x)):
        check_with_scipy(Backend("harness"), mask, spacing)
    for name in route.split("|"):
        assert any(re.match(name, kernel.name) for kernel in harness.launched), name


@pytest.mark.parametrize("length", [15, 16, 32, 33, 1024, 1025, 2**15, 2**15 + 70])
@pytest.mark.parametrize("axis", [0, 1])
def test_zeros_are_found_through_every_level_of_the_tree(cuda, length, axis):
    rng = np.random.default_rng(length)
    x = np.ones((6, length), bool)
    x[0, 0] = x[1, -1] = x[2, [0, -1]] = x[3, rng.integers(length, size=3)] = x[4, ::1056] = False
    lengths, _ = check(cuda, np.moveaxis(x, 1, axis), axes=[axis])
    expected = [ndimage.distance_transform_edt(row) if not row.all() else row * np.inf for row in x]
    assert_same(np.moveaxis(lengths, axis, 1), np.array(expected))


def test_positions_of_64_bits(cuda, monkeypatch):
    monkeypatch.setattr(trace, "index_dtype", lambda _: np.dtype(np.int64))
    x = layout("few", (9, 20, 33))
    check(cuda, x, max_distance=9)
    shape = (3000, 5000, 2**30)
    flat = np.random.default_rng(0).integers(math.prod(shape), size=100)
    found = cuda.get(field.coordinates(shape, cuda.put(np.append(flat, -1))))
    assert_same(found, np.column_stack([np.unravel_index(flat, shape), [-1] * 3]).astype(np.int32))


@pytest.mark.parametrize(
    ("shape", "options", "launches", "voxel_bytes"),
    [
        ((48, 48, 48), {"dtype": "f4"}, 9, 9),
        ((48, 48, 48), {"return_distances": False, "return_indices": True}, 12, 29),
        ((48, 48, 48), {"return_indices": True}, 14, 37),
        ((48, 48, 48), {"dtype": "f4", "sampling": (THIRD, 1, 1)}, 11, 17),
        ((8, 16384), {"dtype": "f4"}, 6, 9),
        ((400, 300), {"dtype": "f4"}, 7, 13),
    ],
)
def test_few_launches_no_waits_and_little_memory(cupy, pretend, shape, options, launches, voxel_bytes):
    x = cupy.asarray(layout("few", shape))
    pretend.empty_pools()
    with pretend.counting() as counts:
        edt(x, **options)
    assert (counts.waits, counts.bus) == (0, 0)
    assert counts.launches <= launches
    assert counts.pool <= voxel_bytes * x.size


@pytest.mark.parametrize("step", [1, THIRD])
@pytest.mark.parametrize("shape", [(40, 40, 40), (300, 260), (30, 700, 3), (4,) * 8])
def test_stencils_keep_within_the_planners_figures(cupy, pretend, shape, step):
    metric = Metric.of(Kind.EUCLIDEAN, shape, (step,) + (1,) * (len(shape) - 1))
    x, load = cupy.asarray(layout("few", shape)), cupy.asarray(np.ones(shape, np.uint8))
    for stencil, inputs in (
        (field_stencil(metric, shape), [x]),
        (carry_stencil(metric, shape, 0, load.dtype), [x, load]),
    ):
        pretend.empty_pools()
        with pretend.counting() as counts:
            stencil.function(*inputs)
        planned = len(inputs) + stencil.dtype.itemsize + stencil.extra_bytes
        assert len(inputs) * x.size + counts.pool <= GPU_SLACK * planned * x.size
