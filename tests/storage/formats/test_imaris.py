"""Imaris images, laid out as ImarisWriter does it."""

import pickle

import h5py
import numpy as np
import pytest

import volmorph
from volmorph.storage import Choice, open_source

VOXELS = np.random.default_rng(0).integers(1, 60000, (3, 2, 5, 21, 30)).astype("u2")
COARSE = VOXELS[..., :20:2, ::2]
UM = ("micrometer",) * 3
SECONDS = ("00.000", "02.500", "05.000")


def describe(group, **attributes):
    for key, value in attributes.items():
        group.attrs[key] = np.frombuffer(str(value).encode(), "S1")


def imaris(path, levels=(VOXELS, COARSE), suffix="", seconds=SECONDS, **image):
    with h5py.File(path, "a") as file:
        describe(file, ImarisDataSet="ImarisDataSet", ImarisVersion="5.5.0")
        file.require_dataset("Thumbnail/Data", (4, 16), "u1")
        for number, level in enumerate(levels):
            for t, c in np.ndindex(level.shape[:2]):
                group = file.create_group(
                    f"DataSet{suffix}/ResolutionLevel {number}/TimePoint {t}/Channel {c}"
                )
                padded = np.pad(level[t, c], [(0, -n % 8) for n in level.shape[2:]])
                group.create_dataset("Data", data=padded, chunks=(8, 8, 8), compression="gzip")
                describe(group, **{f"ImageSize{a}": n for a, n in zip("ZYX", level.shape[2:], strict=True)})
        info = file.create_group(f"DataSetInfo{suffix}")
        extents = {
            "ExtMin0": 100,
            "ExtMax0": 103,
            "ExtMin1": -2.1,
            "ExtMax1": 2.1,
            "ExtMin2": 0,
            "ExtMax2": 10,
        }
        describe(info.create_group("Image"), **{"Unit": "um", "X": 30, "Y": 21, "Z": 5, **extents, **image})
        stamps = {f"TimePoint{k + 1}": f"2020-02-05 15:27:{second}" for k, second in enumerate(seconds)}
        describe(info.create_group("TimeInfo"), **stamps)
        for c, name in enumerate(("DAPI", "\N{GREEK SMALL LETTER ALPHA}-tubulin")):
            describe(info.create_group(f"Channel {c}"), Name=name)
    return path


def test_image_has_times_channels_and_no_padding(tmp_path, assert_holds):
    source = pickle.loads(pickle.dumps(open_source(imaris(tmp_path / "a.ims"))))
    assert_holds(source, VOXELS)
    found = source.calibration
    assert (found.names, found.units) == (tuple("tczyx"), ("second", None, *UM))
    assert (found.spacing, found.origin) == ((2.5, 1, 2, 0.2, 0.1), (0, 0, 1, -2, 100.05))
    assert source.chunks == (1, 1, 5, 8, 8)
    facts = source.describe()
    assert (facts["format"], facts["levels"]) == ("Imaris", "2")
    assert facts["channels"] == "DAPI, \N{GREEK SMALL LETTER ALPHA}-tubulin"


@pytest.mark.parametrize(
    ("inner", "choice", "index"),
    [
        ("", {"level": 1}, ()),
        ("0/1", {}, ()),
        ("DataSet/ResolutionLevel 1", {}, ()),
        ("DataSet/ResolutionLevel 1/TimePoint 2", {}, 2),
        ("DataSet/ResolutionLevel 1/TimePoint 2/Channel 1/Data", {}, (2, 1)),
        ("", {"array": "DataSet/ResolutionLevel 1/TimePoint 2/Channel 1"}, (2, 1)),
    ],
)
def test_level_of_an_odd_length_has_twice_the_spacing(tmp_path, inner, choice, index):
    volume = volmorph.open(imaris(tmp_path / "a.ims") / inner, **choice)
    np.testing.assert_array_equal(volume, COARSE[index])
    assert (volume.spacing[-3:], volume.origin[-3:]) == ((2, 0.4, 0.2), (1, -1.9, 100.1))


