import gc
import subprocess
import sys
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same
from volmorph.graph.reporting.progress import observed_by

X = np.arange(1, 145, dtype="u2").reshape(12, 12)
KINDS = {
    "numpy": lambda x: x,
    "big-endian": lambda x: np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))),
    "dask": lambda x: da.from_array(x, 3),
    "uneven dask": lambda x: da.from_array(x, ((1, 7, 4), (5, 0, 7))),
    "zarr": lambda x: cases.stored(x, (3, 3)),
    "volume": lambda x: cases.volume_of(x, (3, 3)) + 0,
}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def passes_of(action):
    names = []
    with observed_by(lambda name, _: names.append(name) or (lambda _: None)):
        action()
    return names


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", [{}, {"chunks": (5, 7)}, {"shards": 6}, {"chunks": 2, "shards": (6, 4)}])
@pytest.mark.parametrize("block_memory", [100, "1MiB"])
def test_every_kind_reads_back_equal(tmp_path, kind, layout, block_memory):
    with dask.config.set(num_workers=4), volmorph.config.set(block_memory=block_memory):
        saved = volmorph.save(KINDS[kind](X), tmp_path / "x.zarr", **layout)
    array = zarr.open_array(tmp_path / "x.zarr")
    assert_same(array[:], X)
    assert_same(np.asarray(saved), X)
    for name, value in layout.items():
        assert getattr(array, name) == tuple(np.broadcast_to(value, 2))
    assert names_in(tmp_path) == ["x.zarr"]


def test_arrays_on_the_gpu(backend, tmp_path):
    block = backend.put(X)
    assert_same(np.asarray(volmorph.save(block.T, tmp_path / "x.zarr", chunks=5)), X.T)


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
@pytest.mark.parametrize("shape", [(), (0, 4)])
def test_empty_and_without_axes(tmp_path, kind, shape):
    x = np.full(shape, 3.5)
    assert_same(np.asarray(volmorph.save(kind(x), tmp_path / "x.zarr")), x)


@pytest.mark.parametrize("name", ["o.csv", "o.PARQUET", "o.mha", "o.mrc.gz"])
def test_a_name_of_another_format_warns(tmp_path, name):
    with pytest.warns(
        UserWarning, match=rf"{name} is written as .* zarr array.*\.ome\.zarr or \.tif"
    ) as seen:
        volmorph.save(X, tmp_path / name)
    assert [warning.filename for warning in seen] == [__file__]
    assert_same(zarr.open_array(tmp_path / name)[:], X)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["csv", "o.csv.zarr", "scan.eroded", "scan_0.5um"])
def test_a_name_of_no_format_does_not(tmp_path, name):
    assert_same(np.asarray(volmorph.save(X, tmp_path / name)), X)


