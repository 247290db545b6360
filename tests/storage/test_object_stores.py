"""What is written to an object store, and how many requests that takes."""

import secrets
import threading
from collections import Counter

import fsspec
import numpy as np
import pytest
import tensorstore as ts
import zarr

import volmorph
from volmorph.storage.files import places
from volmorph.storage.files.requests import concurrently
from volmorph.storage.formats.zarr.writer import ZarrWriter


@pytest.fixture
def home():
    yield (url := f"memory://{secrets.token_hex(4)}")
    fsspec.filesystem("memory").rm(url, recursive=True)


def download(url, folder):
    fsspec.filesystem("memory").get(url, str(folder), recursive=True)
    return folder


@pytest.mark.parametrize("shards", [None, (6, 8)])
@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "Q", "f2", "f8"])
def test_other_readers_decode_what_is_uploaded(tmp_path, home, dtype, shards):
    voxels = (np.arange(13 * 9).reshape(9, 13).T % 11).astype(dtype)
    voxels[:3] = 0
    voxels[6:12] = -0.0
    volmorph.save(voxels, f"{home}/a.zarr", chunks=(3, 4), shards=shards)
    volmorph.save(voxels, tmp_path / "local.zarr", chunks=(3, 4), shards=shards)
    copy, expected = download(f"{home}/a.zarr", tmp_path / "a.zarr"), voxels.astype(dtype.lstrip(">"))
    stored = ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(copy)}}).result()
    assert stored.read().result().tobytes() == zarr.open_array(copy)[...].tobytes() == expected.tobytes()
    assert places.files(copy).keys() == places.files(tmp_path / "local.zarr").keys()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_0d(home, shape):
    voxels = np.ones(shape, "f4")
    np.testing.assert_array_equal(np.asarray(volmorph.save(voxels, f"{home}/a.zarr")), voxels, strict=True)


@pytest.mark.parametrize("name", ["a.zarr", "a.ome.zarr"])
def test_a_chunk_is_one_request_and_is_listed_once(home, monkeypatch, name):
    calls, listed = Counter(), Counter()
    call, objects = places.Url.call, places._objects

    def counted(url, request):
        calls[url.text] += 1
        return call(url, request)

    def listing(system, path):
        found = objects(system, path)
        listed.update(f"{path}/{key}" for key in found)
        return found

    monkeypatch.setattr(places.Url, "call", counted)
    monkeypatch.setattr(places, "_objects", listing)
    volmorph.save(np.random.default_rng(0).integers(1, 99, (16,) * 3, "u1"), f"{home}/{name}", chunks=4)
    for counts in (calls, listed):
        of_chunks = [count for path, count in counts.items() if "/c/" in path]
        assert len(of_chunks) >= 64
        assert set(of_chunks) == {1}


def test_what_appears_in_the_outputs_place_meanwhile_is_not_published_over(home, monkeypatch):
    finish = ZarrWriter.finish

    def intrude(*arguments):
        finish(*arguments)
        places.put(places.Url(f"{home}/a.zarr/notes.txt"), b"mine")

    monkeypatch.setattr(ZarrWriter, "finish", intrude)
    with pytest.raises(FileExistsError):
        volmorph.save(np.ones((8, 8), "u1"), f"{home}/a.zarr", chunks=4)
    assert list(places.files(places.Url(f"{home}/a.zarr"))) == ["notes.txt"]


def test_requests_overlap_and_keep_their_order():
    together = threading.Barrier(3)

    def request(number):
        together.wait(60)
        return -number

    assert concurrently(request, range(9), 3) == [-number for number in range(9)]


def test_no_request_follows_a_failure():
    made = []
    with pytest.raises(ZeroDivisionError):
        concurrently(lambda number: made.append(number) or 1 / number, [2, 0, 3], 1)
    assert made == [2, 0]
