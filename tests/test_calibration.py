import pickle

import numpy as np
import pytest
import tifffile

import volmorph
from tests import cases
from volmorph.calibration import Calibration
from volmorph.units import quantity, unit_named

UM = "micrometer"


@pytest.fixture
def opened(tmp_path):
    def open_(shape=(6, 8, 10), **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr"
        cases.stored(np.zeros(shape, "u1"), shape, path)
        return volmorph.open(path, **options)

    return open_


def facts(volume):
    return volume.axes, volume.spacing, volume.units, volume.origin


@pytest.mark.parametrize(
    "word",
    ["um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "micron", "Microns", "micrometres", " um "],
)
def test_spellings_of_a_micrometre(word):
    assert unit_named(word) == UM


@pytest.mark.parametrize("word", ["Mm", "pixel", "", "mss", None, 3])
def test_what_is_no_unit(word):
    assert unit_named(word) is None


@pytest.mark.parametrize(
    ("text", "in_um"),
    [("1.5um", 1.5), ("1e5um3", 1e5), ("2 mm", 2000), ("3nm^2", 3e-6), ("1mm³", 1e9), (".5A", 5e-5)],
)
def test_quantities(text, in_um):
    assert float(quantity(text, "x").in_unit(UM)) == in_um


@pytest.mark.parametrize("text", ["1e5", "5", "um", "inf", "1e999999999um"])
def test_what_is_no_quantity(text):
    assert quantity(text, "x") is None


def test_a_plain_array_has_names_but_no_scale_however_it_is_sliced(opened):
    plain = opened((2, 6, 8, 10))
    assert facts(plain) == (("dim_0", "z", "y", "x"), (1,) * 4, (None,) * 4, (0,) * 4)
    assert facts(opened(axes="tyx")[::2, 1::3]) == (("t", "y", "x"), (1,) * 3, (None,) * 3, (0,) * 3)


@pytest.mark.parametrize(
    "options",
    [
        {"spacing": (4, 0.8, 0.8), "units": "um"},
        {"spacing": np.array([4, 0.8, 0.8]), "units": ["µm"] * 3},
        {"spacing": "4,0.8,0.8um"},
        {"spacing": ["4000nm", "0.0008mm", "0.8um"]},
    ],
)
def test_ways_to_give_a_spacing(opened, options):
    assert facts(opened(**options)) == (("z", "y", "x"), (4, 0.8, 0.8), (UM,) * 3, (0, 0, 0))


def test_one_spacing_serves_the_spatial_axes_alone(opened):
    found = facts(opened((2, 3, 4, 5), axes=["time", "C", "y", "x"], spacing="2nm", origin=("1um", "3nm")))
    assert found == (tuple("tcyx"), (1, 1, 2, 2), (None, None, "nanometer", "nanometer"), (0, 0, 1000, 3))
    assert opened(axes="tyx", spacing="5s,1,1um").units == ("second", UM, UM)


def test_a_new_spacing_keeps_the_unit_and_the_place_in_the_grid():
    stated = Calibration.stated("zyx", [None, 2, 2], [None, "um", "um"], [0, 10, 20])
    new = stated.overridden(None, (3, 1, 1), None, None)
    assert (new.spacing, new.units, new.origin) == ((3, 1, 1), (UM,) * 3, (0, 5, 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing": (1, 2)}, "one for each of the axes z, y, x"),
        ({"spacing": 0}, "positive"),
        ({"spacing": float("nan")}, "takes numbers"),
        ({"spacing": "1um3"}, "takes numbers"),
        ({"spacing": "1parsec"}, "unknown unit 'parsec'"),
        ({"spacing": "1um", "units": "nm"}, "disagree"),
        ({"units": "s"}, "axis z cannot be measured in seconds"),
        ({"origin": "3um"}, "needs a spacing"),
        ({"axes": "zzx"}, "3 different names"),
        ({"axes": "yx"}, "3 different names"),
        ({"axes": 3}, "3 different names"),
    ],
)
def test_bad_overrides(opened, options, message):
    with pytest.raises(ValueError, match=message):
        opened(**options)


def test_nonsense_in_a_file_counts_as_unstated():
    stated = Calibration.stated(
        ["x", "x", 7, "t"], [0, float("inf"), "a", 2], ["um"] * 4, [None, np.nan, 1, 2]
    )
    assert (len(set(stated.names)), stated.spacing, stated.units) == (4, (1, 1, 1, 2), (None,) * 4)
    assert Calibration.from_json(stated.to_json(), 4) == stated
    assert Calibration.from_json(stated.to_json(), 3) is None


def test_slicing_keeps_each_voxel_in_its_place(opened):
    volume = opened(spacing=(4, 0.1, 0.5), units="um", origin=(100, 0, -1))
    assert facts(volume[2:, 3::3, 4]) == (("z", "y"), (4, 0.3), (UM, UM), (108, 0.3))
    assert facts(volume[:, 0, 7:2:-2]) == (("z", "x"), (4, 1), (UM, UM), (100, 0.5))
    assert facts(volume[None]) == (("dim_0", *"zyx"), (1, 4, 0.1, 0.5), (None, UM, UM, UM), (0, 100, 0, -1))


def test_arithmetic_and_pickling_keep_it(opened):
    volume, plain = opened(spacing="2um", origin=3), opened()
    for result in (volume > 1, plain + volume, volume - volume[0], volume.astype("f4"), -volume):
        assert facts(pickle.loads(pickle.dumps(result))) == facts(volume)
    assert (volume * np.ones((2, 1, 1, 1))).spacing == (1, 2, 2, 2)


def test_the_summary_in_a_notebook_is_text_and_reads_nothing(opened, no_compute):
    with no_compute():
        page = (opened(axes=["<script>", "y", "x"], spacing="1.5um") + 1)._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt; 1.5 µm" in page
    assert "(6, 8, 10)" in page


def test_axes_in_another_order_are_never_paired(opened, tmp_path):
    stack = opened((4, 4, 5, 6), axes="czyx")
    for_fiji = volmorph.save(stack, tmp_path / "stack.tif")
    for pair in (
        lambda: stack - for_fiji,
        lambda: for_fiji * stack[0],
        lambda: volmorph.binary_erosion(stack, mask=for_fiji),
        lambda: volmorph.show(stack, for_fiji),
    ):
        with pytest.raises(ValueError, match="do not line up"):
            pair()
    assert (for_fiji * stack[0][:, None]).axes == ("z", "c", "y", "x")
    assert (stack * stack[0] * stack[0, 0] * stack[:, :1]).axes == stack.axes


def test_an_interval_does_not_become_a_depth(opened, tmp_path):
    volmorph.save(opened(axes="tyx", spacing="5s,2,2um", origin=(10, 0, 0)), tmp_path / "frames.tif")
    found = facts(volmorph.open(tmp_path / "frames.tif", axes="zyx"))
    assert found == (("z", "y", "x"), (1, 2, 2), (None, UM, UM), (0, 0, 0))


def test_slices_that_are_called_channels_get_a_warning(tmp_path, recwarn):
    tifffile.imwrite(path := tmp_path / "stack.tif", np.zeros((9, 5, 6), "u1"), imagej=True)
    assert [volmorph.open(path, axes=axes).axes[0] for axes in ("zyx", "cyx")] == ["z", "c"]
    assert not recwarn
    with pytest.warns(UserWarning, match='9 channels and no depth.*axes="zyx"'):
        assert volmorph.open(path).axes == ("c", "y", "x")
