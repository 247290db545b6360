"""N5 as its specification and the Java library have it. The chunks here are written byte by byte."""

import bz2
import gzip
import json
import lzma
import pickle
import struct
import uuid
import zlib

import imagecodecs
import numcodecs
import numpy as np
import pytest

from volmorph.graph.resume.inputs import Inputs
from volmorph.storage import Choice, ChunkCache, open_source
from volmorph.windows import tiles

VOXELS = np.random.default_rng(0).integers(40000, 40003, (5, 7, 9)).astype("u2")
CHUNKS = (4, 4, 8)
NM = ("nanometer",) * 3
RESOLUTION = {"pixelResolution": {"dimensions": [4, 4, 40], "unit": "nm"}}
SCALES = [[1, 1, 1], [2, 2, 1], [4, 4, 2]]
JAVA_LZ4 = bytes.fromhex(
    "4c5a34426c6f636b200c000000400000006a0a61092f9c4002002650409c409c404c5a34426c6f636b1010000000100000"
    "00b545ff037d0080e884d088b88ca09088947098584c5a34426c6f636b10000000000000000000000000"
)
"""What lz4-java 1.8.0 writes in pieces of 64 bytes for 32 times 40000, and then 32000 to 39000."""

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def describe(folder, **attributes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "attributes.json").write_text(json.dumps(attributes))


