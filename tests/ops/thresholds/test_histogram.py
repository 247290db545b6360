import tracemalloc
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings

import volmorph
from tests import cases
from tests.cases import DTYPES, assert_same, choose, generators
from volmorph.graph.executors.tree_reduce import FAN_IN, Tree
from volmorph.graph.passes.summaries import Reduce
from volmorph.graph.reporting.progress import observed_by


def by_searching(values, edges):
    inside = values[(values >= edges[0]) & (values <= edges[-1])]
    return np.bincount(
        np.minimum(np.searchsorted(edges, inside, "right") - 1, len(edges) - 2), minlength=len(edges) - 1
    )


@given(rng=generators)
def test_counts_equal_numpys_for_every_dtype_chunking_and_mask(backend, rng):
    ndim, dtype = int(rng.integers(1, 4)), choose(rng, DTYPES)
    x = cases.random_values(rng, cases.random_shape(rng, ndim, least=2), dtype, full_range=True)
    if x.dtype.kind == "f":
        x.flat[1:][::7] = 0
        x.flat[rng.integers(1, x.size, 3)] = np.nan, np.inf, -np.inf
    mask = rng.random([choose(rng, [1, n, n]) for n in x.shape][rng.integers(ndim) :]) < 0.7
    mask.flat[0] = True
    mask = choose(rng, [None, mask, (mask * 3).astype(choose(rng, ["u1", "f4", ">i8"]))])
    valid = x[np.isfinite(x) & (True if mask is None else mask != 0)]
    bins = choose(rng, [1, 7, 16, [-50, 0, 0.5, 3, 1e30]])
    span = choose(rng, [None, None, (-64, 96), (0.1, 1e4)])
    expected = np.histogram(valid.astype("u1" if dtype == "?" else dtype), bins, span)
    if dtype == "f2":  # NumPy's own counts disagree with its edges here
        expected = by_searching(valid.astype("f8"), expected[1].astype("f8")), expected[1]
    chunks = cases.random_chunks(rng, x.shape)
    kinds = [lambda a: a, lambda a: da.from_array(a, 3), lambda a: cases.volume_of(a, (2,) * a.ndim)]
    with volmorph.config.set(block_memory=max(x.nbytes // 3, 64)):
        for array in (backend.put(x), da.from_array(x, chunks), cases.volume_of(x, chunks)):
            counts, edges = volmorph.histogram(
                array, bins, span, mask if mask is None else choose(rng, kinds)(mask)
            )
            assert_same(counts, expected[0])
            assert_same(edges, expected[1])


@pytest.mark.parametrize("bins", [10, 1000, 2**15, 2**18])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f4", 0.1, 0.7), ("f8", -1e-3, 977.3), ("f4", 0, 2.0**-127), ("i4", -7, 10**6)],
)
def test_values_on_and_beside_every_edge(backend, bins, dtype, low, high):
    edges = np.histogram_bin_edges(np.array([low, high], dtype), bins)
    x = np.concatenate([edges, np.nextafter(edges, -np.inf)[1:], np.nextafter(edges, np.inf)[:-1]]).astype(
        dtype
    )
    x = x[:: 1 + bins // 5000]
    counts, found = volmorph.histogram(backend.put(x), bins, (x.dtype.type(low), x.dtype.type(high)))
    assert_same(found, edges)
    assert_same(counts, by_searching(x, edges))


def test_ranges_that_numpy_cannot_cut(backend):
    assert volmorph.histogram(backend.put(np.array([-3e38, 0, 3e38], "f4")), 2)[0].tolist() == [1, 2]
    assert volmorph.histogram(backend.put(np.array([1, 2], "f2")), 4096)[0][[0, -1]].tolist() == [1, 1]
    assert volmorph.histogram(backend.put(np.array([-np.inf, -1, 5, np.inf])), [-np.inf, 0, np.inf])[
        0
    ].tolist() == [1, 1]
    assert volmorph.histogram(backend.put(np.ones(3)), 2, (5, 6))[0].tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [">u2", ">f4"])
def test_a_mask_and_a_copy_are_never_made_whole(dtype):
    x, mask = np.ones((256, 512, 512), dtype)[:, ::-1], np.eye(512, dtype="f4")
    volmorph.histogram(x[:1], mask=mask)
    tracemalloc.start()
    with (
        volmorph.config.set(device="cpu"),
        mock.patch("volmorph.ops.core.dispatch.local_threads", return_value=2),
    ):
        counts, _ = volmorph.histogram(x, mask=mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts.sum() == 256 * 512
    assert peak < x.size / 2


@pytest.mark.parametrize(
    ("dtype", "span", "passes"), [("u2", None, 1), ("f2", None, 1), ("f4", None, 2), ("f4", (0, 9), 1)]
)
def test_passes(dtype, span, passes):
    names = []
    with observed_by(lambda name, _: names.append(name) or (lambda _: None)):
        volmorph.histogram(cases.volume_of(np.arange(9).astype(dtype), (2,)), range=span)
    assert len(names) == passes


def test_on_a_cluster_counts_are_combined_on_the_workers(client, tmp_path, monkeypatch):
    x = cases.random_values(np.random.default_rng(0), (20, 20, 20), "f4")
    volume = volmorph.save(x, tmp_path / "x.zarr", chunks=5)
    monkeypatch.setattr("volmorph.graph.executors.dispatch._BATCH_SECONDS", 600)
    gathered = mock.patch.object(Reduce, "add", autospec=True, side_effect=Reduce.add)
    with volmorph.config.set(block_memory=2000), gathered as fetches:
        counts, _ = volmorph.histogram(volume, mask=volume > 0)
    assert fetches.call_count == 2
    assert_same(counts, np.histogram(x[x > 0], 256)[0])
    with volmorph.config.set(block_memory=2000), pytest.raises(ZeroDivisionError):
        volmorph.histogram(volmorph.map_windows(lambda w: 1 // 0, volume, 0, dtype="u1"))


def test_the_tree_holds_few_results():
    widths = []
    tree = Tree(lambda parts: widths.append(len(parts)) or sum(parts))
    for number in range(1000):
        tree.add(number)
    assert tree.result() == sum(range(1000))
    assert max(widths) < 3 * FAN_IN


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": np.zeros(4)}, "mask is empty"),
        ({"mask": np.zeros(4), "range": (0, 1)}, "mask is empty"),
        ({"x": np.full(4, np.nan)}, "every voxel is NaN"),
        ({"x": np.ones((0, 4))}, "no voxels"),
        ({"mask": np.ones(3)}, r"\(3,\) does not broadcast"),
        ({"mask": np.ones((2, 3, 4))}, "does not broadcast"),
        ({"bins": 0}, "bins must be at least 1"),
        ({"bins": 10**9}, "over the limit"),
        ({"bins": [2, 1]}, "increasing"),
        ({"range": (2, 1)}, "finite and increasing"),
    ],
)
def test_errors_name_the_cause(backend, dtype, arguments, message):
    arguments = {"x": np.ones((3, 4)), **arguments}
    with pytest.raises(ValueError, match=message):
        volmorph.histogram(**arguments | {"x": backend.put(arguments["x"].astype(dtype))})


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_more_than_four_billion_voxels_in_one_bin(client, dtype):
    def block():
        voxels = np.zeros((64, 512, 512), dtype)
        voxels[0, 0, :3] = 5, 9, 9
        return voxels

    x = da.map_blocks(block, chunks=((64,) * 66, (512,) * 2, (512,) * 2), meta=np.empty((0, 0, 0), dtype))
    counts, _ = volmorph.histogram(x, 3)
    assert counts.tolist() == [x.size - 3 * 264, 264, 2 * 264]
    assert counts[0] > 2**32


def test_64_bit_integers_between_integer_edges(backend):
    x = backend.put(np.array([-1, 2**53, 2**53 + 1, 2**63 - 1]))
    assert volmorph.histogram(x, [0, 2**53 + 1, 2**54])[0].tolist() == [1, 1]
    assert volmorph.histogram(x, np.array([2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1], "u8"))[0].tolist() == [
        1,
        1,
        0,
    ]
    for dtype, top in (("i8", 2**63 - 1), ("u8", 2**64 - 1)):
        assert volmorph.threshold_otsu(backend.put(np.array([top - 9, top - 8, top], dtype))) == top - 8
    assert backend.call(volmorph.classify, np.array([2.0**53]), 2**53 + 1).tolist() == [0]


def test_dask_axes_of_length_one_with_empty_chunks():
    mask = da.ones((1, 4), chunks=((0, 1), 2))
    assert volmorph.histogram(da.ones((3, 4), chunks=2), 1, mask=mask)[0].tolist() == [12]
    assert volmorph.cylinder_mask(da.ones((1, 4, 4), chunks=((1, 0), 2, 2))).compute().shape == (1, 4, 4)


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match="masked array"):
        volmorph.histogram(np.ma.masked_greater([1, 2, 99], 50))


@settings(max_examples=60)
@given(rng=generators)
def test_edges_of_the_datas_own_range_have_numpys_bits(backend, rng):
    """From subnormal to nearly infinite, with a value on and beside each edge."""
    dtype, bins = (
        np.dtype(choose(rng, ["f4", "f4", "f8", "i4", "u4", "i8", "u8"])),
        int(2 ** rng.uniform(0, 10)),
    )
    if dtype.kind == "f":
        info = np.finfo(dtype)
        size = 2 ** choose(rng, [0, info.minexp - 8.0, rng.uniform(info.minexp, info.maxexp - 3)])
        low = choose(rng, [-0.0, -size * rng.random(), size * rng.random(), size * 0.999])
        ends = np.array([low, size], dtype)
    else:
        ends = np.sort(cases.random_values(rng, 2, dtype))
    try:
        edges = np.histogram_bin_edges(ends, bins)
    except ValueError:
        edges = np.histogram_bin_edges(ends.astype("f8"), bins)
    near = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    x = np.concatenate([ends, near[(near > ends[0]) & (near < ends[1])].astype(dtype)])
    counts, found = volmorph.histogram(backend.put(rng.permutation(x)), bins)
    assert (found.dtype, found.tobytes()) == (edges.dtype, edges.tobytes())
    assert_same(counts, by_searching(x, edges))


@pytest.mark.parametrize(
    "function", [volmorph.histogram, volmorph.threshold_otsu, volmorph.multi_threshold_otsu]
)
@pytest.mark.parametrize("tile", [2**27, 1000])
def test_a_gpu_makes_the_edges_itself_and_is_waited_for_once(harness, monkeypatch, function, tile):
    monkeypatch.setattr("volmorph.kernels.histogram.cuda.kernels.TILE", tile)
    x = cases.random_values(np.random.default_rng(0), (5, 700), "f4")
    x[0] = np.nan
    with volmorph.config.set(device="cpu"):
        expected = function(x)
    np.testing.assert_equal(function(harness.upload_table(x)), expected)
    assert harness.downloads == 1


@pytest.mark.parametrize("bins", [2**16, 2**16 + 1])
def test_the_most_bins_that_a_gpu_cuts(backend, bins):
    x = cases.random_values(np.random.default_rng(0), 3000, "f8")
    np.testing.assert_equal(volmorph.histogram(backend.put(x), bins), np.histogram(x, bins))


@pytest.mark.parametrize("bins", [64, 2**18])
def test_values_just_outside_the_range_count_nowhere(backend, bins):
    x = np.array([-1.5, -0.5, 0.5, bins - 0.5, bins + 0.5, bins + 1.5, 2.0**31 - 0.5, 1e300])
    counts, _ = volmorph.histogram(backend.put(x), bins, (0, bins))
    assert (counts.sum(), counts[0], counts[-1]) == (2, 1, 1)
