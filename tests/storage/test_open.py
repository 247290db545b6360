import gzip
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

import volmorph
from volmorph.storage import ZarrWriter, open_source

DATA = Path(__file__).parents[3] / "shared" / "data"
VOXELS = np.arange(5 * 6 * 7, dtype="u2").reshape(5, 6, 7)


def test_importing_loads_no_heavy_library(python):
    child = python("""
        import sys
        from volmorph.storage import is_zarr_array
        heavy = {"zarr", "tensorstore", "tifffile", "h5py", "nibabel", "mrcfile", "nrrd", "pydicom", "PIL"}
        print(is_zarr_array([]), heavy & set(sys.modules))
    """)
    assert child.stdout.read() == "False set()\n"


def test_missing_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.zarr"):
        open_source(tmp_path / "absent.zarr")
    assert not any(tmp_path.iterdir())


def test_not_a_volume(tmp_path):
    (tmp_path / "notes.txt").write_text("words")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ValueError, match="not a volume") as caught:
            open_source(path)
        assert str(path) in str(caught.value)


@pytest.mark.parametrize("name", ["scan.TIF", "scan", "scan.zarr"])
def test_tiff_is_known_by_content(tmp_path, assert_holds, name):
    tifffile.imwrite(tmp_path / name, VOXELS)
    assert_holds(open_source(tmp_path / name), VOXELS)


def test_paths_outlive_a_change_of_directory(tmp_path, monkeypatch, assert_holds):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    tifffile.imwrite("a.tif", VOXELS)
    zarr.create_array(Path("a #1%.zarr"), data=VOXELS)
    (tmp_path / "elsewhere").mkdir()
    sources = [open_source(name) for name in ("a.tif", "elsewhere/../a #1%.zarr", "~/a.tif")]
    monkeypatch.chdir("elsewhere")
    for source in sources:
        assert_holds(source, VOXELS)


def test_url(tmp_path, assert_holds):
    pytest.importorskip("fsspec")
    zarr.create_array(tmp_path / "a.zarr", data=VOXELS)
    assert_holds(open_source(f"file://{tmp_path}/a.zarr"), VOXELS)
    with pytest.raises(FileNotFoundError, match=r"b\.zarr"):
        open_source(f"file://{tmp_path}/b.zarr")


def test_unfinished_output(tmp_path):
    ZarrWriter(tmp_path, (4,), "u1", (2,), None)
    with pytest.raises(ValueError, match="unfinished"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("name", "choice", "words"),
    [
        ("a.tif", {"array": "raw"}, "array='raw' does not apply"),
        ("a.tif", {"shape": (5, 6, 7), "dtype": "u2"}, "shape=.* does not apply"),
        ("a.npy", {"level": 0}, "level=0 does not apply"),
        ("a.npy", {"offset": 4}, "offset=4 does not apply"),
        ("a.zarr", {"labels": "cells"}, "labels='cells' does not apply"),
        ("*.tif", {"series": 1}, "series=1 does not apply"),
        ("a.tif", {"level": -1}, "level=-1 must be a whole number"),
        ("a.tif", {"series": True}, "series=True must be a whole number"),
        ("a.zarr", {"array": "../a.zarr"}, "must be a name inside"),
        ("a.zarr", {"array": 0}, "must be a name inside"),
    ],
)
def test_choices_that_make_no_sense(tmp_path, name, choice, words):
    tifffile.imwrite(tmp_path / "a.tif", VOXELS)
    np.save(tmp_path / "a.npy", VOXELS)
    zarr.create_array(tmp_path / "a.zarr", data=VOXELS)
    with pytest.raises(ValueError, match=words):
        volmorph.open(tmp_path / name, **choice)


@pytest.mark.parametrize("suffix", ["h5", "nii", "nii.gz", "mrc", "nrrd", "mha", "dcm", "npy", "png", "tif"])
@pytest.mark.parametrize("content", [b"", b"words " * 1000])
def test_file_that_is_not_what_its_name_says(tmp_path, suffix, content):
    (tmp_path / f"a.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.{suffix} is .*damaged"):
        open_source(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("suffix", "module", "package"),
    [
        ("h5", "h5py", "h5py"),
        ("nii", "nibabel", "nibabel"),
        ("mrc", "mrcfile", "mrcfile"),
        ("nrrd", "nrrd", "pynrrd"),
        ("dcm", "pydicom", "pydicom"),
    ],
)
def test_missing_library_is_named(tmp_path, monkeypatch, suffix, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{suffix}").touch()
    with pytest.raises(ValueError, match=rf"needs the {package} package.*formats extra"):
        open_source(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.czi", b"ZISRAWFILE", "Zeiss CZI.*bioformats2raw"),
        ("a.tif", b"ZISRAWFILE", "Zeiss CZI"),
        ("a", b"\xda\xce\xbe\x0a", "Nikon ND2.*bfconvert"),
        ("a.LIF", b"p", "Leica LIF.*bioformats2raw"),
        ("a.dm4", b"", "DigitalMicrograph"),
        ("a.v", b"MATRIX72v", "ECAT.*nib-convert"),
        ("a.hdr", b"ENVI\n", "ENVI header.*shape="),
        ("a.npz", b"PK\3\4", r"NumPy archive.*\.npy"),
        ("a.nii.zst", b"\x28\xb5\x2f\xfd", "Zstandard.*unpack"),
        ("a.mrc", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.tif.gz", gzip.compress(b"II*\0" + bytes(60), mtime=0), "compressed TIFF.*unpack"),
        ("a.ome", b'<OME xmlns="x"><Image><Pixels><BinData/></Pixels></Image></OME>', "OME-XML.*bfconvert"),
    ],
)
def test_format_that_is_not_read_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=words) as caught:
        open_source(tmp_path / name)
    assert "damaged" not in str(caught.value)


