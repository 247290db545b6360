import gzip
import pickle
import zlib

import numpy as np
import pytest

import volmorph
from volmorph.storage import open_source
from volmorph.storage.base import contiguous

VOXELS = np.random.default_rng(0).integers(-9000, 9000, (5, 6, 7)).astype("<i2")
RAW = VOXELS.tobytes()


def write(path, content=RAW, newline="\n", **fields):
    is_attached = path.suffix == ".mha"
    header = {"ObjectType": "Image", "NDims": 3, "DimSize": "7 6 5", "ElementType": "MET_SHORT", **fields}
    header["ElementDataFile"] = header.pop("ElementDataFile", "LOCAL" if is_attached else f"{path.stem}.raw")
    text = "".join(f"{key} = {value}{newline}" for key, value in header.items())
    path.write_bytes(text.encode() + content * is_attached)
    if not is_attached:
        path.with_suffix(".raw").write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["a.mha", "my scan.mhd"])
@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (RAW, {}),
        (RAW, {"newline": "\r\n"}),
        (VOXELS.byteswap().tobytes(), {"BinaryDataByteOrderMSB": True}),
        (VOXELS.byteswap().tobytes(), {"ElementByteOrderMSB": True}),
        (b"other" + RAW, {"HeaderSize": -1}),
        (zlib.compress(RAW), {"CompressedData": True}),
        (gzip.compress(RAW), {"CompressedData": True}),
        (" ".join(map(str, VOXELS.flat)).encode(), {"BinaryData": False}),
    ],
    ids=["raw", "crlf", "big", "old big", "at the end", "zlib", "gzip", "text"],
)
def test_any_window(tmp_path, monkeypatch, assert_holds, name, content, fields):
    monkeypatch.setattr(contiguous, "_BAND_BYTES", 30)
    monkeypatch.setattr(contiguous, "_GAP_BYTES", 8)
    path = write(tmp_path / name, content, **fields)
    assert_holds(pickle.loads(pickle.dumps(open_source(path))), VOXELS)
    np.testing.assert_array_equal(volmorph.open(path), VOXELS)


def test_by_content_and_by_its_voxels(tmp_path, assert_holds):
    assert_holds(open_source(write(tmp_path / "a.mha").rename(tmp_path / "blob")), VOXELS)
    write(tmp_path / "a.mhd", b"1234" + RAW, HeaderSize=4)
    assert_holds(open_source(tmp_path / "a.raw"), VOXELS)


def test_channels_spacing_and_slope(tmp_path):
    fields = {"NDims": 2, "DimSize": "6 5", "ElementNumberOfChannels": 7, "ElementSize": "0.3 2"}
    fields |= {"Position": "1 -2", "ElementToIntensityFunctionSlope": 0.5, "DistanceUnits": "um"}
    volume = volmorph.open(write(tmp_path / "a.mha", ElementToIntensityFunctionOffset=-3, **fields))
    assert (volume.axes, volume.spacing, volume.origin) == (tuple("yxc"), (2, 0.3, 1), (-2, 1, 0))
    assert volume.units == ("micrometer", "micrometer", None)
    np.testing.assert_array_equal(volume, VOXELS * 0.5 - 3)


@pytest.mark.parametrize(
    ("content", "fields", "words"),
    [
        (RAW[:-1], {}, "truncated"),
        (zlib.compress(RAW)[:-2], {"CompressedData": True}, "truncated"),
        (zlib.compress(RAW)[:-4] + bytes(4), {"CompressedData": True}, "incorrect data check"),
        (RAW, {"ElementDataFile": "b.raw"}, r"b\.raw, which does not exist"),
        (RAW, {"ElementDataFile": "LIST"}, "over several files"),
        (RAW, {"ElementType": "MET_STRING"}, "ElementType MET_STRING"),
        (RAW, {"NDims": 2}, "NDims is 2"),
        (RAW, {"ElementSpacing": "1 1"}, "ElementSpacing has 2 numbers"),
    ],
    ids=range(8),
)
def test_faults(tmp_path, content, fields, words):
    with pytest.raises((ValueError, OSError), match=words):
        np.asarray(volmorph.open(write(tmp_path / "a.mhd", content, **fields)))
