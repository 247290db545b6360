"""Positions in a scanner's space stay true under slicing and saving, in every format that states them."""

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest

import volmorph
from volmorph.calibration import Calibration
from volmorph.reshapes import Binning
from volmorph.volume import calibration_of

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = (5, 6, 10)
VOXELS = np.arange(300, dtype="i2").reshape(SHAPE)  # Each value tells where the voxel came from.
START = [32, -40, -16]
# Each has a column for x, y and z of the grid.
REVERSED = np.diag([-2, 0.5, -3])
SAGITTAL = np.array([[0, 0, 3], [-2, 0, 0], [0, -0.5, 0]])
TURN = np.radians(10)
OBLIQUE = np.array([[np.cos(TURN), -np.sin(TURN), 0], [np.sin(TURN), np.cos(TURN), 0], [0, 0, 1]])
SKEWED = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 1]])
NAMES = ["s.nii", "q.nii", "a.nrrd", "a.mha"]


def write(path, matrix):
    if path.suffix == ".nii":
        affine = nibabel.affines.from_matvec(matrix.astype(float), START)
        image = nibabel.Nifti1Image(VOXELS.T, affine)
        if path.stem == "q":
            image.set_qform(affine, 1)
            image.set_sform(None, 0)
        nibabel.save(image, path)
    elif path.suffix == ".nrrd":
        header = {"space": "LPS", "space directions": matrix.T, "space origin": START}
        nrrd.write(str(path), VOXELS, header, index_order="C")
    else:
        spacing = np.linalg.norm(matrix, axis=0)
        fields = {"ElementSpacing": spacing, "TransformMatrix": (matrix / spacing).T.flat, "Offset": START}
        text = "".join(f"{key} = {' '.join(map(str, numbers))}\n" for key, numbers in fields.items())
        text = f"NDims = 3\nDimSize = 10 6 5\n{text}ElementType = MET_SHORT\nElementDataFile = LOCAL\n"
        path.write_bytes(text.encode() + VOXELS.tobytes())
    return path


def assert_in_place(volume, matrix):
    old = np.array(np.unravel_index(np.asarray(volume), SHAPE))
    world = np.tensordot(matrix, old[::-1], 1).T + START
    expected = world[..., np.abs(matrix).argmax(axis=0)[::-1]]
    found = volume.origin + np.indices(volume.shape).T * volume.spacing * volume.directions
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("matrix", [REVERSED, SAGITTAL, np.eye(3)])
@pytest.mark.parametrize("name", NAMES)
def test_slicing_keeps_each_voxel_in_its_place(tmp_path, name, matrix):
    volume = volmorph.open(write(tmp_path / name, matrix))
    flipped = volume[::-1, ::-1, 8::-3]
    for part in (volume, volume[1:, 2:, 4:], volume[::2, 1::3, 3::2], flipped, flipped[1:, 2:, 1:]):
        assert_in_place(part, matrix)


def test_plain_zarr_keeps_directions(tmp_path):
    crop = volmorph.open(write(tmp_path / "s.nii", REVERSED))[1:, :, 4:]
    assert crop.origin == (-19, -40, 24)
    volmorph.save(crop, tmp_path / "a.zarr")
    assert_in_place(volmorph.open(tmp_path / "a.zarr")[1:, ::-1, 2:], REVERSED)


@pytest.mark.parametrize("name", ["a.ome.zarr", "a.tif", "a.ome.tif"])
def test_formats_without_directions_say_so_and_keep_the_box(tmp_path, name):
    volume = volmorph.open(write(tmp_path / "s.nii", REVERSED))
    with pytest.warns(UserWarning, match=r"positions fall along z, x.*volume\[::-1, :, ::-1\]"):
        volmorph.save(volume, tmp_path / name)
    assert volmorph.open(tmp_path / name).origin == (-28, -40, 14)
    volmorph.save(volume[::-1, :, ::-1], tmp_path / name, overwrite=True)
    assert_in_place(volmorph.open(tmp_path / name), REVERSED)


def test_binning_and_overriding_keep_directions(tmp_path):
    stated = Calibration.stated("yx", [2, 2], None, [10, 10], directions=[1, -1])
    assert Binning((2, 2)).calibration(stated).origin == (11, 9)
    volume = volmorph.open(write(tmp_path / "s.nii", REVERSED), spacing="1mm,1mm,1um", origin=0)
    assert volume[:, :, 4:].origin == (0, 0, -4)


