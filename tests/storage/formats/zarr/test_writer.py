import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

from volmorph.storage import ZarrWriter, open_source
from volmorph.windows import tiles, whole

both_layouts = pytest.mark.parametrize("shards", [None, (6, 6)])


def write(folder, voxels, chunks=(3, 3), shards=None):
    writer = ZarrWriter(folder, voxels.shape, voxels.dtype, chunks, shards, durable=False)
    writer.write(whole(voxels.shape), voxels)
    writer.finish()
    return np.asarray(zarr.open_array(folder, mode="r")[...])


@both_layouts
@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "Q", "q", "f2", "f4", "f8", ">u2"]
)
def test_every_dtype(tmp_path, read, dtype, shards):
    voxels = (np.arange(7 * 8).reshape(7, 8) % 11).astype(dtype)
    stored = write(tmp_path, voxels, shards=shards)
    assert stored.dtype == voxels.dtype.newbyteorder("=")
    np.testing.assert_array_equal(stored, voxels)
    np.testing.assert_array_equal(read(open_source(tmp_path)), voxels)


@both_layouts
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_negative_zero_and_nan_survive(tmp_path, read, dtype, shards):
    voxels = np.full((13, 6), -0.0, dtype)
    voxels[6:12] = np.nan
    assert write(tmp_path, voxels, shards=shards).tobytes() == voxels.tobytes()
    assert read(open_source(tmp_path)).tobytes() == voxels.tobytes()


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("dtype", ["?", "f4"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_empty_and_0d(tmp_path, read, shape, dtype, sharded):
    voxels, chunks = np.ones(shape, dtype), (2,) * len(shape)
    np.testing.assert_array_equal(
        write(tmp_path, voxels, chunks, chunks if sharded else None), voxels, strict=True
    )
    np.testing.assert_array_equal(read(open_source(tmp_path)), voxels, strict=True)


@pytest.mark.parametrize("shape", [(), (4,)])
def test_bool_bytes_are_normalised(tmp_path, shape):
    assert (write(tmp_path, np.full(shape, 7, "u1").view(bool), shape).view("u1") == 1).all()


@both_layouts
@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        np.flip,
        lambda x: x[1:-1, 2:],
        lambda x: x[::2, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_strided_blocks(tmp_path, view, shards):
    voxels = view(np.arange(144, dtype="u2").reshape(12, 12))
    np.testing.assert_array_equal(write(tmp_path, voxels, shards=shards), voxels)


@both_layouts
def test_concurrent_and_repeated_writes_from_reused_buffers(tmp_path, shards):
    voxels = np.arange(1, 20 * 20 + 1).reshape(20, 20)
    writer = ZarrWriter(tmp_path, voxels.shape, voxels.dtype, (3, 3), shards)
    assert writer.unit == (shards or (3, 3))

    def task(window):
        block = voxels[window].copy()
        pickle.loads(pickle.dumps(writer)).write(window, block)
        block[...] = -1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(task, [window for window in tiles(voxels.shape, writer.unit) for _ in range(2)]))
    writer.finish()
    np.testing.assert_array_equal(zarr.open_array(tmp_path, mode="r")[...], voxels)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "zarr.json"]


@pytest.mark.parametrize("rows", [slice(0, 3), slice(3, 6), slice(6, 12)])
def test_window_must_own_its_shards(tmp_path, rows):
    writer = ZarrWriter(tmp_path, (10,), "u1", (3,), (6,))
    with pytest.raises(ValueError, match="not aligned"):
        writer.write((rows,), np.ones(rows.stop - rows.start, "u1"))


def test_block_must_match(tmp_path):
    writer = ZarrWriter(tmp_path, (3,), "u1", (3,), None)
    with pytest.raises(ValueError, match="block has shape"):
        writer.write(whole((3,)), np.ones(1, "u1"))
    with pytest.raises(TypeError, match="float32"):
        writer.write(whole((3,)), np.ones(3, "f4"))


@pytest.mark.parametrize(
    ("chunks", "shards", "message"),
    [
        ((2,), None, "chunks="),
        ((2, 0), None, "chunks="),
        ((2, 2.5), None, "chunks="),
        (2, None, "chunks="),
        ((2**15, 2**15), None, "chunks=.*2 GiB"),
        ((2, 2), (4,), "shards="),
        ((2, 2), (4, -4), "shards="),
        ((2, 2), (4, 5), "shards=.*multiple"),
    ],
)
def test_bad_grid(tmp_path, chunks, shards, message):
    with pytest.raises(ValueError, match=message):
        ZarrWriter(tmp_path, (8, 8), "u2", chunks, shards)
    assert not any(tmp_path.iterdir())


def test_bad_dtype(tmp_path):
    with pytest.raises(TypeError, match="complex64"):
        ZarrWriter(tmp_path, (8,), "c8", (8,), None)


def test_zarr_cannot_open_it_until_it_is_finished(tmp_path):
    ZarrWriter(tmp_path, (3,), "u1", (3,), None).write(whole((3,)), np.ones(3, "u1"))
    with pytest.raises(FileNotFoundError):
        zarr.open_array(tmp_path, mode="r")


def test_folder_deleted_during_the_run(tmp_path):
    writer = ZarrWriter(tmp_path / "a", (3,), "u1", (3,), None)
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="same file system"):
        writer.write(whole((3,)), np.ones(3, "u1"))
    with pytest.raises(FileNotFoundError, match="deleted"):
        writer.finish()
    assert not any(tmp_path.iterdir())


@both_layouts
@pytest.mark.parametrize(("dtype", "codecs"), [("u2", "blosc-lz4, crc32c"), ("?", "blosc-zstd, crc32c")])
def test_flipped_bits_are_detected(tmp_path, read, dtype, codecs, shards):
    rng = np.random.default_rng(0)
    write(tmp_path, rng.integers(1, 1000, (6, 6)).astype(dtype), shards=shards)
    source, chunk = open_source(tmp_path), tmp_path / "c/0/0"
    assert source.describe()["codecs"] == codecs
    sound = chunk.read_bytes()
    for position in rng.choice(len(sound), 20, replace=False):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << int(rng.integers(8))
        chunk.write_bytes(damaged)
        with pytest.raises(OSError, match=re.escape(str(chunk))):
            read(source)
