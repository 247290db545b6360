"""What the options of `show` put on the paper."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

import volmorph
from volmorph.graph.nodes.nodes import Stored
from volmorph.pictures import sections
from volmorph.pictures.levels import coarser_levels

X = np.random.default_rng(0).integers(0, 200, (6, 10, 12)).astype("u2")
SCAN = volmorph.asvolume(X, spacing="2,0.5,0.5um")
SERIES = np.random.default_rng(1).integers(0, 200, (3, 2, *X.shape)).astype("u2")
CELLS = volmorph.asvolume(SERIES, axes="tczyx", spacing="2,0.5,0.5um", channels=["DAPI", "_G$F$P"])


def image(picture, layer=0, panel=0):
    return picture.axes[panel].images[layer].get_array()


def legend(picture):
    return [text.get_text() for text in picture.legends[0].get_texts()]


def on_paper(picture, *places):
    """The colours at some (x, y) of the first panel."""
    picture.canvas.draw()
    pixels = np.asarray(picture.canvas.buffer_rgba())[::-1]
    return [tuple(pixels[int(y), int(x), :3]) for x, y in picture.axes[0].transData.transform(places)]


def marked(picture, panel=0):
    return np.asarray(picture.axes[panel].collections[0].get_offsets()).tolist()


def test_outlines_leave_the_grey_values_and_part_objects_that_touch():
    labels = np.zeros((8, 12), "i4")
    labels[2:6, 2:6], labels[2:6, 6:10] = 1, 2
    picture = volmorph.show(np.full((8, 12), 100), labels, outline=True, limits=(0, 255), width=4)
    inside, outside, left, right = on_paper(picture, (4, 4), (1.9, 4), (5.98, 4), (6.02, 4))
    assert inside == outside == (100, 100, 100)
    assert len({inside, left, right}) == 3
    filled = volmorph.show(np.full((8, 12), 100), labels, limits=(0, 255), width=4)
    assert on_paper(filled, (4, 4)) != [inside]


def test_the_legend_has_the_colours_of_the_classes():
    classes = np.array([[0, 1, 2, 7]], "u1")
    picture = volmorph.show(classes, classes=["air", "pore", "grain"], colors={"grain": "red"}, width=3)
    assert legend(picture) == ["air", "pore", "grain", "other"]
    swatches = [patch.get_facecolor()[:3] for patch in picture.legends[0].legend_handles]
    np.testing.assert_allclose(image(picture)[0, :, :3], swatches, atol=1e-6)
    assert swatches[2] == (1, 0, 0)
    above = volmorph.show(classes * 1.0, classes, classes={0: "air", 1: "pore", 2: "a", 7: "b"}, opacity=0.5)
    assert (legend(above)[0], image(above, 1)[0, :, 3].tolist()) == ("air (clear)", [0, 0.5, 0.5, 0.5])


@pytest.mark.parametrize(("x", "method"), [(SCAN, "max"), (X, "min"), (da.from_array(X, 5), "mean")])
def test_projections(x, method):
    picture = volmorph.show(x, X > 195, project=method, limits=(0, 200), planes=["zy", "xy"])
    for panel, axis in enumerate((2, 0)):
        np.testing.assert_allclose(image(picture, 0, panel), getattr(X, method)(axis))
        np.testing.assert_array_equal(image(picture, 1, panel)[..., 3] > 0, (X > 195).any(axis))
    assert picture.axes[1].get_title("left").endswith(f"{method} along z")


def test_a_projection_at_a_stride_keeps_every_spot(monkeypatch):
    monkeypatch.setattr(sections, "MOST_PIXELS", 3)
    picture = volmorph.show(SCAN[:, :9], project="max", planes="yx", limits=(0, 200))
    np.testing.assert_array_equal(image(picture), X[:, :9].reshape(6, 3, 3, 3, 4).max((0, 2, 4)))


def test_a_composite_adds_up_the_channels():
    picture = volmorph.show(CELLS, composite=True, at={"t": 2}, limits=[(0, 200), (0, 400)], planes="yx")
    magenta, green = SERIES[2, :, 3] / [[[200]], [[400]]]
    np.testing.assert_allclose(image(picture), np.dstack([magenta, green, magenta]), atol=1e-6)
    assert legend(picture) == ["DAPI", r"_G\$F\$P"]
    assert picture.axes[0].get_title("left").endswith("t = 2, z = 3")


def test_a_composite_takes_the_stated_colours_and_windows():
    stated = [volmorph.Channel("a", "#0000FF", (50, 150)), volmorph.Channel("b", "#FF0000", (0, 65535))]
    picture = volmorph.show(volmorph.asvolume(CELLS, channels=stated), composite=["b", 0], planes="yx")
    np.testing.assert_allclose(image(picture)[..., 2], np.clip(SERIES[0, 0, 3] / 100 - 0.5, 0, 1), atol=1e-6)
    assert image(picture)[..., 0].max() == 1  # The range of the dtype is no window.
    assert volmorph.show(CELLS, at={"c": "DAPI"}).axes[0].get_title("left").endswith("c = DAPI, z = 3")


@pytest.mark.parametrize(
    ("index", "expected"),
    [(np.s_[:, 1], (2, 1)), (np.s_[1], (1, 0)), (np.s_[1, 1], (1, 1)), (np.s_[:, 1:], (2, 1))],
)
@pytest.mark.parametrize("source", [CELLS, SERIES], ids=["named", "bare"])
def test_an_overlay_may_lack_time_or_channels(source, index, expected):
    picture = volmorph.show(CELLS, source[index] > 100, at={"t": 2}, planes="zx")
    np.testing.assert_array_equal(image(picture, 1)[..., 3] > 0, SERIES[expected][:, 5] > 100)


def test_names_tell_time_from_channels_of_the_same_length():
    picture = volmorph.show(CELLS[:2], CELLS[:2, 0] > 100, at={"t": 1}, planes="yx")
    np.testing.assert_array_equal(image(picture, 1)[..., 3] > 0, SERIES[1, 0, 3] > 100)
    with pytest.warns(UserWarning, match="taken for c, z, y, x"):
        volmorph.show(CELLS[:2], SERIES[:2, 0] > 100, planes="yx")


@pytest.mark.parametrize("named_columns", [False, True])
@pytest.mark.parametrize("finder", [volmorph.find_peaks, volmorph.measure])
def test_points_lie_on_their_voxels_at_their_time(finder, named_columns, tmp_path):
    spots = np.zeros((3, *X.shape), "u1")
    spots[1, 3, 4, 7], spots[1, 1, 8, 2], spots[0, 3, 2, 2] = 1, 2, 3
    table = finder(
        volmorph.asvolume(spots, axes="tzyx", spacing="2000,500,500nm"), named_columns=named_columns
    )
    options = {"points": table, "at": {"t": 1}, "planes": "yx"}
    np.testing.assert_allclose(marked(volmorph.show(CELLS, point_depth="3um", **options)), [[3.75, 2.25]])
    assert len(marked(volmorph.show(CELLS, **options))) == 2
    if named_columns:  # The names alone tell the units.
        table.to_csv(tmp_path / "points.csv", index=False)
        options |= {"points": tmp_path / "points.csv", "at": {"t": 1, "z": 5}}
        picture = volmorph.show(CELLS, project="max", composite=True, **options)
        np.testing.assert_allclose(sorted(marked(picture)), [[1.25, 4.25], [3.75, 2.25]])


def test_distances_have_their_unit_on_the_colour_bar():
    def label(overlay, **options):
        return volmorph.show(SCAN, overlay, planes="yx", **options).axes[-1].get_ylabel()

    distances = volmorph.distance_transform_edt(SCAN > 20)
    assert (label(distances), label(distances, colorbar="depth")) == ("distance (µm)", "depth (µm)")
    assert label(volmorph.distance_transform_edt(SCAN > 20, sampling=3)) == "distance"
    assert label(distances * 2) == ""


def test_integers_that_are_declared_grey_get_a_colour_bar():
    assert len(volmorph.show(SCAN, volmorph.distance_transform_cdt(SCAN > 20), planes="yx").axes) == 2
    assert len(volmorph.show(SCAN, X, planes="yx").axes) == 1
    picture = volmorph.show(SCAN, X, planes="yx", overlay_limits=(0, 50))
    assert (picture.axes[1].get_ylim(), picture.axes[0].images[1].colorbar.extend) == ((0, 50), "max")


def test_ticks_are_positions_and_the_width_is_kept():
    picture = volmorph.show(volmorph.asvolume(X, spacing="1um", origin="100um"), ticks=True, width=6.5)
    panel = picture.axes[0]
    labels = [float(text.get_text()) for text in panel.get_xticklabels()]
    assert (panel.get_xlabel(), labels[0]) == ("x (µm)", 100)
    np.testing.assert_allclose(panel.get_xticks(), np.array(labels) - 99.5)
    assert picture.get_size_inches()[0] == pytest.approx(6.5)


def test_nothing_sticks_out_of_a_narrow_figure():
    options = {"title": "A rather long title", "ticks": True, "points": np.array([[3, 4, 5]]), "planes": "yx"}
    picture = volmorph.show(CELLS, SCAN * 1e3, composite=True, colorbar="intensity", width=3.5, **options)
    box = picture.get_tightbbox()
    assert (box.min >= 0).all()
    assert (box.max <= picture.get_size_inches()).all()


@pytest.fixture(scope="module")
def pyramid(tmp_path_factory):
    """A bright box, in an image whose odd lengths no level divides."""
    x = np.zeros((2, 1501, 1303), "u1")
    x[1, 400:800, 600:1000] = 200
    path = tmp_path_factory.mktemp("pyramid") / "x.ome.zarr"
    return volmorph.save(volmorph.asvolume(x, axes="cyx", spacing="0.5um", origin="7um"), path, chunks=256)


@pytest.mark.parametrize("box", [np.s_[:, :], np.s_[101:, 33:1290]])
def test_a_large_image_comes_from_a_level_in_register_with_its_overlay(pyramid, box, monkeypatch):
    x, read, compute = pyramid[1][box], [], Stored.compute
    mask = np.asarray(x) > 0
    monkeypatch.setattr(Stored, "compute", lambda *args: read.append(block := compute(*args)) or block)
    picture = volmorph.show(x, mask, width=2, limits=(0, 200), opacity=1, colors={"overlay": "blue"})
    assert sum(block.size for block in read) < x.size / 3
    assert picture.texts[-1].get_text().startswith("from pyramid level")
    edges = []
    for drawn, weights in zip(picture.axes[0].images, (image(picture), mask), strict=True):
        left, right, bottom, top = drawn.get_extent()
        rows, columns = np.nonzero(weights)
        down, across = (bottom - top) / weights.shape[0], (right - left) / weights.shape[1]
        edges.append([top + down * rows.min(), left + across * (columns.max() + 1)])
    np.testing.assert_allclose(*edges)
    assert tuple(image(picture, 1)[mask][0, :3]) == to_rgb("blue")


def test_the_full_voxels_on_request_and_an_overlay_for_an_opened_level(pyramid):
    assert image(volmorph.show(pyramid, width=2, pyramid=False)).shape == (1501, 1303)
    coarse = volmorph.open(volmorph.volume.node_of(pyramid).source.place.parent, level=2)
    picture = volmorph.show(coarse, pyramid[1].astype(bool), at={"c": 1}, pyramid=False)
    np.testing.assert_array_equal(image(picture, 1)[..., 3] > 0, image(picture) > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planes": "tz"}, "one or more of 'yx', 'zx', 'zy'"),
        ({"project": "sum"}, "'max', 'min', 'mean'"),
        ({"composite": True}, "needs an axis c"),
        ({"overlay": X / 2, "outline": True}, "need a mask or labels"),
        ({"overlay": X > 9, "opacity": 2}, "from 0 to 1"),
        ({"opacity": 0.5}, "those of an overlay"),
        ({"overlay": X > 9, "colors": {"overlya": "red"}}, "this picture has 'overlay'"),
        ({"overlay": X > 9, "colors": {"overlay": "reed"}}, "no colour"),
        ({"cmap": "virids"}, "colour maps"),
        ({"classes": "pore"}, "list of up to 32 names"),
        ({"width": 800}, "in inches"),
        ({"points": pd.DataFrame({"volume": [1]})}, "does not say where its rows lie"),
        ({"points": np.zeros((5, 2))}, "2 coordinates"),
        ({"points": {"sample": ["a", "b"], "index_0": [1, 2]}}, "rows of 2 samples"),
        ({"points": np.zeros((5, 3)), "point_depth": -1}, "from 0 on"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        volmorph.show(SCAN, **options)


def test_a_crop_with_the_shape_of_a_level_is_not_taken_for_it(tmp_path):
    mask = volmorph.save(np.eye(16, dtype=bool), tmp_path / "mask.ome.zarr", chunks=4)
    with pytest.raises(ValueError, match=r"overlay has shape \(16, 16\)"):
        volmorph.show(mask[:8, 8:], mask)


def test_points_beyond_a_crop_give_a_warning():
    with pytest.warns(UserWarning, match="1 of the points lie outside the volume along y"):
        volmorph.show(SCAN[:, 5:], points=[[1, 1, 1], [1, 8, 1]], planes="yx")


def test_labels_are_not_drawn_from_levels_of_means(tmp_path):
    path = tmp_path / "ids.ome.zarr"
    assert coarser_levels(volmorph.save(np.eye(16, dtype="u1") * 8, path, chunks=4, labels=False))
    assert coarser_levels(volmorph.open(path, holds="labels")[1:]) == []
