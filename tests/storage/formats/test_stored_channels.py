"""The records of channels from open to save, and as other programs write them."""

import json
from dataclasses import replace

import fsspec
import numpy as np
import ome_zarr.io
import ome_zarr.reader
import pytest
import tifffile
import zarr
from ome_zarr_models import v04, v05

import volmorph
from volmorph import Channel
from volmorph.cli.app import app

VOXELS = np.arange(2 * 3 * 8 * 10, dtype=np.uint16).reshape(2, 3, 8, 10)
RECORDS = (
    Channel("DAPI", "#0000FF", (10.0, 200.0)),
    Channel('\N{GREEK SMALL LETTER ALPHA}-tubulin <b> & "x"', "#FF8000", (0.5, 1000.0)),
)
OMERO = [
    {
        "label": each.name,
        "color": each.color[1:],
        "window": dict(zip(("start", "end"), each.window, strict=True)),
    }
    for each in RECORDS
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def foreign(omero, version="0.5", path="in.ome.zarr", place="group"):
    """An image as another program writes it. If it exists, only its metadata is replaced."""
    group = zarr.open_group(path, mode="a", zarr_format=3 if version == "0.5" else 2)
    if "0" not in group:
        group.create_array("0", data=VOXELS)
    axes = [{"name": name, "type": "channel" if name == "c" else "space"} for name in "czyx"]
    scale = [{"type": "scale", "scale": [1, 2, 1, 1]}]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}
    ome = {"version": version, "multiscales": [image]}
    attributes = {"ome": ome} if version == "0.5" else ome
    homes = {"group": ome, "top": attributes, "image": image, "metadata": image.setdefault("metadata", {})}
    homes[place]["omero"] = omero
    group.attrs.put(attributes)
    return path


def key_of(path):
    return zarr.open(path, mode="r").attrs["volmorph"]["key"]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("place", ["group", "top", "image", "metadata"])
def test_omero_is_found_wherever_writers_put_it(version, place):
    path = foreign({"channels": OMERO}, version, place=place)
    assert volmorph.open(path).channels == volmorph.open(f"{path}/0").channels == RECORDS


@pytest.mark.parametrize(
    ("omero", "expected"),
    [
        *((omero, ()) for omero in (None, "text", [1], {"channels": None}, {"channels": {"0": OMERO[0]}})),
        ({"channels": [{}, {}, {}]}, ()),
        ({"channels": [None, OMERO[1]]}, (Channel(), RECORDS[1])),
        (
            {"channels": [{"label": 488, "color": "#00ff00"}, {"name": " a\nb ", "color": "red"}]},
            (Channel("488", "#00FF00"), Channel("a b", "#FF0000")),
        ),
        (
            {
                "channels": [
                    {"label": "", "color": 255, "window": {"start": "1", "end": 9}},
                    {"window": [1, 2]},
                ]
            },
            (Channel(window=(1, 9)), Channel()),
        ),
        *(
            ({"channels": [{"label": "a", "color": "12345", "window": window}] * 2}, (Channel("a"),) * 2)
            for window in ({"start": 0, "end": 0}, {"start": 0, "end": float("nan")}, {"min": 0, "max": 255})
        ),
    ],
)
def test_malformed_omero_gives_what_is_sure(omero, expected):
    volume = volmorph.open(foreign(omero))
    assert volume.channels == expected
    np.testing.assert_array_equal(volume, VOXELS)


@pytest.mark.parametrize("entries", [OMERO[1:], [*OMERO, OMERO[0]]])
def test_omero_for_another_number_of_channels_names_none(entries):
    with pytest.warns(UserWarning, match=f"has 2 channels, but its omero metadata describes {len(entries)}"):
        volume = volmorph.open(foreign({"channels": entries}))
    assert volume.channels == volume[:1].channels == ()


@pytest.mark.parametrize(
    "path", ["out.ome.zarr", "out.zarr", "out.tif", "out.ome.tif", "memory://b/o.ome.zarr"]
)
@pytest.mark.parametrize("index", [slice(None, None, -1), 1, (1, 0), slice(1)])
def test_records_survive_from_open_to_save(path, index):
    volume = volmorph.open(foreign({"channels": OMERO}))[index]
    saved = volmorph.save(volume.T if "tif" in path else volume, path)
    fsspec.filesystem("memory").store.clear()
    has_windows = path != "out.ome.tif"
    assert volume.channels
    assert saved.channels == tuple(c if has_windows else replace(c, window=None) for c in volume.channels)


