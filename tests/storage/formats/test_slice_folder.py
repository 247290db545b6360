import os
import pickle
import uuid

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import volmorph
from volmorph.storage import open_source
from volmorph.storage.formats import slice_folder

VOXELS = np.random.default_rng(0).integers(0, 60000, (12, 6, 7)).astype("u2")


def write(folder, name="s{}.tif", voxels=VOXELS, **options):
    for number, plane in enumerate(voxels):
        (path := folder / name.format(number, 1000 - number**2)).parent.mkdir(exist_ok=True)
        if ".tif" in name.lower():
            tifffile.imwrite(path, plane, **options)
        else:
            Image.fromarray(plane).save(path)


@pytest.mark.parametrize(
    ("name", "voxels"),
    [
        ("s{}.tif", VOXELS),
        ("S{:04}.TIFF", VOXELS.astype("f4")),
        ("scan2_at{1}_{0}0.tif", VOXELS),
        ("{}.png", VOXELS),
        ("{}.PNG", VOXELS > 30000),
        ("{}.bmp", VOXELS.astype("u1")),
        ("{}.png", np.stack([VOXELS.astype("u1") + k for k in range(3)], -1)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_folder(tmp_path, assert_holds, read, name, voxels):
    write(tmp_path, name, voxels)
    for stray in ("Thumbs.db", "._s1.tif", ".DS_Store", "scan.log"):
        (tmp_path / stray).write_text("words")
    (tmp_path / "old.tif").mkdir()
    source = pickle.loads(pickle.dumps(open_source(tmp_path)))
    assert_holds(source, voxels)
    assert read(source).tobytes() == voxels.tobytes()
    assert volmorph.open(tmp_path).axes == tuple("zyxc"[: voxels.ndim])


def test_globs(tmp_path, assert_holds):
    write(folder := tmp_path / "run[1]", "dark{}.tif", VOXELS[:2])
    write(folder)
    (folder / "s11.tif").rename(folder / "s11.TIF")
    with pytest.raises(ValueError, match=r"dark\[0-9\]\*\.tif \(2 files\), s\[0-9\]\*\.tif \(12 files\)"):
        open_source(folder)
    assert_holds(open_source(folder / "s[0-9]*.tif"), VOXELS)
    assert_holds(open_source(folder / "s[3-6].tif"), VOXELS[3:7])
    write(tmp_path, "z{}/image.tif")
    assert_holds(open_source(tmp_path / "z*/image.tif"), VOXELS)
    with pytest.raises(FileNotFoundError, match="matches no"):
        open_source(folder / "*.png")


def test_a_preview_is_left_out_aloud(tmp_path, assert_holds):
    write(tmp_path)
    write(tmp_path, "preview.png", VOXELS[:1, :2])
    with pytest.warns(UserWarning, match=r"left out preview\.png"):
        assert_holds(open_source(tmp_path), VOXELS)


def test_names_without_a_series(tmp_path, assert_holds):
    for name, plane in zip(("a.tif", "B2.tif", "b10x.tif"), VOXELS, strict=False):
        tifffile.imwrite(tmp_path / name, plane)
    assert_holds(open_source(tmp_path), VOXELS[:3])


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["s08", "s09", "s11"], r"s10\.tif is missing"),
        (["s001", "s003", "s004"], r"s002\.tif is missing"),
        (["s0", "s10", "s30"], r"s20\.tif is missing"),
        (["s1", "s01", "s2"], r"s01\.tif and s1\.tif have the same number"),
        (["z0c0", "z0c1", "z1c0", "z1c1"], "several numbers that vary"),
    ],
)
def test_faults_in_the_numbering(tmp_path, names, words):
    for name in names:
        tifffile.imwrite(tmp_path / f"{name}.tif", VOXELS[0])
    with pytest.raises(ValueError, match=words):
        open_source(tmp_path)


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("fault", ["shape", "dtype", "truncated", "empty"])
@pytest.mark.parametrize("checked", [64, 2])
def test_bad_slice_is_named(tmp_path, monkeypatch, read, suffix, fault, checked):
    monkeypatch.setattr(slice_folder, "_CHECKED", checked)
    write(tmp_path, f"s{{}}.{suffix}")
    path = tmp_path / f"s5.{suffix}"
    if fault in ("shape", "dtype"):
        write(tmp_path, path.name, VOXELS[:1, :3] if fault == "shape" else VOXELS[:1].astype("u1"))
    else:
        path.write_bytes(path.read_bytes()[: -40 if fault == "truncated" else 0])
    with pytest.raises((ValueError, OSError), match=path.name):
        read(open_source(tmp_path))


def test_stacks_are_no_slices(tmp_path):
    write(tmp_path, voxels=[VOXELS] * 2)
    with pytest.raises(ValueError, match=r"s0\.tif is a stack"):
        open_source(tmp_path)


def test_colours_are_not_cut_to_8_bits(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.stack([VOXELS[0]] * 3, -1)))
    with pytest.raises(ValueError, match="16 bits"):
        open_source(tmp_path)


def test_calibration_is_that_of_the_first_slice(tmp_path):
    write(tmp_path, imagej=True, resolution=(2, 4), metadata={"unit": "um", "spacing": 3})
    volume = volmorph.open(tmp_path)
    assert (volume.spacing, volume.units) == ((1, 0.25, 0.5), (None, "micrometer", "micrometer"))


def test_ome_tiff_spread_over_files(tmp_path, assert_holds):
    xml = tifffile.OmeXml(UUID=f"urn:uuid:{uuid.uuid4()}")
    xml.addimage("uint16", VOXELS.shape, (12, 1, 1, 6, 7, 1), axes="ZYX", PhysicalSizeX=0.3)
    write(tmp_path, "s{}.ome.tif", description=xml.tostring(), metadata=None)
    assert_holds(open_source(tmp_path), VOXELS)
    assert volmorph.open(tmp_path).spacing == (1, 1, 0.3)


def test_opening_looks_at_few_of_many_files(tmp_path, monkeypatch):
    write(tmp_path, voxels=VOXELS[:1])
    for number in range(1, 3000):
        os.link(tmp_path / "s0.tif", tmp_path / f"s{number}.tif")
    opened, open_slice = [], slice_folder._open_slice
    monkeypatch.setattr(slice_folder, "_open_slice", lambda path: opened.append(path) or open_slice(path))
    assert open_source(tmp_path).shape == (3000, 6, 7)
    assert len(opened) < 70


def test_any_change_of_a_slice_changes_the_fingerprint(tmp_path, read):
    write(tmp_path)
    source = open_source(tmp_path)
    seen = [source.fingerprint()]
    (tmp_path / "notes.txt").touch()
    assert open_source(tmp_path).fingerprint() == source.fingerprint() == seen[0]
    for name in ("s5.tif", "s12.tif"):
        write(tmp_path, name, VOXELS[:1])
        seen.append(source.fingerprint())
    (tmp_path / "s0.tif").unlink()
    assert len({*seen, source.fingerprint()}) == 4
    with pytest.raises(FileNotFoundError, match=r"s0\.tif was deleted"):
        read(source)


def test_an_output_may_lie_beside_the_slices(tmp_path):
    write(tmp_path)
    np.testing.assert_array_equal(volmorph.save(volmorph.open(tmp_path), tmp_path / "out.zarr"), VOXELS)
