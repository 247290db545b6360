import inspect
import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import DTYPES, assert_same, choose, generators, stored, volume_of
from tests.ops import layouts
from tests.ops.layouts import assert_whole_and_in_blocks, in_blocks
from volmorph.graph.executors.workers import Threads
from volmorph.graph.reporting.progress import observed_by
from volmorph.kernels.core import threads
from volmorph.kernels.labels import components
from volmorph.ops.labels import numbering
from volmorph.ops.labels.label import label, lazy_label

X = np.random.default_rng(0).random((9, 10, 11)) < 0.3
LABELS, COUNT = ndimage.label(X)


@pytest.fixture(autouse=True)
def _small_blocks():
    with volmorph.config.set(block_memory=2000):
        yield


def test_signature_is_scipys():
    *shared, labels, axes = inspect.signature(label).parameters.values()
    assert [parameter.name for parameter in shared] == list(inspect.signature(ndimage.label).parameters)
    assert [(p.name, p.kind) for p in (labels, axes)] == [(n, axes.KEYWORD_ONLY) for n in ("labels", "axes")]


@given(rng=generators)
def test_chunked_equals_whole_equals_scipy(backend, rng):
    x = layouts.random_mask(rng)
    structure = layouts.random_connectivity(rng, x.ndim)
    expected, count = ndimage.label(x, structure)
    values = (x * -4).astype(choose(rng, DTYPES if backend.name == "cpu" else ["?", "u1"]))
    labels, found = label(backend.put(values), structure)
    assert_same(backend.get(labels), expected)
    assert (found, type(found)) == (count, int)
    assert_same(in_blocks(lazy_label, values, cases.random_chunks(rng, x.shape), structure), expected)


@pytest.mark.parametrize("structure", [None, "box:3"])
@pytest.mark.parametrize("layout", [layouts.winding, layouts.checkerboard, layouts.cavity])
def test_hard_layouts(backend, layout, structure):
    x = layout((11, 13, 131))
    expected, count = ndimage.label(x, structure and np.ones((3, 3, 3)))
    assert count == 1 or layout is not layouts.winding
    assert_whole_and_in_blocks(backend, lazy_label, x, (4, 5, 65), expected, structure)


@pytest.mark.parametrize("flip", [(), (0,), (1,), (2,)])
def test_objects_that_meet_only_at_a_corner_of_blocks(backend, flip):
    x = np.zeros((4, 4, 4), bool)
    x[1, 1, 1] = x[2, 2, 2] = True
    x = np.flip(x, flip)
    assert in_blocks(lazy_label, x, (2, 2, 2), "box:3").max() == 1
    assert in_blocks(lazy_label, x, (2, 2, 2), "ball:1.5").max() == 2


def test_small_cases(backend):
    x = np.array([[0, 0, 0, 1], [1, 0, 0, 0]])
    assert_whole_and_in_blocks(backend, lazy_label, x, (2, 2), np.array([[0, 0, 0, 1], [2, 0, 0, 0]], "i4"))
    x = np.diag(np.array([0, 1, 1, 0], "i4"))
    assert_whole_and_in_blocks(backend, lazy_label, x, (2, 2), x, "box:3")


def test_chunks_of_one_voxel():
    x = X[:3, :4, :4]
    assert_same(in_blocks(lazy_label, x, (1, 1, 1), "ball:1.5"), ndimage.label(x, volmorph.ball(1.5))[0])


def test_slice_by_slice():
    structure = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    assert_same(in_blocks(lazy_label, X, (4, 4, 4), "box:1,3,3"), ndimage.label(X, structure)[0])


@pytest.mark.parametrize(
    "x", [np.ones((0, 3)), np.ones(()), np.zeros(()), np.zeros((3, 70)), np.ones((1, 1))]
)
def test_empty_and_without_axes(backend, x):
    expected, count = ndimage.label(x)
    for kind in (backend.put, da.from_array):
        labels, found = label(kind(x))
        assert_same(np.asarray(labels) if kind is da.from_array else backend.get(labels), expected)
        assert found == count


def test_every_kind(tmp_path, no_compute):
    strided = np.asfortranarray(X.astype(">f4"))
    strided.flags.writeable = False
    lazy = da.from_array(X, ((2, 1, 6), 4, 11))
    for x, kind in [(strided, np.ndarray), (lazy, da.Array), (stored(X, (4, 3, 5)), volmorph.Volume)]:
        labels, count = label(x)
        with no_compute():
            later = lazy_label(x)
        assert (type(labels), type(later), count) == (kind, kind, COUNT)
        assert_same(np.asarray(labels), LABELS)
        assert_same(np.asarray(later), LABELS)
    assert label(lazy)[0].chunks == lazy.chunks
    assert_same(np.asarray(pickle.loads(pickle.dumps(labels))[2:7, 3, ::2]), LABELS[2:7, 3, ::2])


def test_a_save_takes_two_passes(tmp_path):
    passes = []
    with observed_by(lambda name, _: passes.append(name) or (lambda _: None)):
        saved = volmorph.save(label(stored(X, (4, 3, 5)))[0], tmp_path / "out")
    assert passes == ["labelling", "writing"]
    assert_same(np.asarray(saved), LABELS)


def test_on_a_cluster(client, tmp_path):
    labels, count = label(stored(X, (4, 3, 5), tmp_path / "in"))
    assert count == COUNT
    assert_same(np.asarray(volmorph.save(labels, tmp_path / "out")), LABELS)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "u8", "f4"])
