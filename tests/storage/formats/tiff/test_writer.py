import os
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same
from volmorph.storage.formats.tiff import writer

X = np.random.default_rng(0).integers(1, 100, (5, 6, 7)).astype("u2")


@pytest.fixture
def volume(tmp_path):
    def make(x, **calibration):
        volmorph.save(x, tmp_path / "x.zarr", 3, overwrite=True)
        return volmorph.open(tmp_path / "x.zarr", **calibration)

    return make


def calibration(x):
    return x.axes, pytest.approx(x.spacing, rel=1e-8), x.units


@pytest.mark.parametrize(("unit", "spelt"), [("um", "um"), ("nm", "nm"), ("Å", "angstrom"), (None, "pixel")])
def test_imagej_calibration(volume, tmp_path, unit, spelt):
    x = volume(X, spacing=(4, 0.8286, 1 / 3), units=unit, origin=(8, 0, -1))
    with volmorph.config.set(block_memory=200):
        saved = volmorph.save(x, tmp_path / "a.TIF")
    with tifffile.TiffFile(tmp_path / "a.TIF") as tiff:
        assert_same(tiff.asarray(), X)
        assert (tiff.series[0].axes, len(tiff.pages)) == ("ZYX", 5)
        facts, tags = tiff.imagej_metadata, tiff.pages[0].tags
        assert (facts["spacing"], facts["unit"], facts["zorigin"]) == (4, spelt, -2)
        assert facts["xorigin"] == pytest.approx(3)
        assert (tags["XResolution"].value, tags["YResolution"].value) == ((3, 1), (5000, 4143))
    assert calibration(saved) == (x.axes, x.spacing, x.units)
    assert saved.origin == pytest.approx(x.origin)


