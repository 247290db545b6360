"""Large chunks are encoded and decoded without tensorstore."""

from unittest import mock

import numpy as np
import pytest
import tensorstore as ts
import zarr
from hypothesis import given
from numcodecs import Blosc
from scipy import ndimage

import volmorph
from tests.cases import assert_same, choose, generators, random_values
from volmorph.storage.formats.zarr import codec

SHAPE, CHUNKS = (70, 130, 128), (64, 64, 64)


@pytest.fixture
def decoded():
    """Two chunks do not fit a task, so each is read by itself."""
    with (
        mock.patch.object(codec, "decode_into", side_effect=codec.decode_into) as calls,
        volmorph.config.set(block_memory="1050KiB"),
    ):
        yield calls


@given(rng=generators)
def test_all_readers_agree_on_what_was_written(rng, tmp_path_factory):
    path, shape = tmp_path_factory.mktemp("whole") / "x.zarr", tuple(rng.integers(1, 30, 2).tolist())
    x = random_values(rng, shape, choose(rng, ["u1", "i2", "f2", "f4", "u8", "f8", "?"]))
    with mock.patch.multiple(codec, LARGE_CHUNK=0, _RUN=1, _EVERY=2):
        saved = volmorph.save(x.T, path, chunks=tuple(rng.integers(4, 20, 2).tolist()))
        assert_same(np.asarray(saved), x.T)
    assert_same(zarr.open_array(path)[:], x.T)
    assert_same(ts.open({"driver": "zarr3", "kvstore": f"file://{path}"}).result().read().result(), x.T)


def test_noise_is_stored_as_it_is_and_anything_else_is_compressed(tmp_path, decoded):
    x = np.random.default_rng(0).integers(1, 2**16, SHAPE).astype("u2")
    x[:32, :64, :64] = 7
    assert_same(np.asarray(volmorph.save(x, tmp_path / "x.zarr", chunks=CHUNKS)), x)
    half, noise = ((tmp_path / f"x.zarr/c/0/0/{k}").stat().st_size for k in range(2))
    assert (half < 0.6 * noise, noise, decoded.call_count) == (True, 16 + 2 * 64**3 + 4, 1 * 2 * 2)


@pytest.mark.parametrize(("kind", "is_shuffled"), [("distances", False), ("a ramp", True)])
def test_bytes_are_shuffled_only_where_that_makes_a_chunk_smaller(tmp_path, kind, is_shuffled):
    x = np.arange(64**3, dtype="f4").reshape(CHUNKS)
    if kind == "distances":
        x = ndimage.distance_transform_edt(np.random.default_rng(0).random(CHUNKS) < 0.99).astype("f4")
    path = tmp_path / "x.zarr"
    assert_same(np.asarray(volmorph.save(x, path, chunks=CHUNKS)), x)
    assert_same(zarr.open_array(path)[:], x)
    assert_same(ts.open({"driver": "zarr3", "kvstore": f"file://{path}"}).result().read().result(), x)
    other = Blosc("lz4", 5, Blosc.NOSHUFFLE if is_shuffled else Blosc.SHUFFLE).encode(x)
    assert (path / "c/0/0/0").stat().st_size < 0.9 * len(other)


@pytest.mark.parametrize("damage", ["a bit", "cut short", "empty", "another size"])
def test_a_damaged_chunk_is_named(tmp_path, decoded, damage):
    x = np.random.default_rng(0).integers(1, 999, SHAPE).astype("u2")
    volume, file = volmorph.save(x, tmp_path / "x.zarr", chunks=CHUNKS), tmp_path / "x.zarr/c/0/1/1"
    volmorph.save(x, tmp_path / "y.zarr", chunks=32)
    data = file.read_bytes()
    wrong = {
        "a bit": data[:99] + bytes([data[99] ^ 1]) + data[100:],
        "cut short": data[:-9],
        "empty": b"",
        "another size": (tmp_path / "y.zarr/c/0/0/0").read_bytes(),
    }
    file.write_bytes(wrong[damage])
    with pytest.raises(OSError, match="c/0/1/1"):
        np.asarray(volume)
    assert decoded.called


def test_big_endian_chunks_are_left_to_tensorstore(tmp_path, decoded):
    x = np.random.default_rng(0).integers(1, 999, SHAPE).astype("u2")
    codecs = {
        "serializer": zarr.codecs.BytesCodec(endian="big"),
        "compressors": [zarr.codecs.BloscCodec(), zarr.codecs.Crc32cCodec()],
    }
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=CHUNKS, **codecs)
    assert_same(np.asarray(volmorph.open(tmp_path / "x.zarr")), x)
    assert not decoded.called