def test_only_reversed_axes_add_to_the_stored_attribute():
    stored = {"axes": ["x"], "spacing": [2], "units": [None], "origin": [3], "labels": False}
    assert Calibration.from_json(stored, 1).to_json() == stored
    assert Calibration.stated("x", [2], None, [3], directions=[1]).to_json() == stored


@pytest.mark.parametrize("name", NAMES)
def test_oblique_grid(tmp_path, name):
    with pytest.warns(UserWarning, match="oblique grid, turned by 10°"):
        volume = volmorph.open(write(tmp_path / name, OBLIQUE))
    assert (volume.spacing, volume.origin) == ((1, 1, 1), (-16, -40, 32))


@pytest.mark.parametrize("name", ["s.nii", "a.nrrd", "a.mha"])
def test_skewed_grid(tmp_path, name):
    with pytest.warns(UserWarning, match="skewed grid, whose axes meet at 90°, 90°, 45°"):
        volmorph.open(write(tmp_path / name, SKEWED))


def test_skewed_cell(tmp_path):
    with mrcfile.new(tmp_path / "a.map", VOXELS) as file:
        file.header.cellb = (90, 90, 120)
    with pytest.warns(UserWarning, match=r"a\.map has a skewed grid, whose axes meet at 90°, 90°, 120°"):
        volmorph.open(tmp_path / "a.map")


def test_nifti_with_two_spacings(tmp_path):
    image = nibabel.load(write(tmp_path / "s.nii", REVERSED))
    image.header.set_zooms((1, 1, 1))
    nibabel.save(image, tmp_path / "b.nii")
    with pytest.warns(UserWarning, match=r"\(1, 1, 1\) in pixdim and \(3, 0.5, 2\) in its sform"):
        volmorph.open(tmp_path / "b.nii")


def test_nifti_whose_qform_is_no_rotation(tmp_path):
    content = bytearray(write(tmp_path / "q.nii", REVERSED).read_bytes())
    content[256:268] = np.float32([1, 1, 1]).tobytes()
    (tmp_path / "q.nii").write_bytes(content)
    with pytest.warns(UserWarning, match="qform that is no rotation"):
        assert volmorph.open(tmp_path / "q.nii").origin == (-16, -40, 32)


def test_nrrd_with_a_negative_spacing(tmp_path):
    header = {"spacings": [-2, 0.5, -3], "axis mins": START}
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS, header, index_order="C")
    assert_in_place(volmorph.open(tmp_path / "a.nrrd")[1:, 2:, 4:], REVERSED)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_opposed_axes_are_found_across_spaces(tmp_path, name):
    def opposed(a, b):
        return calibration_of(a).opposed(calibration_of(b), a.shape)

    nifti = volmorph.open(write(tmp_path / "s.nii", np.diag([-1, -1, 1])))
    same = volmorph.open(write(tmp_path / name, np.eye(3)))  # LPS, where NIfTI has RAS
    for each in (nifti, volmorph.save(nifti, tmp_path / "a.zarr")):
        assert opposed(each, same) == opposed(each[2], same[2]) == []
        assert opposed(each[:, ::-1], same) == opposed(each, each[:, ::-1]) == ["y"]
        assert opposed(each[::-1][2][None], same[2:3]) == []
    with pytest.warns(UserWarning, match="mirror image"):
        assert opposed(nifti, volmorph.save(nifti, tmp_path / "a.tif")) == []
    assert opposed(volmorph.open(write(tmp_path / "q.nii", 2 * np.eye(3))), same) == ["y", "x"]


def test_pairing_opposed_volumes_is_a_warning(tmp_path):
    scan = volmorph.open(write(tmp_path / "a.nrrd", np.eye(3)))
    mask = volmorph.open(write(tmp_path / "s.nii", np.diag([-1, 1, 1]))) > 0
    with pytest.warns(UserWarning, match="run different ways along y are paired"):
        scan * mask
    with pytest.warns(UserWarning, match="run different ways along y are paired"):
        volmorph.measure(volmorph.lazy_label(mask), intensity=scan)
    np.testing.assert_array_equal(scan * mask[:, ::-1], VOXELS * (VOXELS > 0)[:, ::-1])
