import json
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import tensorstore as ts
import zarr
from hypothesis import given
from scipy import ndimage

import volmorph
from benchmarks import declared
from tests import cases
from tests.cases import assert_same, choose, generators
from volmorph.graph.nodes.constants import EmptySpace
from volmorph.graph.nodes.nodes import Applied, Stored
from volmorph.graph.passes.sinks import Deliver
from volmorph.storage.base.rescale import rescaled
from volmorph.storage.base.sightings import sighted
from volmorph.volume import node_of
from volmorph.windows import coarser, contains, size_of, tiles

pytestmark = pytest.mark.wide

SHAPE, CHUNKS = (48, 40, 48), (8, 8, 8)
OBJECT = np.s_[16:28, 8:20, 24:32]


@pytest.fixture(autouse=True)
def small_blocks():
    with volmorph.config.set(block_memory="200KiB", device="cpu"):
        yield


def sparse(path, array, chunks=CHUNKS, fill=0, **options):
    """zarr-python writes no chunk that holds just the fill value."""
    stored = zarr.create_array(
        path, shape=array.shape, dtype=array.dtype, chunks=chunks, fill_value=fill, overwrite=True, **options
    )
    stored[...] = array
    return volmorph.open(path)


def one_object(fill=0, dtype="u2"):
    array = np.full(SHAPE, fill, dtype)
    array[OBJECT] = np.random.default_rng(0).integers(1, 60000, array[OBJECT].shape)
    return array


@pytest.fixture
def reads():
    with mock.patch.object(Stored, "compute", autospec=True, side_effect=Stored.compute) as calls:
        yield lambda: sum(size_of(call.args[1]) for call in calls.call_args_list)


@given(rng=generators)
def test_what_a_stencil_says_of_a_constant_is_what_scipy_computes(rng):
    shape = tuple(rng.integers(1, 12, 2))
    x = np.full(shape, choose(rng, [0, 3, 0.1]), "f4")
    border = {"mode": choose(rng, [*cases.MODES, "wrap"]), "cval": choose(rng, [0, 3, 7])}
    name, options = choose(
        rng,
        [
            ("grey_erosion", {"footprint": cases.random_mask(rng, 2), **border}),
            ("gaussian_filter", {"sigma": 0.7, **border}),
            ("median_filter", {"size": 3, "origin": (1, 0), **border}),
            ("binary_closing", {"border_value": rng.integers(2), "iterations": 2}),
        ],
    )
    node = node_of(getattr(volmorph, name)(cases.volume_of(x, shape), **options))
    expected = getattr(ndimage, name)(x, **options)
    assert isinstance(node, Applied)
    for window in tiles(shape, rng.integers(1, 6, 2)):
        values = np.unique(expected[window])
        assert node.constant(window, [x[0, 0]]) == (values[0] if len(values) == 1 else None)


@given(rng=generators)
def test_random_chains_on_sparse_stores_equal_scipy(rng, tmp_path_factory):
    folder, shape, fill = tmp_path_factory.mktemp("sparse"), (70, 61), choose(rng, [0, 0, 5])
    x = np.full(shape, fill, "i4")
    for corner in rng.integers(0, 60, (rng.integers(3), 2)):
        x[corner[0] : corner[0] + 5, corner[1] : corner[1] + 9] = rng.integers(1, 99)
    expected, lazy = [x], [sparse(folder / "x.zarr", x, tuple(rng.integers(3, 20, 2).tolist()), fill)]
    for _ in range(rng.integers(1, 4)):
        name = choose(rng, ["grey_erosion", "grey_dilation", "white_tophat"])
        options = {"footprint": cases.random_mask(rng, 2), "mode": choose(rng, [*cases.MODES, "wrap"])}
        options["cval"], other, step = choose(rng, [0, 9]), rng.integers(len(lazy)), choose(rng, [1, 1, -1])
        for module, steps in ((ndimage, expected), (volmorph, lazy)):
            steps.append(getattr(module, name)(steps[-1], **options) + 2 * steps[other][::step])
    with volmorph.config.set(block_memory=choose(rng, ["8KiB", "32KiB", "1MiB"])):
        assert_same(np.asarray(lazy[-1]), expected[-1])
        volmorph.save(lazy[-1], folder / "y.zarr", chunks=tuple(rng.integers(3, 20, 2).tolist()))
        counts, edges = volmorph.histogram(lazy[-1], bins=7, range=(-50, 300))
    assert_same(zarr.open_array(folder / "y.zarr")[:], expected[-1])
    assert counts.tolist() == np.histogram(expected[-1], edges)[0].tolist()