def test_slices_and_plain_axes_keep_their_one_channel():
    volume = volmorph.asvolume(VOXELS[0], channels=RECORDS[:1])
    assert volmorph.save(volume, "slices", slices=True).channels == RECORDS[:1]
    for path in ("out.zarr", "out.ome.zarr", "out.tif"):
        assert volmorph.save(volume, path).channels == RECORDS[:1]


@pytest.mark.parametrize("path", ["out.ome.zarr", "out.zarr", "out.tif", "out.ome.tif"])
def test_what_is_unknown_stays_unknown(path):
    records = (Channel(), Channel("GFP"))
    assert volmorph.save(volmorph.asvolume(VOXELS, axes="czyx", channels=records), path).channels == records


@pytest.mark.parametrize(("version", "models"), [("0.4", v04), ("0.5", v05)])
def test_other_readers_find_valid_omero_and_a_window_that_suits_new_values(version, models):
    scaled = volmorph.open(foreign({"channels": OMERO})) / -2
    assert volmorph.save(scaled, "out.ome.zarr", ome_version=version).channels == scaled.channels
    models.Image.from_zarr(zarr.open_group("out.ome.zarr", mode="r"))
    node = next(ome_zarr.reader.Reader(ome_zarr.io.parse_url("out.ome.zarr"))())
    assert node.metadata["channel_names"] == [each.name for each in RECORDS]
    assert node.metadata["contrast_limits"] == [[-119.5, 0], [-239.5, -120]]


def test_a_filled_in_window_counts_once_somebody_changes_it():
    volmorph.save(volmorph.asvolume(VOXELS[0], channels="DAPI"), "out.ome.zarr", ome_version="0.4")
    attributes = zarr.open_group("out.ome.zarr").attrs
    omero = json.loads(json.dumps(attributes["omero"]))
    omero["channels"][0]["window"]["end"] = 50
    attributes["omero"] = omero
    assert volmorph.open("out.ome.zarr").channels == (Channel("DAPI", None, (0, 50)),)


@pytest.mark.parametrize("path", ["out.ome.zarr", "out.zarr"])
def test_a_files_records_are_no_part_of_a_key(path):
    volmorph.save(volmorph.open(foreign(None)), path)
    key = key_of(path)
    volmorph.save(volmorph.open(foreign({"channels": OMERO})), path)  # It is up to date.
    assert volmorph.save(volmorph.open("in.ome.zarr"), f"2{path}").channels == RECORDS
    assert key_of(f"2{path}") == key


@pytest.mark.parametrize("path", ["out.ome.zarr", "out.zarr", "out.tif"])
def test_an_output_with_other_names_is_not_up_to_date(path):
    for _ in range(2):
        volmorph.save(volmorph.open(foreign({"channels": OMERO})), path)
    swapped = volmorph.open(foreign({"channels": OMERO[::-1]}))
    with pytest.raises(FileExistsError):
        volmorph.save(swapped, path)
    assert volmorph.save(swapped, path, overwrite=True).channels == RECORDS[::-1]


def test_names_that_are_given_later_reach_the_output():
    volmorph.save(volmorph.open(foreign(None)), "out.zarr")
    saved = volmorph.save(volmorph.open("in.ome.zarr", channels="a,b"), "out.zarr", overwrite=True)
    assert saved.channels == (Channel("a"), Channel("b"))