def test_output(backend, dtype):
    assert_whole_and_in_blocks(backend, lazy_label, X, (5, 5, 11), LABELS.astype(dtype), output=dtype)
    for x in (backend.put(X), volume_of(X, (5, 5, 11))):
        out = np.empty(X.shape, dtype)
        assert label(x, output=out) == COUNT
        assert_same(out, LABELS.astype(dtype))


def test_a_dtype_must_have_room():
    x = np.arange(512) % 2
    assert label(x[:510], output="u1")[0].max() == 255
    out = np.zeros(512, "u1")
    for call in (
        lambda: label(x, output=out),
        lambda: label(volume_of(x, (100,)), output="u1"),
        lambda: np.asarray(lazy_label(volume_of(x, (100,)), output="u1")),
    ):
        with pytest.raises(ValueError, match=r"uint8 is too small.* 256 objects; use output=int32"):
            call()
    assert not out.any()


def test_int64_where_the_count_needs_it(monkeypatch):
    monkeypatch.setattr(numbering, "largest_label", lambda dtype: 9 if dtype == "i4" else 2**63)
    for x in (X, volume_of(X, (5, 5, 5))):
        assert_same(np.asarray(label(x)[0]), LABELS.astype("i8"))
        with pytest.raises(ValueError, match="use output=int64"):
            np.asarray(lazy_label(x))


def test_runs_counted_in_64_bits(backend, monkeypatch):
    monkeypatch.setattr(components, "MOST_NARROW", 0)
    assert_whole_and_in_blocks(backend, lazy_label, X, (5, 5, 11), LABELS)


@pytest.mark.parametrize("count", [2, 7, 40])
def test_threads_join_their_pieces(monkeypatch, count):
    monkeypatch.setattr(threads, "BYTES_PER_THREAD", 1)
    monkeypatch.setattr("volmorph.ops.core.dispatch.BYTES_PER_THREAD", 1)
    monkeypatch.setattr("volmorph.ops.core.dispatch.local_threads", lambda: count)
    x = np.random.default_rng(0).random((6, 9, 150)) < 0.12
    assert_same(label(x, "box:3")[0], ndimage.label(x, np.ones((3, 3, 3)))[0])


def test_blocks_may_come_in_any_order(monkeypatch):
    x, rng, real = np.random.default_rng(1).random(X.shape) < 0.1, np.random.default_rng(0), Threads.run

    def shuffled(self, task, windows, *rest, **options):
        real(self, task, sorted(windows, key=lambda _: rng.random()), *rest, **options)

    monkeypatch.setattr(Threads, "run", shuffled)
    assert_same(in_blocks(lazy_label, x, (2, 3, 4), "box:3"), ndimage.label(x, np.ones((3, 3, 3)))[0])


def test_the_answers_hold_little_for_closed_objects():
    x = np.zeros((32, 32, 256), bool)
    x[1::4, 1::4, 1::4] = True
    x[0] = True
    labels, count = label(volume_of(x, (16, 16, 128)))
    assert len(labels._node.answers) == 8
    assert len(pickle.dumps(labels._node.answers)) < count


@pytest.mark.parametrize("voxels", [[(0, 0)], [(3, 3), (3, 4)]])
def test_an_input_that_changes_between_the_passes_is_an_error(voxels):
    x = np.zeros((8, 8), bool)
    x[3, 3] = x[6, 6] = True
    labels, _ = label(volume_of(x, (4, 8)))
    for voxel in voxels:
        x[voxel] ^= True
    with pytest.raises(RuntimeError, match="the input changed"):
        np.asarray(labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"structure": [[1, 1, 0], [0, 1, 0], [0, 1, 0]]}, "not centrosymmetric"),
        ({"structure": "ball:2"}, r"shape \(5, 5\)"),
        ({"structure": np.ones(3)}, "rank 1"),
        ({"output": np.empty(3)}, "output has shape"),
    ],
)
def test_errors_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        label(np.ones((4, 4)), **arguments)


@pytest.mark.parametrize("kind", ["numpy", "dask", "volume", "tensor"])
def test_the_pair_is_refused_where_an_array_is_wanted(tmp_path, no_compute, kind):
    x = np.eye(4, dtype=bool)
    convert = {"numpy": np.asarray, "dask": da.from_array, "volume": lambda x: cases.stored(x, (2, 2))}
    pair = label(convert[kind](x) if kind in convert else pytest.importorskip("torch").from_numpy(x))
    for call in (
        lambda: volmorph.save(pair, tmp_path / "labels.zarr"),
        lambda: volmorph.measure(pair),
        lambda: volmorph.expand_labels(pair, "1um"),
        lambda: volmorph.binarize(pair[0], 0, mask=pair),
        lambda: volmorph.erase(pair, [0, 0], 1, 0),
    ):
        with no_compute(), pytest.raises(TypeError, match=r"pair .* as label gives.*lazy_label"):
            call()
    assert not list(tmp_path.iterdir())


def test_lazy_label_joins_the_job_that_saves_it(tmp_path, no_compute):
    x = np.random.default_rng(0).random((9, 10)) < 0.5
    mask = volmorph.save(x, tmp_path / "mask.zarr", chunks=4)
    with no_compute():
        labels = volmorph.lazy_label(mask)
    assert_same(np.asarray(volmorph.save(labels, tmp_path / "labels.zarr")), ndimage.label(x)[0])
    with no_compute():
        volmorph.save(volmorph.lazy_label(mask), tmp_path / "labels.zarr")
