import pickle
import zipfile

import numpy as np
import pytest
import zarr

import volmorph
from volmorph.storage import Choice, open_source

VOXELS = np.random.default_rng(0).integers(1, 200, (4, 6, 8)).astype("u1")


def zipped(folder, archive, top="", method=zipfile.ZIP_STORED, separator="/"):
    with zipfile.ZipFile(archive, "w", method) as opened:
        opened.writestr("__MACOSX/._zarr.json", "left by the Finder")
        for file in filter(lambda path: path.is_file(), sorted(folder.rglob("*"))):
            name = top + file.relative_to(folder).as_posix()
            opened.writestr(name.replace("/", separator), file.read_bytes())
    return archive


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(("top", "separator"), [("", "/"), ("scan.zarr/", "/"), ("", "\\")])
@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (4, 6, 4)}])
def test_array(tmp_path, assert_holds, options, top, separator, method):
    zarr.create_array(tmp_path / "a", data=VOXELS, chunks=(2, 3, 4), **options)
    source = open_source(zipped(tmp_path / "a", tmp_path / "a.zip", top, method, separator))
    assert_holds(pickle.loads(pickle.dumps(source)), VOXELS)


@pytest.mark.parametrize("top", ["", "my scan.ome.zarr/"])
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_image_and_paths_inside(tmp_path, version, top):
    folder = tmp_path / "a.ome.zarr"
    zarr.create_array(tmp_path / "a", data=VOXELS)
    scan = volmorph.open(tmp_path / "a", spacing="1um")
    volmorph.save(scan, folder, chunks=2, levels=2, ome_version=version)
    archive, coarse = zipped(folder, tmp_path / "a.ozx", top), volmorph.open(folder, level=1)
    np.testing.assert_array_equal(volmorph.open(archive), VOXELS)
    for volume in (volmorph.open(archive, level=1), *(volmorph.open(archive / f"{s}1") for s in ("", top))):
        np.testing.assert_array_equal(volume, coarse)
        assert (volume.spacing, volume.origin, volume.units) == ((2, 2, 2), coarse.origin, coarse.units)
    with pytest.raises(FileNotFoundError, match=r"a\.ozx/7 does not exist"):
        volmorph.open(archive / "7")


@pytest.mark.parametrize("is_group", [False, True])
def test_several_arrays(tmp_path, assert_holds, is_group):
    if is_group:
        zarr.create_group(tmp_path / "all")
    for name, voxels in {"raw": VOXELS, "more": VOXELS + 1}.items():
        zarr.create_array(tmp_path / "all" / name, data=voxels)
    archive = zipped(tmp_path / "all", tmp_path / "a.zip")
    with pytest.raises(ValueError, match=r"2 arrays.*a\.zip/more, .*a\.zip/raw$"):
        open_source(archive)
    more, raw = open_source(archive, Choice(array="more")), open_source(archive / "raw")
    assert_holds(more, VOXELS + 1)
    assert more.fingerprint() != raw.fingerprint()


def test_cluster_and_a_changed_archive(tmp_path, client):
    for number in (0, 1):
        zarr.create_array(tmp_path / "a", data=VOXELS[number:], chunks=(2, 3, 4), overwrite=True)
        scan = volmorph.open(zipped(tmp_path / "a", tmp_path / "a.zip", "top/") / "top")
        np.testing.assert_array_equal(
            volmorph.save(scan, tmp_path / "o.zarr", overwrite=True), VOXELS[number:]
        )


def test_faults(tmp_path, read):
    zarr.create_array(tmp_path / "a", data=VOXELS, compressors=None)
    archive = zipped(tmp_path / "a", tmp_path / "a.zip")
    whole = archive.read_bytes()
    archive.write_bytes(whole.replace(VOXELS.tobytes(), (VOXELS + 1).tobytes()))
    with pytest.raises(OSError, match=r"a\.zip/c/0/0/0.*CRC"):
        read(source := open_source(archive))
    archive.write_bytes(whole[:200])
    with pytest.raises(ValueError, match="truncated"):
        open_source(archive)
    archive.unlink()
    with pytest.raises(FileNotFoundError, match="deleted"):
        read(source)
    with pytest.raises(ValueError, match="no zarr array in it; unzip it"):
        open_source(zipped(tmp_path / "a/c", archive))