@pytest.mark.parametrize("case", declared.cases().values(), ids=declared.cases())
def test_every_operator_gives_the_same_as_if_nothing_were_skipped(case, tmp_path):
    volumes, results = case.volumes(one_object()), []
    for way in ("absent", "stored", "computed"):
        folder = tmp_path / way
        paths = {name: folder / f"{name}.zarr" for name in volumes}
        for name, x in volumes.items():
            sparse(paths[name], x, (16, 8, 16)[: x.ndim], config={"write_empty_chunks": way == "stored"})
        unknown = mock.patch.object(EmptySpace, "under", return_value=None)
        with volmorph.config.set(block_memory="400KiB"), unknown if way == "computed" else nullcontext():
            volmorph.run(case.recipe(paths, folder))
        table = folder / "result.csv"
        results.append(table.read_bytes() if table.exists() else zarr.open_array(folder / "result.zarr")[:])
    for result in results[:2]:
        assert_same(np.asarray(result), np.asarray(results[2]))


@given(rng=generators)
def test_the_constant_files_in_a_window_are_sighted(rng):
    shape, unit = tuple(rng.integers(1, 14, 2).tolist()), tuple(rng.integers(1, 5, 2).tolist())
    x = np.where(rng.random(shape) < 0.15, np.float32(-0.0), np.float32(choose(rng, [0, np.nan])))
    window = choose(rng, list(tiles(shape, rng.integers(3, 14, 2))))
    expected = {
        (x[file].flat[0].tobytes(), coarser(file, unit)[0].start, coarser(file, unit)[1].start)
        for file in tiles(shape, unit)
        if contains(window, file) and len(np.unique(x[file].view("u4"))) == 1
    }
    found = sighted(x[window].copy(), window, shape, unit)
    assert {(each.value, *index) for each in found for index in each.indices} == expected


@pytest.mark.parametrize("on_cluster", [False, True])
def test_what_one_pass_found_constant_the_next_does_not_read(tmp_path, request, on_cluster):
    x = one_object(-1024, "i2")
    x[:8, :8, :8] = 5
    sparse(tmp_path / "x.zarr", x)
    if on_cluster:
        request.getfixturevalue("client")
    recipe = {"inputs": {"x": str(tmp_path / "x.zarr")}, "steps": {"y": {"op": "binarize"}}}
    volmorph.run(recipe | {"outputs": {"y": str(tmp_path / "y.zarr")}}, report=tmp_path / "report.json")
    counting, writing = json.loads((tmp_path / "report.json").read_text())["passes"]
    assert counting["tasks_constant"] == 0 < writing["tasks_constant"]
    assert_same(zarr.open_array(tmp_path / "y.zarr")[:], volmorph.binarize(x))


@pytest.mark.parametrize("fill", [0, 7])
@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (16, 8, 16)}], ids=str)
def test_empty_space_is_not_read(tmp_path, fill, options):
    x = one_object(fill)
    smooth = volmorph.gaussian_filter(sparse(tmp_path / "x.zarr", x, fill=fill, **options), 0.5)
    assert_same(np.asarray(volmorph.save(smooth, tmp_path / "y.zarr")), ndimage.gaussian_filter(x, 0.5))
    with mock.patch.object(Stored, "compute", autospec=True, side_effect=Stored.compute) as calls:
        assert volmorph.threshold_otsu(smooth) == volmorph.threshold_otsu(ndimage.gaussian_filter(x, 0.5))
    assert 0 < sum(size_of(call.args[1]) for call in calls.call_args_list) < x.size / 4


def test_n5_has_empty_space_too(tmp_path, reads):
    x = one_object()
    metadata = {"dimensions": SHAPE[::-1], "blockSize": CHUNKS, "dataType": "uint16"}
    spec = {"driver": "n5", "kvstore": f"file://{tmp_path}/x.n5", "metadata": metadata}
    ts.open(spec, create=True).result().T[OBJECT] = x[OBJECT]
    assert_same(np.asarray(volmorph.open(tmp_path / "x.n5") + 1), x + 1)
    assert reads() < x.size / 4


@pytest.mark.parametrize("fill", [np.nan, -0.0, 0.1])
def test_floats_keep_their_bits_and_their_sums(tmp_path, fill):
    x = one_object(fill, "f4")
    lazy = sparse(tmp_path / "x.zarr", x, fill=fill)
    volmorph.save(lazy * np.float32(3), tmp_path / "y.zarr")
    assert zarr.open_array(tmp_path / "y.zarr")[:].tobytes() == (x * np.float32(3)).tobytes()
    assert repr(volmorph.class_statistics(lazy, [500])) == repr(volmorph.class_statistics(x, [500]))


def test_zeros_are_not_even_handed_to_the_writer_at_any_level(tmp_path):
    x = np.zeros((256, 256, 256), "u1")
    x[:9, :9, :9] = 5
    lazy = sparse(tmp_path / "x.zarr", x, (32, 32, 32))
    with mock.patch.object(Deliver, "result", autospec=True, side_effect=Deliver.result) as calls:
        volmorph.save(lazy, tmp_path / "y.ome.zarr", chunks=32)
    assert sum(size_of(call.args[2]) for call in calls.call_args_list) < x.size / 16
    volmorph.save(x, tmp_path / "z.ome.zarr", chunks=32)
    ours, whole = (zarr.open_group(tmp_path / name) for name in ("y.ome.zarr", "z.ome.zarr"))
    assert len(list(whole)) > 1
    for level in whole:
        assert_same(ours[level][:], whole[level][:])