def test_saving_over_the_source(tmp_path):
    path = tmp_path / "x.zarr"
    volmorph.save(X, path, chunks=3)
    with pytest.raises(FileExistsError, match="overwrite"):
        volmorph.save(volmorph.open(path) + 1, path)
    with volmorph.config.set(block_memory=100):
        volmorph.save(volmorph.grey_erosion(volmorph.open(path) + 1, 5), path, overwrite=True)
    assert_same(zarr.open_array(path)[:], ndimage.grey_erosion(X + 1, 5))


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("lazy", [lambda v: v, lambda v: v.data])
def test_a_failed_task_leaves_the_old_output(tmp_path, request, lazy, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    source = volmorph.save(X, tmp_path / "x.zarr", chunks=3)
    volmorph.save(2 * X, tmp_path / "old.zarr")
    failing = volmorph.map_windows(lambda w: w + 1 // int(80 not in w), lazy(source), 0)
    for name in ("old.zarr", "new.zarr"):
        with volmorph.config.set(block_memory=100), pytest.raises(ZeroDivisionError):
            volmorph.save(failing, tmp_path / name, overwrite=True)
    assert_same(zarr.open_array(tmp_path / "old.zarr")[:], 2 * X)
    assert not list(tmp_path.glob("**/new.zarr")) + list(tmp_path.glob(".*/**/zarr.json"))
    if not on_cluster:
        assert names_in(tmp_path) == ["old.zarr", "x.zarr"]


def test_an_output_does_not_open_while_it_is_written(tmp_path):
    seen = []

    def look(window):
        seen.append((list(tmp_path.rglob("zarr.json")), (tmp_path / "x.zarr").exists()))
        return window

    with volmorph.config.set(block_memory=100):
        volmorph.save(
            volmorph.map_windows(look, cases.volume_of(X, (3, 3)), 0, dtype="u2"), tmp_path / "x.zarr"
        )
    assert len(seen) > 4
    assert all(state == ([], False) for state in seen)


@pytest.mark.parametrize("tiff", [False, True])
def test_slices_are_restaged_once(tmp_path, tiff):
    x = cases.random_values(np.random.default_rng(0), (32, 128, 128), "u1")
    path = tmp_path / ("x.tif" if tiff else "x.zarr")
    tifffile.imwrite(path, x, compression="zlib") if tiff else cases.stored(x, (1, 128, 128), path)
    eroded = volmorph.grey_erosion(volmorph.open(path), 3)
    with volmorph.config.set(block_memory="100KiB", scratch=tmp_path / "scratch"):
        assert passes_of(lambda: volmorph.save(eroded, tmp_path / "out.zarr", chunks=(32, 16, 16))) == [
            "restaging",
            "writing",
        ]
    assert passes_of(lambda: volmorph.save(eroded, tmp_path / "roomy.zarr", chunks=16)) == ["writing"]
    assert_same(zarr.open_array(tmp_path / "out.zarr")[:], ndimage.grey_erosion(x, 3))
    assert names_in(tmp_path / "scratch") == []


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (X, {"chunks": (3,)}, ValueError, "chunks=.* must be 2 positive"),
        (X, {"shards": 0}, ValueError, "shards=.* must be 2 positive"),
        (X, {"chunks": 4, "shards": 6}, ValueError, "multiple"),
        (X * 1j, {}, TypeError, "complex"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, x, options, error, message):
    with pytest.raises(error, match=message):
        volmorph.save(x, tmp_path / "deep" / "x.zarr", **options)
    assert names_in(tmp_path) == []


def test_a_halo_beyond_memory_is_refused_at_once(tmp_path):
    huge = zarr.create_array(tmp_path / "x.zarr", shape=(30000,) * 3, chunks=(128,) * 3, dtype="u2")
    with pytest.raises(MemoryError, match="smaller footprint"):
        volmorph.save(volmorph.grey_erosion(huge, 20001), tmp_path / "out.zarr")


@pytest.mark.slow
def test_ten_gib_in_under_two(tmp_path):
    tile = cases.random_values(np.random.default_rng(0), (128,) * 3, "u2") // 64
    volmorph.save(da.tile(da.from_array(tile, 128), (10, 16, 16)), tmp_path / "x.zarr")
    code = "from volmorph.cli import main\ntry: main()\nfinally: print(open('/proc/self/status').read())"
    words = ["apply", "white_tophat", "x.zarr", "out.zarr", "footprint=ball:5", "mode=wrap", "--workers=2"]
    printed = subprocess.check_output([sys.executable, "-c", code, *words], cwd=tmp_path, text=True)
    assert int(printed.partition("VmHWM:")[2].split()[0]) < 2 * 2**20
    # The volume repeats and so does the border, so every tile of the result is the same.
    expected = da.from_array(ndimage.white_tophat(tile, footprint=volmorph.ball(5), mode="wrap"), 128)
    result = volmorph.open(tmp_path / "out.zarr")
    assert result.nbytes == 10 * 2**30
    assert (result.data == da.tile(expected, (10, 16, 16))).all().compute()


def test_slices_in_and_out_are_computed_in_thick_blocks(tmp_path):
    x = cases.random_values(np.random.default_rng(0), (48, 256, 256), "u2")
    opened = volmorph.grey_opening(cases.stored(x, (1, 256, 256), tmp_path / "x.zarr"), 7)
    with volmorph.config.set(block_memory="1MiB"):
        assert passes_of(lambda: volmorph.save(opened, tmp_path / "out.zarr"))[-2:] == [
            "computing",
            "writing",
        ]
    result = zarr.open_array(tmp_path / "out.zarr")
    assert result.chunks == (1, 256, 256)
    assert_same(result[:], ndimage.grey_opening(x, 7))
    assert names_in(tmp_path) == ["out.zarr", "x.zarr"]


def test_shards_are_kept_up_to_a_size(tmp_path, monkeypatch):
    source = volmorph.save(X, tmp_path / "x.zarr", chunks=2, shards=(12, 6))
    volmorph.save(source + 1, tmp_path / "kept.zarr")
    monkeypatch.setattr("volmorph.saving._LARGEST_INHERITED_SHARD", 80)
    volmorph.save(source + 1, tmp_path / "halved.zarr")
    volmorph.save(source + 1, tmp_path / "plain.zarr", chunks=2)
    shards = [zarr.open_array(tmp_path / f"{name}.zarr").shards for name in ("kept", "halved", "plain")]
    assert shards == [(12, 6), (6, 6), None]


def test_nothing_is_saved_inside_another_array(tmp_path):
    volmorph.save(X, tmp_path / "x.zarr")
    with pytest.raises(ValueError, match="inside the zarr array"):
        volmorph.save(X, tmp_path / "x.zarr" / "deep" / "y.zarr")


@pytest.mark.parametrize("name", ["y.zarr", "y.ome.zarr", "y.tif", None])
def test_an_array_is_let_go_without_the_garbage_collector(tmp_path, name):
    def use(array):
        stored = volmorph.save(np.ones(array.shape, "u1"), tmp_path / "x.zarr", overwrite=True)
        result = volmorph.lazy_label(volmorph.grey_erosion(stored * array, 3))
        volmorph.save(result, tmp_path / name, overwrite=True) if name else np.asarray(result)
        return weakref.ref(array)

    use(np.ones((4, 5, 6), "u1"))  # compiling leaves cycles of its own
    gc.disable()
    try:
        reference = use(np.full((4, 5, 6), 2, "u1"))
        assert reference() is None
    finally:
        gc.enable()