def n5(folder, voxels=VOXELS, encode=bytes, chunks=CHUNKS, **attributes):
    """Chunks at the edges are truncated, as the Java library's are."""
    grid = {"dimensions": voxels.shape[::-1], "blockSize": chunks[::-1], "dataType": voxels.dtype.name}
    codec = {} if "compressionType" in attributes else {"compression": {"type": "raw"}}
    describe(folder, **{**grid, **codec, **attributes})
    for window in tiles(voxels.shape, chunks):
        chunk = voxels[window].astype(voxels.dtype.newbyteorder(">"))
        file = folder.joinpath(*[str(s.start // n) for s, n in zip(window, chunks, strict=True)][::-1])
        file.parent.mkdir(parents=True, exist_ok=True)
        header = struct.pack(f">HH{chunk.ndim}I", 0, chunk.ndim, *chunk.shape[::-1])
        file.write_bytes(header + encode(chunk.tobytes()))
    return folder


def lz4_stream(data):
    block = imagecodecs.lz4_encode(data)
    return (
        b"LZ4Block\x26" + struct.pack("<III", len(block), len(data), 0) + block + b"LZ4Block\x16" + bytes(12)
    )


BLOSC = {"type": "blosc", "cname": "zstd", "clevel": 6, "shuffle": 2, "blocksize": 0, "nthreads": 1}


@pytest.mark.parametrize(
    ("attributes", "encode"),
    [
        ({"compression": BLOSC}, numcodecs.Blosc("zstd", shuffle=2).encode),
        ({"compression": {"type": "gzip", "level": -1, "useZlib": False}}, gzip.compress),
        ({"compression": {"type": "gzip", "level": -1, "useZlib": True}}, zlib.compress),
        ({"compression": {"type": "bzip2", "blockSize": 9}}, bz2.compress),
        ({"compression": {"type": "xz", "preset": 6}}, lzma.compress),
        ({"compression": {"type": "zstd", "level": 3, "nbWorkers": 0}}, imagecodecs.zstd_encode),
        ({"compression": {"type": "lz4", "blockSize": 65536}}, lz4_stream),
        ({"compression": {"type": "lz4"}}, imagecodecs.lz4_encode),
        ({"compressionType": "raw"}, bytes),
        ({"compressionType": "gzip"}, gzip.compress),
        ({"compressionType": "lz4"}, lz4_stream),
        ({"units": "nm", "resolution": [4, 4], "axes": [{"name": "x"}]}, bytes),
    ],
)
def test_codecs(tmp_path, assert_holds, read, attributes, encode):
    source = pickle.loads(
        pickle.dumps(open_source(folder := n5(tmp_path / "a", encode=encode, **attributes)))
    )
    assert_holds(source, VOXELS)
    (folder / "1/1/1").unlink()
    expected = VOXELS.copy()
    expected[4:, 4:, 8:] = 0
    np.testing.assert_array_equal(read(source, cache=ChunkCache(uuid.uuid4().hex, 1 << 20)), expected)
    (chunk := folder / "0/0/0").write_bytes(chunk.read_bytes()[:40])
    with pytest.raises(OSError, match="a/0/0/0"):
        read(source)


@pytest.mark.parametrize(("codec", "encode"), [("raw", bytes), ("lz4", lz4_stream)])
def test_chunk_that_vanishes_during_a_run_is_an_error(tmp_path, read, codec, encode):
    folder = n5(tmp_path / "a", encode=encode, compression={"type": codec})
    (folder / "1/1/1").unlink()
    source, inputs = open_source(folder), Inputs()
    inputs.identity(source)
    assert not read(source)[4:, 4:, 8:].any()
    (folder / "1/0/0").unlink()
    for each in (source, pickle.loads(pickle.dumps(source))):
        with pytest.raises(OSError, match="a/1/0/0 was there when the run began"):
            read(each)
    inputs.close()


def test_lz4_from_java(tmp_path, assert_holds):
    voxels = np.array([40000] * 32 + list(range(32000, 40000, 1000)), "u2").reshape(5, 8)
    folder = n5(
        tmp_path / "a", voxels, lambda _: JAVA_LZ4, (8, 8), compression={"type": "lz4", "blockSize": 64}
    )
    assert_holds(open_source(folder), voxels)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"compression": {"type": "jpeg", "quality": 90}}, "has the N5 codec 'jpeg'.*Fiji"),
        ({"shardSize": [16, 16, 16]}, "has shards"),
        ({"dataType": "string"}, "is not a volume: it holds 'string'"),
        ({"isLabelMultiset": True}, "holds Paintera's label multisets"),
        ({"blockSize": [4, 0, 4]}, "has damaged N5 metadata"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, attributes, words):
    with pytest.raises(ValueError, match=f"raw {words}"):
        open_source(n5(tmp_path / "raw", **attributes))


def test_packing(tmp_path, assert_holds):
    assert_holds(open_source(n5(tmp_path / "a", scale_factor=0.5, add_offset=-3)), VOXELS * 0.5 - 3)


def pyramid(root, levels):
    for k, (x, y, z) in enumerate(SCALES):
        n5(root / f"c0/s{k}", np.ones((8, 8, 8), "u1")[::z, ::y, ::x], **levels(k))


TRANSFORM = {"axes": list("zyx"), "scale": [40, 4, 4], "units": ["nm"] * 3, "translate": [0, 0, 0]}
LEVEL = {**TRANSFORM, "scale": [80, 16, 16], "translate": [20, 6, 6]}
OME = {
    "axes": [{"name": name, "unit": "nanometer"} for name in "xyz"],
    "datasets": [
        {
            "path": "s2",
            "coordinateTransformations": [
                {"type": "scale", "scale": [16, 16, 80]},
                {"type": "translation", "translation": [6, 6, 20]},
            ],
        }
    ],
}


@pytest.mark.parametrize(
    ("root", "group", "levels"),
    [
        ({}, {**RESOLUTION, "scales": SCALES}, lambda k: {}),
        ({**RESOLUTION, "scales": SCALES}, {}, lambda k: {}),
        ({"pixelResolution": [1, 1, 1]}, RESOLUTION, lambda k: {"downsamplingFactors": SCALES[k]}),
        ({}, {"resolution": [4, 4, 40], "units": ["nm"] * 3, "downsamplingFactors": SCALES}, lambda k: {}),
        ({}, {"scales": SCALES}, lambda k: RESOLUTION),
        ({}, {}, lambda k: {"downsamplingFactors": SCALES[k]} if k else RESOLUTION),
        ({}, {"transform": TRANSFORM, "scales": SCALES}, lambda k: {}),
        ({}, {"multiscales": [{"datasets": [{"path": "s2", "transform": LEVEL}]}]}, lambda k: {}),
        ({}, {"multiscales": [OME]}, lambda k: {}),
        ({}, {**RESOLUTION, "scales": SCALES}, lambda k: {"transform": LEVEL}),
    ],
)
def test_spacing_of_a_level(tmp_path, root, group, levels):
    pyramid(path := tmp_path / "a.n5", levels)
    describe(path, n5="2.0.0", **root)
    describe(path / "c0", **group)
    for source in (open_source(path, Choice(level=2)), open_source(path / "c0/s2")):
        found = source.calibration
        assert (found.spacing, found.units, found.origin) == ((80, 16, 16), NM, (20, 6, 6))


def test_level_with_a_resolution_of_its_own_is_not_scaled_twice(tmp_path):
    pyramid(path := tmp_path / "a.n5", lambda k: {"pixelResolution": [4 * n for n in SCALES[k]]})
    describe(path / "c0", scales=SCALES)
    assert open_source(path, Choice(level=2)).calibration.spacing == (8, 16, 16)


def test_warnings(tmp_path):
    pyramid(path := tmp_path / "a.n5", lambda k: {})
    describe(path, **RESOLUTION)
    with pytest.warns(UserWarning, match=r"without downsamplingFactors, so \[4, 4, 2\] is assumed"):
        assert open_source(path, Choice(level=2)).calibration.spacing == (80, 16, 16)
    describe(path, affineTransform=[[1, -0.3, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]])
    with pytest.warns(UserWarning, match="affineTransform, which volmorph does not apply"):
        open_source(path)


def test_group_speaks_only_inside_its_container(tmp_path):
    describe(tmp_path, **RESOLUTION)
    assert open_source(n5(tmp_path / "raw")).calibration.spacing == (40, 4, 4)
    assert open_source(n5(tmp_path / "a.n5/s0")).calibration is None


def test_imagej_attributes(tmp_path):
    counts = {"numChannels": 5, "numSlices": 1, "numFrames": 1}
    sizes = {"pixelWidth": 0.5, "pixelHeight": 0.25, "pixelDepth": 3, "pixelUnit": "micron", "xOrigin": 4}
    found = open_source(n5(tmp_path / "a", **counts, **sizes)).calibration
    assert (found.names, found.spacing, found.origin) == (tuple("cyx"), (1, 0.25, 0.5), (0, 0, -2))
    assert found.units == (None, "micrometer", "micrometer")
