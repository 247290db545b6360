"""Sources that blocks cannot read cheaply are decoded once."""

import contextlib
import gzip
import tracemalloc
from collections import Counter

import h5py
import nibabel
import numpy as np
import pytest
import zarr
from PIL import Image

import volmorph
from volmorph.graph.outputs.job import Job
from volmorph.saving import array_output
from volmorph.storage.base.contiguous import FlatSource
from volmorph.storage.formats.png_jpeg import ImageSource

VOXELS = np.random.default_rng(0).integers(0, 200, (20, 30, 40)).astype("u1")


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    with volmorph.config.set(scratch=str(folder)):
        yield folder


@pytest.fixture
def stream(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOXELS.T, np.eye(4)), tmp_path / "a.nii.gz")
    return volmorph.open(tmp_path / "a.nii.gz")


@pytest.fixture
def decodings(monkeypatch):
    started, opened = [], FlatSource._opened
    monkeypatch.setattr(FlatSource, "_opened", lambda self: started.append(self) or opened(self))
    return started


USES = {
    "asarray": lambda x, _: np.asarray(x[::2] + x[1::2]),
    "save": lambda x, folder: np.asarray(volmorph.save(x, folder / "out", chunks=8, overwrite=True)),
    "reduction": lambda x, _: volmorph.histogram(x)[0],
    "dask": lambda x, _: x.data.sum().compute() if isinstance(x, volmorph.Volume) else x.sum(),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("block_memory", [3_000, 20_000, 2**20])
def test_a_stream_is_decoded_once(tmp_path, scratch, stream, decodings, use, block_memory):
    expected = USES[use](VOXELS, tmp_path)
    with volmorph.config.set(block_memory=block_memory):
        np.testing.assert_array_equal(USES[use](stream, tmp_path), expected)
    assert len(decodings) == 1
    assert not any(scratch.iterdir())


def test_a_plan_lists_the_decoding_and_a_result_is_current(tmp_path, stream, decodings):
    passes = Job([array_output(stream, tmp_path / "out", None, None)], False).plan().passes
    assert [(p.name, p.to_scratch, p.bytes_written) for p in passes] == [
        ("decoding", True, VOXELS.size),
        ("writing", False, VOXELS.size),
    ]
    assert not decodings
    for _ in range(2):
        assert volmorph.save(stream, tmp_path / "out").chunks == stream.chunks
    assert len(decodings) == 1


def test_a_stream_is_decoded_in_bounded_memory(tmp_path, scratch):
    with gzip.open(tmp_path / "a.raw.gz", "wb", 1) as file:
        for number in range(64):
            file.write(bytes([number]) * 2**20)
    volume = volmorph.open(tmp_path / "a.raw.gz", shape=(64, 1024, 1024), dtype="u1")
    np.asarray(volume[0, 0, 0])  # imports
    with volmorph.config.set(block_memory="6MiB"), contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        assert np.asarray(volume[:, 5, 5]).tolist() == list(range(64))
        assert tracemalloc.get_traced_memory()[1] < 16 << 20


def test_on_a_cluster(tmp_path, scratch, stream, client):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw"] = VOXELS
    for number, plane in enumerate(VOXELS):
        Image.fromarray(plane).save(tmp_path / f"{number}.png")
    total = stream // 4 + volmorph.open(tmp_path / "a.h5") // 4 + volmorph.open(tmp_path) // 4
    np.testing.assert_array_equal(volmorph.save(total, tmp_path / "out", chunks=16), VOXELS // 4 * 3)
    assert stream.data.sum().compute() == VOXELS.sum()


@pytest.mark.parametrize(
    "use",
    [
        lambda x, _: volmorph.histogram(x // 2)[0],
        lambda x, cubes: volmorph.histogram(cubes, mask=x > 99)[0],
        lambda x, cubes: np.asarray(cubes + x),
        lambda x, cubes: (cubes + x).data.compute() if isinstance(x, volmorph.Volume) else cubes + x,
    ],
)
def test_slices_are_not_decoded_for_each_block(tmp_path, monkeypatch, use):
    reads = reads_of_slices(tmp_path, monkeypatch, use, (32, 256, 256), "400KiB")
    assert set(reads) == {1}


@pytest.mark.slow
@pytest.mark.parametrize(
    "use",
    [
        lambda x, _: np.asarray(volmorph.label(x > 197)[0]),
        lambda x, _: np.asarray(volmorph.distance_transform_edt(x > 20)),
    ],
)
def test_global_operators_decode_slices_once_for_each_pass(tmp_path, monkeypatch, use):
    assert max(reads_of_slices(tmp_path, monkeypatch, use, (64, 768, 768), "8MiB")) <= 2


def reads_of_slices(tmp_path, monkeypatch, use, shape, block_memory):
    voxels = np.random.default_rng(0).integers(0, 200, shape, "u1")
    for number, plane in enumerate(voxels):
        Image.fromarray(plane).save(tmp_path / f"{number}.bmp")
    zarr.create_array(tmp_path / "cubes", data=voxels, chunks=(32, 64, 64))
    reads, read = Counter(), ImageSource.read
    monkeypatch.setattr(
        ImageSource, "read", lambda self, *rest: reads.update([self.place]) or read(self, *rest)
    )
    with volmorph.config.set(block_memory=block_memory):
        found = use(volmorph.open(tmp_path), volmorph.open(tmp_path / "cubes"))
    np.testing.assert_array_equal(found, use(voxels, voxels))
    return reads.values()
