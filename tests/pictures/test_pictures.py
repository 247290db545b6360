import dask.array as da
import numpy as np
import pytest

import volmorph
from tests import cases
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.reporting.progress import observed_by
from volmorph.pictures import colours

X = np.random.default_rng(0).integers(0, 200, (10, 30, 40)).astype("u2")


@pytest.fixture
def scan(tmp_path):
    cases.stored(X, (2, 10, 10), tmp_path / "x.zarr")
    return volmorph.open(tmp_path / "x.zarr", spacing=(4, 0.5, 0.5), units="um")


def layers(picture, layer=0):
    return [np.asarray(panel.images[layer].get_array()) for panel in picture.axes if panel.images]


def pixels(picture):
    return [panel.get_window_extent().size for panel in picture.axes]


@pytest.mark.parametrize("kind", [np.asarray, da.from_array, lambda x: cases.volume_of(x, (4, 8, 8))])
def test_the_three_slices_through_a_point(kind):
    picture = volmorph.show(kind(X), at={"y": 3, "x": -1}, limits=(0, 200))
    for found, expected in zip(layers(picture), (X[5], X[:, 3], X[:, :, -1]), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert picture.png().startswith(b"\x89PNG")


def test_panels_and_the_bar_share_one_true_scale(scan):
    picture = volmorph.show(scan)
    per_um = pixels(picture)[0][0] / 20
    np.testing.assert_allclose(np.array(pixels(picture)) / per_um, [(20, 15), (20, 40), (15, 40)])
    (bar,), (text,) = picture.axes[0].lines, picture.axes[0].texts
    ends = bar.get_transform().transform(bar.get_xydata())
    assert (text.get_text(), ends[1, 0] - ends[0, 0]) == ("5 µm", pytest.approx(5 * per_um))


@pytest.mark.parametrize(("spacing", "text"), [(None, "10 voxels"), ("500um", "5 mm"), ("0.003um", "20 nm")])
def test_the_bar_is_in_a_handy_unit(scan, tmp_path, spacing, text):
    assert (
        volmorph.show(volmorph.open(tmp_path / "x.zarr", spacing=spacing)).axes[0].texts[0].get_text() == text
    )


def test_only_the_slices_are_read(scan, monkeypatch):
    read, compute = [], Stored.compute
    monkeypatch.setattr(Stored, "compute", lambda *args: read.append(block := compute(*args)) or block)
    volmorph.show(scan, overlay=scan > 100)
    assert sum(block.size for block in read) == 30 * 40 + 10 * 40 + 10 * 30


def test_a_global_operator_runs_its_passes_once(scan):
    passes = []
    with observed_by(lambda name, _: passes.append(name) or (lambda _: None)):
        picture = volmorph.show(scan, overlay=volmorph.binary_fill_holes(scan > 20))
    assert sum("hole" in name for name in passes) == 1
    np.testing.assert_array_equal(layers(picture, 1)[0][..., 3] > 0, volmorph.binary_fill_holes(X > 20)[5])


def test_a_long_slice_is_read_at_a_stride_but_keeps_its_proportions():
    picture = volmorph.show(np.broadcast_to(np.uint8(1), (5000, 10000)))
    assert layers(picture)[0].shape == (1667, 2000)
    assert pixels(picture)[0][0] / pixels(picture)[0][1] == pytest.approx(2)


def test_channels_and_an_overlay_without_them(tmp_path):
    cases.stored(np.stack([X, X + 1], 1), (4,) * 4, tmp_path / "c.zarr")
    volume = volmorph.open(tmp_path / "c.zarr", axes=["z", "c", "$y", "x_$"])
    picture = volmorph.show(volume, X > 100, at={"c": 1}, limits=(0, 300))
    np.testing.assert_array_equal(layers(picture)[0], X[5] + 1)
    np.testing.assert_array_equal(layers(picture, 1)[1][..., 3] > 0, X[:, 15] > 100)
    assert picture.axes[0].get_title("left").endswith("z = 5, c = 1")
    assert picture.png()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 7, -3, np.nan, np.inf, 1e300])
def test_a_constant_image_and_overlay_are_drawn(value):
    assert volmorph.show(np.full((4, 5), float(value)), np.full((4, 5), float(value))).png()


def test_ids_have_distinct_colours_and_zero_is_clear():
    found = colours.of_ids(np.array([[0, 1, 2, 3, 2**62, 2**62 + 1, -1]]), 1)[0]
    assert found[:, 3].tolist() == [0] + [1] * 6
    assert len(np.unique(found.round(1), axis=0)) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0, 0],), "two axes"),
        ((X[:0],), "and voxels"),
        ((X, X[1:]), r"overlay has shape \(9, 30, 40\)"),
        ((X, X[:1]), "overlay has shape"),
        ((X[0], X), "overlay has shape"),
    ],
)
def test_what_cannot_be_shown(arguments, message):
    with pytest.raises(ValueError, match=message):
        volmorph.show(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": {"t": 0}}, "has z, y, x"),
        ({"at": {"z": 10}}, "length 10"),
        ({"limits": (3, 3)}, "lower first"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        volmorph.show(X, **options)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_histogram_marks_its_thresholds(dtype):
    (panel,) = volmorph.plot_histogram(X.astype(dtype), [50, 120.5], bins=64, mask=X > 9).axes
    counts, edges, _ = panel.patches[0].get_data()
    np.testing.assert_array_equal(counts, np.histogram(X[X > 9], edges)[0])
    assert (counts.sum(), len(counts)) == ((X > 9).sum(), 64)
    assert [line.get_xdata()[0] for line in panel.lines] == [50, 120.5]
    assert dtype == "f4" or set(np.diff(edges)) == {3}