RAMP = np.arange(256, dtype=np.uint8)
GREEN, FIRE = np.stack([0 * RAMP, RAMP, 0 * RAMP]), np.stack([RAMP, RAMP // 16 * (RAMP // 16), RAMP])


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"Labels": ["a\nmore", "b"] * 3}, (Channel("a"), Channel("b"))),
        ({"Labels": ["a", "b"]}, (Channel("a"), Channel("b"))),
        ({"Labels": ["a", "b", "c"]}, ()),
        ({"Labels": [f"page {k}" for k in range(6)]}, ()),
        ({"Labels": ["c:1/2 - scan", "c:2/2 - scan"] * 3}, ()),
        ({"LUTs": [GREEN, FIRE], "Ranges": [1, 9, 0, 0]}, (Channel(None, "#00FF00", (1, 9)), Channel())),
        ({"LUTs": [GREEN], "Ranges": [1, 9]}, ()),
    ],
)
def test_imagejs_labels_tables_and_ranges(metadata, expected):
    tifffile.imwrite("in.tif", VOXELS.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX", **metadata})
    assert volmorph.open("in.tif").channels == expected


def test_ome_tiffs_names_and_colours_for_each_series():
    with tifffile.TiffWriter("in.ome.tif") as file:
        for names in (["a", "b"], ["c", "d"]):
            file.write(
                VOXELS, metadata={"axes": "CZYX", "Channel": {"Name": names, "Color": [-16776961, 65535]}}
            )
    assert volmorph.open("in.ome.tif", series=1).channels == (
        Channel("c", "#FF0000"),
        Channel("d", "#0000FF"),
    )
    rgb = np.zeros((8, 10, 3), np.uint8)
    tifffile.imwrite("rgb.ome.tif", rgb, photometric="rgb", metadata={"Channel": {"Name": "colour"}})
    assert volmorph.open("rgb.ome.tif").channels == ()


def test_recipes_choose_a_channel_by_name():
    path = foreign({"channels": [{"label": "DAPI"}, {"label": "488"}]})
    steps = {
        "named": {"op": "channel", "input": "scan", "name": 488},
        "indexed": {"op": "channel", "input": "scan", "index": "DAPI"},
        "opened": {"op": "flip", "input": "green", "axis": "z"},
    }
    inputs = {
        "scan": path,
        "green": {"path": path, "channels": ["a", {"name": "b", "color": "green"}], "channel": "b"},
    }
    recipe = {"inputs": inputs, "steps": steps, "outputs": {name: f"{name}.zarr" for name in steps}}
    volmorph.run(recipe)
    for name, expected in zip(steps, (VOXELS[1], VOXELS[0], VOXELS[1, ::-1]), strict=True):
        np.testing.assert_array_equal(volmorph.open(f"{name}.zarr"), expected)
    assert volmorph.open("opened.zarr").channels == (Channel("b", "#00FF00"),)
    with pytest.raises(
        ValueError, match="step 'named': there is no channel 'GFP'; give one of the names 'DAPI'"
    ):
        volmorph.plan(recipe, {"steps.named.name": "GFP"})
    with pytest.raises(ValueError, match=r"either name=\.\.\. or index="):
        volmorph.plan(recipe, {"steps.named.index": 0})


@pytest.mark.parametrize(
    "line",
    [
        "convert {} out.zarr --channel GFP",
        "convert {} out.zarr --channel 1",
        "apply channel {} out.zarr name=GFP",
    ],
)
def test_commands_choose_a_channel_by_name(line):
    app(
        line.format(foreign({"channels": [{"label": "DAPI"}, {"label": "GFP"}]})).split(),
        standalone_mode=False,
    )
    np.testing.assert_array_equal(saved := volmorph.open("out.zarr"), VOXELS[1])
    assert saved.channels == (Channel("GFP"),)


def two_ome_images(names, sizes):
    with tifffile.TiffWriter("two.ome.tif") as tiff:
        for voxels, name, size in zip(VOXELS, names, sizes, strict=True):
            metadata = {"axes": "ZYX", "Channel": {"Name": [name]}, "PhysicalSizeX": size}
            tiff.write(voxels, photometric="minisblack", metadata=metadata)
    return "two.ome.tif"


@pytest.mark.parametrize(("second", "expected"), [("DAPI", (Channel("DAPI"),)), ("GFP", ())])
def test_stacked_ome_images_keep_only_the_channels_that_they_share(second, expected):
    path = two_ome_images(("DAPI", second), (0.5, 0.5))
    assert volmorph.open(path).channels == expected
    assert volmorph.open(path, series=1).channels == (Channel(second),)


def test_stacked_ome_images_with_different_voxel_sizes_warn():
    path = two_ome_images(("DAPI", "DAPI"), (0.5, 2))
    with pytest.warns(UserWarning, match="different voxel sizes.*series="):
        assert volmorph.open(path).spacing[-1] == 0.5
    assert volmorph.open(path, series=1).spacing[-1] == 2