def test_operators_do_not_cross_channels(tmp_path):
    voxels = np.zeros((1, *VOXELS.shape[1:]), "u1")
    voxels[0, 0, 2, 9, 9] = 1
    volume = volmorph.open(imaris(tmp_path / "a.ims", [voxels]))
    assert np.asarray(volmorph.binary_dilation(volume)).sum(axis=(1, 2, 3)).tolist() == [7, 0]


def test_numbers_above_nine_keep_their_order(tmp_path, assert_holds):
    voxels = np.arange(12, dtype="u1").reshape(12, 1, 1, 1, 1) + np.zeros((1, 1, 2, 2, 2), "u1")
    assert_holds(open_source(imaris(tmp_path / "a.ims", [voxels])), voxels[:, 0])


def test_uneven_times_and_reversed_extents(tmp_path):
    path = imaris(tmp_path / "a.ims", seconds=("00.000", "01.000", "09.000"), ExtMin2=10, ExtMax2=0)
    time, _, depth, *_ = open_source(path).calibration.axes
    assert (time.unit, depth.spacing, depth.position(0), depth.position(4)) == (None, 2, 9, 1)


def test_second_image_and_thumbnail(tmp_path, assert_holds):
    path = imaris(imaris(tmp_path / "a.ims"), [VOXELS + 1], suffix="1")
    with pytest.raises(ValueError, match="2 images; choose one with series=0 to 1"):
        open_source(path)
    assert_holds(open_source(path, Choice(series=1)), VOXELS + 1)
    assert_holds(open_source(path / "DataSet"), VOXELS)
    assert open_source(path / "Thumbnail/Data").shape == (4, 16)
    with pytest.raises(ValueError, match="no level=2; it has 0 to 1"):
        open_source(path / "0/2")
    with pytest.raises(ValueError, match="level=0 does not apply"):
        open_source(path / "0/1", Choice(level=0))


def test_incomplete_images(tmp_path):
    with h5py.File(path := imaris(tmp_path / "a.ims"), "a") as file:
        file["DataSet/ResolutionLevel 0/TimePoint 0/Channel 0"].attrs.clear()
        file["DataSet/ResolutionLevel 1/TimePoint 0/Channel 0"].attrs.clear()
    assert open_source(path).shape == VOXELS.shape
    with pytest.warns(UserWarning, match="may show padding"):
        assert open_source(path, Choice(level=1)).shape == (3, 2, 8, 16, 16)
    with h5py.File(path, "a") as file:
        del file["DataSet/ResolutionLevel 0/TimePoint 1"]
        describe(
            file["DataSet/ResolutionLevel 1/TimePoint 0/Channel 0"], ImageSizeX=99, ImageSizeY=1, ImageSizeZ=1
        )
    with pytest.raises(FileNotFoundError, match="TimePoint 1/Channel 0/Data does not exist"):
        open_source(path)
    with pytest.raises(ValueError, match=r"claims the shape \(1, 1, 99\)"):
        open_source(path, Choice(level=1))


def test_channels_have_names_colours_and_windows(tmp_path):
    path = imaris(tmp_path / "a.ims")
    with h5py.File(path, "a") as file:
        describe(file["DataSetInfo/Channel 0"], Color="0.000 0.502 1.000", ColorRange="12.000 250.500")
        describe(file["DataSetInfo/Channel 1"], Color="1 0 0", ColorMode="TableColor", ColorRange="0")
    tubulin = volmorph.Channel("\N{GREEK SMALL LETTER ALPHA}-tubulin")
    assert volmorph.open(path).channels == (volmorph.Channel("DAPI", "#0080FF", (12, 250.5)), tubulin)
    assert volmorph.open(path, array="DataSet/ResolutionLevel 0/TimePoint 0/Channel 1").channels == (tubulin,)