def test_a_function_of_the_user_sees_every_block_and_nothing_else(tmp_path):
    seen = []
    lazy = sparse(tmp_path / "x.zarr", one_object())
    np.asarray(volmorph.map_windows(lambda block: seen.append(block.size) or block, lazy, 0, dtype="u2"))
    assert sum(seen) == np.prod(SHAPE)


def test_chunks_by_two_kinds_of_name_are_never_taken_for_absent(tmp_path, reads):
    x = one_object()
    sparse(tmp_path / "x.zarr", x, zarr_format=2)
    (tmp_path / "x.zarr/0/0").mkdir(parents=True)
    (tmp_path / "x.zarr/0/0/0").write_bytes(b"")
    assert_same(np.asarray(volmorph.open(tmp_path / "x.zarr")), x)
    assert reads() == x.size


def test_a_chunk_written_after_one_run_is_read_by_the_next(tmp_path):
    x = one_object()
    lazy = sparse(tmp_path / "x.zarr", x) + 1
    assert_same(np.asarray(lazy), x + 1)
    zarr.open_array(tmp_path / "x.zarr")[0, 0, 0] = x[0, 0, 0] = 9
    assert_same(np.asarray(lazy), x + 1)


def test_a_chunk_that_appears_during_a_run_is_not_taken_for_the_fill_value(tmp_path):
    x, under = one_object(7), EmptySpace.under
    lazy = sparse(tmp_path / "x.zarr", x, fill=7)

    def after_a_write(*arguments):
        zarr.open_array(tmp_path / "x.zarr")[0, 0, 0] = 9
        return under(*arguments)

    with mock.patch.object(EmptySpace, "under", after_a_write):
        assert_same(np.asarray(lazy)[8:], x[8:])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("?", True), ("u8", 2**64 - 1), ("i2", None), ("f2", np.nan), ("f8", -np.inf), ("c16", 1 - 2j)],
)
def test_empty_space_holds_what_zarr_reads_there(tmp_path, version, dtype, fill):
    stored = zarr.create_array(
        tmp_path, shape=SHAPE, dtype=dtype, chunks=CHUNKS, fill_value=fill, zarr_format=version
    )
    stored[OBJECT] = 0 if fill else 3
    assert np.asarray(volmorph.open(tmp_path)).tobytes() == stored[:].tobytes()


def test_empty_space_is_rescaled_too(tmp_path, reads):
    x = one_object(7)
    source = rescaled(node_of(sparse(tmp_path / "x.zarr", x, fill=7)).source, 2, -1024)
    assert_same(np.asarray(volmorph.Volume(Stored.of(source))), x.astype("i4") * 2 - 1024)
    assert reads() < x.size / 4


def test_a_lost_chunk_is_still_reported(tmp_path):
    volmorph.save(one_object(), tmp_path / "x.zarr", chunks=CHUNKS)
    (tmp_path / "x.zarr/c/2/1/3").unlink()
    with volmorph.config.set(missing_chunks="error"), pytest.raises(OSError, match="c/2/1/3"):
        volmorph.threshold_otsu(volmorph.open(tmp_path / "x.zarr"))


def test_a_run_that_resumes_counts_empty_space_once(tmp_path):
    x = one_object(7)
    sparse(tmp_path / "x.zarr", x, fill=7)
    recipe = {
        "inputs": {"x": str(tmp_path / "x.zarr")},
        "steps": {"y": {"op": "grey_dilation", "size": 3}, "z": {"op": "binarize"}},
        "outputs": {"z": str(tmp_path / "z.zarr")},
    }
    with (
        mock.patch("volmorph.graph.passes.summaries.Reduce.finish", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        volmorph.run(recipe)
    volmorph.run(recipe, report=tmp_path / "report.json")
    first, _ = json.loads((tmp_path / "report.json").read_text())["passes"]
    assert first["tasks_resumed"] == first["tasks"]
    y = ndimage.grey_dilation(x, 3)
    assert_same(zarr.open_array(tmp_path / "z.zarr")[:], volmorph.binarize(y))


def test_on_a_cluster(client, tmp_path):
    x = one_object(7)
    lazy = volmorph.grey_dilation(sparse(tmp_path / "x.zarr", x, fill=7), 3)
    assert_same(np.asarray(volmorph.save(lazy, tmp_path / "y.zarr")), ndimage.grey_dilation(x, 3))


def test_on_a_gpu(harness, tmp_path):
    x = one_object(7)
    with volmorph.config.set(device="cuda"):
        lazy = volmorph.grey_dilation(sparse(tmp_path / "x.zarr", x, fill=7), 3)
        assert_same(np.asarray(volmorph.save(lazy, tmp_path / "y.zarr")), ndimage.grey_dilation(x, 3))
    assert harness.uploads