def test_folder_or_pair_in_a_format_that_is_not_read(tmp_path):
    for name in ("a.PAR", "a.REC"):
        (tmp_path / name).write_bytes(bytes(2000))
    for path in (tmp_path, tmp_path / "a.*", tmp_path / "a.REC"):
        with pytest.raises(ValueError, match=r"PAR/REC.*dcm2niix"):
            open_source(path)


@pytest.mark.parametrize("name", ["a.dv", "a.mha", "a.dcm", "a.zip"])
def test_any_other_format_opens_as_raw_data(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\3\4".ljust(128) + b"DICM" + VOXELS.tobytes())
    volume = volmorph.open(tmp_path / name, shape=VOXELS.shape, dtype="u2", offset=132)
    np.testing.assert_array_equal(volume, VOXELS)


def test_only_zarr_is_read_from_a_url():
    with pytest.raises(FileNotFoundError, match="only zarr is read from a URL"):
        open_source("memory://scans/a.nii.gz")


UM = "micrometer"


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public sample data")
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "total", "axes", "spacing", "unit"),
    [
        ("real/fiberform_microct.tif", (100, 100, 100), "u1", 64449827, "zyx", 1, None),
        ("real/nuclei_fluor.tif", (37, 118, 132), "u1", 6618862, "zyx", (4, 0.8286, 0.8286), UM),
        ("real/golgi_fluor_16bit.tif", (25, 137, 147), "u2", 28822807, "zyx", (0.3876, 0.3514, 0.3514), UM),
        ("real/celegans_em_slices", (21, 256, 256), "u1", 212171828, "zyx", 1, None),
        ("formats/EMD-3197.map", (20, 20, 20), "f4", 6268.89626915, "zyx", 11.4, "angstrom"),
        ("formats/ball_gz.nrrd", (30, 30, 30), "i2", 3682296, "zyx", 1, None),
        ("formats/ball.nii.gz", (30, 30, 30), "i2", 3682296, "zyx", 1, "millimeter"),
        (
            "formats/tooth_dxchange.h5/exchange/data",
            (181, 2, 640),
            "f4",
            4749233396.5,
            ("theta", "y", "x"),
            1,
            None,
        ),
        ("formats/zyx_v04.ome.zarr", (16, 64, 64), "u1", 8159728, "zyx", 1, None),
        ("formats/zyx_v04.ome.zarr/1", (8, 32, 32), "u1", 972448, "zyx", 2, None),
        ("formats/zyx_v05.ome.zarr", (16, 64, 64), "u1", 8159728, "zyx", 1, None),
        ("formats/zyx_v05.ome.zarr/1", (8, 32, 32), "u1", 972448, "zyx", 2, None),
        ("formats/tczyx_v04.ome.zarr", (4, 3, 16, 64, 64), "u1", 123236888, "tczyx", 1, None),
        ("formats/tczyx_v04.ome.zarr/1", (4, 3, 8, 32, 32), "u1", 15472972, "tczyx", (1, 1, 2, 2, 2), None),
        ("formats/tczyx_v05.ome.zarr", (4, 3, 16, 64, 64), "u1", 123236888, "tczyx", 1, None),
        ("formats/tczyx_v05.ome.zarr/1", (4, 3, 8, 32, 32), "u1", 15472972, "tczyx", (1, 1, 2, 2, 2), None),
        ("formats/bf2raw_v05.ome.zarr/0", (64, 64), "u1", 520236, "yx", 1, None),
        ("formats/bf2raw_v05.ome.zarr/0/1", (32, 32), "u1", 128000, "yx", 2, None),
        ("formats/bf2raw_v05.ome.zarr/1", (64, 64), "u1", 520236, "yx", 1, None),
        ("formats/bf2raw_v05.ome.zarr/1/1", (32, 32), "u1", 130048, "yx", 2, None),
        ("formats/v3_sharded.zarr", (8, 8), "u2", 2016, "yx", 1, None),
        ("formats/v3_sharded.zarr/group/array", (8, 8), "u2", 2016, "yx", 1, None),
        ("formats/v2_blosc_F.zarr", (10, 10), "f4", 4950, "yx", 1, None),
        ("formats/v3_zstd.zarr", (10, 10), "f4", 4950, "yx", 1, None),
        ("formats/z5py_gzip.n5", (512, 512, 3), "u1", 90124324, "zyx", 1, None),
        ("formats/java_3.1.3.n5", (5, 7), "u1", 24, "yx", 1, None),
        ("formats/ome_types.ome.tiff", (2, 6, 6), "u1", 0, "cyx", 1, None),
    ],
)
def test_files_written_by_others(name, shape, dtype, total, axes, spacing, unit):
    volume = volmorph.open(DATA / name)
    assert (volume.shape, volume.dtype, volume.axes, volume.units[-1]) == (shape, dtype, tuple(axes), unit)
    np.testing.assert_allclose(volume.spacing, spacing, atol=5e-5)
    assert np.asarray(volume).sum(dtype=float) == pytest.approx(total, rel=1e-11)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public sample data")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tooth_dxchange.h5", "3 arrays.*exchange/data, .*exchange/data_dark, .*exchange/data_white$"),
        ("bf2raw_v05.ome.zarr", "2 images; choose one with series=0 to 1.*zarr/0, .*zarr/1$"),
    ],
)
def test_containers_written_by_others(name, words):
    with pytest.raises(ValueError, match=words):
        volmorph.open(DATA / "formats" / name)


def test_precomputed_volume_is_named(tmp_path):
    (tmp_path / "info").write_text('{"type": "image", "scales": []}')
    with pytest.raises(ValueError, match=r"Neuroglancer precomputed volume.*tensorstore"):
        open_source(tmp_path)
