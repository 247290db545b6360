from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from volmorph.storage import ZarrWriter, open_source

DATA = Path(__file__).parents[3] / "shared" / "data"
VOXELS = np.arange(5 * 6 * 7, dtype="u2").reshape(5, 6, 7)


def test_importing_loads_no_heavy_library(python):
    child = python("""
        import sys
        from volmorph.storage import is_zarr_array
        print(is_zarr_array([]), {"zarr", "tensorstore", "tifffile"} & set(sys.modules))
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


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public sample data")
@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        ("real/fiberform_microct.tif", (100, 100, 100), 64449827),
        ("real/nuclei_fluor.tif", (37, 118, 132), 6618862),
        ("real/golgi_fluor_16bit.tif", (25, 137, 147), 28822807),
        ("formats/ome_types.ome.tiff", (2, 6, 6), 0),
        ("formats/zyx_v04.ome.zarr/0", (16, 64, 64), 8159728),
        ("formats/tczyx_v05.ome.zarr/1", (4, 3, 8, 32, 32), 15472972),
        ("formats/v3_sharded.zarr/group/array", (8, 8), 2016),
        ("formats/v2_blosc_F.zarr", (10, 10), 4950),
        ("formats/v3_zstd.zarr", (10, 10), 4950),
    ],
)
def test_files_written_by_others(read, name, shape, total):
    voxels = read(open_source(DATA / name))
    assert (voxels.shape, voxels.sum(dtype=float)) == (shape, total)