@pytest.mark.parametrize(("name", "dtype"), [("a.ome.tif", "u2"), ("a.OME.TIFF", "f4"), ("a.tif", "i4")])
def test_ome_calibration(volume, tmp_path, name, dtype):
    data = np.stack([X, X + 1]).astype(dtype)
    x = volume(data, axes="tzyx", spacing=("30s", "4um", "0.5um", "0.25um"), origin=(8, 0, -1))
    saved = volmorph.save(x, tmp_path / name)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert_same(tiff.asarray(), data)
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        assert tiff.pages[0].get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((4, 2))
    assert [pixels.get(f"PhysicalSize{k}") for k in ("Z", "Y", "X", "XUnit")] == ["4.0", "0.5", "0.25", "µm"]
    assert (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit")) == ("30.0", "s")
    planes = pixels.findall("{*}Plane")
    assert [float(plane.get("PositionZ")) for plane in planes] == [8, 12, 16, 20, 24] * 2
    assert calibration(saved) == (x.axes, x.spacing, x.units)


@pytest.mark.parametrize(
    ("dtype", "stored", "is_imagej"),
    [
        *[(dtype, dtype, True) for dtype in ("u1", "u2", "i2", "f4")],
        *[("?", "u1", True), ("i1", "i2", True), ("f2", "f4", True), (">u2", "u2", True)],
        *[(dtype, dtype, False) for dtype in ("i4", "u4", "f8")],
        *[("i8", "i4", False), ("u8", "u4", False)],
    ],
)
def test_every_value_survives(tmp_path, dtype, stored, is_imagej):
    narrower = min(stored, dtype.lstrip(">"), key=lambda name: (np.dtype(name).itemsize, name != "?"))
    x = cases.random_values(np.random.default_rng(0), X.shape, narrower)
    volmorph.save(x.astype(dtype), tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert (tiff.is_imagej, tiff.is_ome) == (is_imagej, not is_imagej)
        assert_same(tiff.asarray(), x.astype(stored))


@pytest.mark.parametrize(("dtype", "value"), [("i8", 2**31), ("i8", -(2**31) - 1), ("u8", 2**32)])
def test_a_value_beyond_32_bits_is_refused(tmp_path, dtype, value):
    volmorph.save(X, tmp_path / "a.tif")
    x = X.astype(dtype)
    x[-1, -1, -1] = value
    with pytest.raises(ValueError, match=f"cannot hold the value {value}"):
        volmorph.save(x, tmp_path / "a.tif", overwrite=True)
    assert_same(tifffile.imread(tmp_path / "a.tif"), X)
    assert sorted(os.listdir(tmp_path)) == ["a.tif", "a.tif.provenance.json"]


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize(
    ("axes", "dtype", "order", "letters"),
    [
        ("tczyx", "u1", (0, 2, 1, 3, 4), "TZCYX"),
        ("xyzct", "u2", (4, 2, 3, 1, 0), "TZCYX"),
        ("czyxs", "u1", (1, 0, 2, 3, 4), "ZCYXS"),
        ("tzyxs", "u2", (0, 1, 4, 2, 3), "TZCYX"),
    ],
)
def test_axes_are_put_in_order(volume, tmp_path, name, axes, dtype, order, letters):
    x = np.random.default_rng(0).integers(0, 255, (2, 4, 5, 6, 3)).astype(dtype)
    with volmorph.config.set(block_memory=300):
        saved = volmorph.save(volume(x, axes=axes), tmp_path / name)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert tiff.series[0].axes == letters
        assert_same(tiff.asarray(), x.transpose(order))
    assert saved.axes == tuple(letters.lower())
    assert_same(np.asarray(saved), x.transpose(order))


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("shape", [(4, 3), (1, 1), (3, 5, 4), (1, 5, 3), (4, 1, 5), (4, 5, 1), (3, 1, 1)])
def test_shapes_that_look_like_colour_or_like_less(tmp_path, name, shape):
    x = np.random.default_rng(0).integers(0, 255, shape).astype("u1")
    assert_same(np.asarray(volmorph.save(da.from_array(x, 2), tmp_path / name)), x)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert tiff.pages[0].shape == shape[-2:]
        assert_same(tiff.asarray().reshape(shape), x)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize(
    ("axes", "shape"),
    [("zyx", (1, 1, 1)), ("tzcyx", (1, 2, 1, 4, 1)), ("tzcyx", (2, 1, 3, 1, 5)), ("zcyxs", (1, 1, 4, 5, 3))],
)
def test_axes_of_length_one_come_back(tmp_path, name, axes, shape):
    data = np.random.default_rng(0).integers(0, 255, shape).astype("u1")
    np.save(tmp_path / "x.npy", data)
    x = volmorph.open(tmp_path / "x.npy", axes=axes, spacing="4,2,1um")
    for saved in (volmorph.save(x, tmp_path / name), volmorph.open(tmp_path / name, series=0)):
        assert_same(np.asarray(saved), data)
        assert calibration(saved) == (x.axes, x.spacing, x.units)


def test_planes_that_were_saved_one_by_one_are_a_stack(tmp_path):
    for k in range(2):
        volmorph.save(X[k : k + 1], tmp_path / f"{k}.tif")
    assert_same(np.asarray(volmorph.open(tmp_path)), X[:2])


def test_noted_axes_that_no_longer_fit(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", X, imagej=True, software="volmorph, axes ZYX")
    assert (volmorph.open(tmp_path / "a.tif").axes, volmorph.open(tmp_path / "a.tif").shape) == (
        tuple("cyx"),
        X.shape,
    )


def test_channels_and_samples_that_are_not_rgb(volume, tmp_path):
    for name in ("a.tif", "a.ome.zarr"):
        with pytest.raises(ValueError, match="both channels and such samples"):
            volmorph.save(volume(np.ones((2, 4, 4, 3), "u2"), axes="cyxs"), tmp_path / name)


def test_a_spacing_beyond_tiffs_fractions(volume, tmp_path):
    assert volmorph.save(volume(X, spacing="1e-12m"), tmp_path / "a.tif").spacing == (1e-12,) * 3


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_the_layout_of_large_files(tmp_path, monkeypatch, name):
    monkeypatch.setattr(writer, "_CLASSIC_BYTES", 100)
    assert_same(np.asarray(volmorph.save(X, tmp_path / name)), X)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert (tiff.is_bigtiff, len(tiff.pages)) == ((False, 1) if name == "a.tif" else (True, 5))
        assert_same(tiff.asarray(), X)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_over_4_gib(tmp_path, name):
    x = np.broadcast_to(np.arange(1100, dtype="u2")[:, None, None], (1100, 1024, 2048))
    saved = volmorph.save(x, tmp_path / name)
    assert (tmp_path / name).stat().st_size > 2**32
    assert_same(np.array(tifffile.memmap(tmp_path / name, mode="r")[:, -1, -1]), x[:, 0, 0])
    assert_same(np.asarray(saved[-1]), x[-1])
    (tmp_path / name).unlink()


def test_wide_halos_go_through_scratch(tmp_path):
    x = cases.random_values(np.random.default_rng(0), (24, 24, 1024), "u2")
    eroded = volmorph.grey_erosion(volmorph.save(x, tmp_path / "x.zarr", (8, 8, 256)), 7)
    with volmorph.config.set(block_memory="200kB"):
        volmorph.save(eroded, tmp_path / "a.tif")
    assert_same(tifffile.imread(tmp_path / "a.tif"), ndimage.grey_erosion(x, 7))


def test_only_one_tiff_image_is_replaced(tmp_path):
    (tmp_path / "folder.tif").mkdir()
    (tmp_path / "text.tif").write_text("mine")
    with tifffile.TiffWriter(tmp_path / "two.tif", ome=True) as tiff:
        tiff.write(X)
        tiff.write(X)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(FileExistsError, match="even with overwrite"):
            volmorph.save(X, path, overwrite=True)
    for plane in X:
        tifffile.imwrite(tmp_path / "pages.tif", plane, append=True)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "two.tif").read_bytes()[:50])
    for name in ("pages.tif", "cut.tif"):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            volmorph.save(X, tmp_path / name)
        assert_same(np.asarray(volmorph.save(X, tmp_path / name, overwrite=True)), X)


def test_an_edited_file_is_not_current(volume, tmp_path):
    x = volume(X)
    volmorph.save(x, tmp_path / "a.tif")
    volmorph.save(x, tmp_path / "a.tif")
    tifffile.memmap(tmp_path / "a.tif")[0] = 0
    os.utime(tmp_path / "a.tif", (1, 1))
    with pytest.raises(FileExistsError):
        volmorph.save(x, tmp_path / "a.tif")
