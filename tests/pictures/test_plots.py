"""Distributions and profiles of tables."""

import numpy as np
import pandas as pd
import pytest

import volmorph

TABLE = pd.DataFrame({"equivalent_diameter_um": [1.5, 2.5, 2.5, 9.5], "volume_um3": [1.0, 2, 2, 15]})


def legend(picture):
    return [text.get_text() for text in picture.legends[0].get_texts()]


def bars(picture):
    return [patch.get_data()[0].tolist() for patch in picture.axes[0].patches]


@pytest.mark.parametrize(
    ("weight", "shares", "median"), [("number", [75, 25], "2.5"), ("volume", [25, 75], "9.5")]
)
def test_by_number_and_by_volume(weight, shares, median):
    picture = volmorph.plot_distribution(TABLE, weight=weight, bins=2)
    assert (bars(picture), legend(picture)) == ([shares], [f"n = 4, median {median} µm"])
    assert picture.axes[0].get_xlabel() == "equivalent diameter (µm)"
    assert picture.axes[0].get_ylabel() == f"share by {weight} (%)"


def test_rows_beyond_the_limits_still_count():
    assert bars(volmorph.plot_distribution(TABLE, bins=2, limits=(0, 4))) == [[25, 50]]
    (line,) = volmorph.plot_distribution(TABLE, "volume", cumulative=True, log_x=True).axes[0].lines
    assert line.get_xydata().tolist() == [[1, 0], [1, 25], [2, 50], [2, 75], [15, 100]]


def test_whole_numbers_get_a_bin_each():
    picture = volmorph.plot_distribution({"n": [2, 3, 3, 5, np.nan]}, "n")
    assert picture.axes[0].patches[0].get_data()[1].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    assert bars(picture) == [[25, 50, 0, 25]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_samples_of_a_file_keep_their_names_and_order(tmp_path, suffix):
    getattr(TABLE.assign(sample=["NA", "NA", "007", "007"]), f"to_{suffix}")(path := tmp_path / f"t.{suffix}")
    picture = volmorph.plot_distribution(path, bins=2)
    assert legend(picture) == ["NA: n = 2, median 2 µm", "007: n = 2, median 6 µm"]
    assert bars(picture) == [[100, 0], [50, 50]]
    assert bars(volmorph.plot_distribution(path, bins=2, by=[])) == [[75, 25]]


def test_several_tables_are_brought_to_one_unit():
    picture = volmorph.plot_distribution({"a": TABLE, "b": {"volume_mm3": [3e-9]}}, "volume")
    assert legend(picture) == ["a: n = 4, median 2 µm³", "b: n = 1, median 3 µm³"]
    with pytest.raises(ValueError, match="'b' has volume in no unit, but the first table in µm³"):
        volmorph.plot_distribution({"a": TABLE, "b": {"volume": [3]}}, "volume")


@pytest.mark.parametrize("named_columns", [False, True])
def test_a_size_distribution_keeps_its_bins(named_columns):
    sizes = volmorph.asvolume(np.array([[[0, 1, 3, 3, 5.0]]]), spacing="1um")
    picture = volmorph.plot_distribution(
        volmorph.size_distribution(sizes, "2um", named_columns=named_columns)
    )
    assert (bars(picture), legend(picture)) == ([[25, 50, 25]], ["4 voxels, median 3 µm"])
    assert picture.axes[0].get_xlabel() == "size (µm)"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "is_log"), [([np.nan], False), ([0.3, 0.3], False), ([], True), ([0.0], True), ([2.0], True)]
)
def test_next_to_nothing_is_drawn(values, is_log):
    options = {"log_x": is_log, "cumulative": is_log}
    assert volmorph.plot_distribution({"v": values}, "v", width=2, **options).png()


def test_a_profile_has_a_curve_for_each_time():
    pores = np.random.default_rng(0).random((2, 5, 4, 4)) > 0.5
    table = volmorph.profile(volmorph.asvolume(pores, axes="tzyx", spacing="2um"), "z", named_columns=True)
    picture = volmorph.plot_profile(table)
    for line, own in zip(picture.axes[0].lines, pores, strict=True):
        np.testing.assert_allclose(line.get_xydata().T, [np.arange(5) * 2, own.mean((1, 2))])
    assert (legend(picture), picture.axes[0].get_xlabel()) == (["t = 0", "t = 1"], "position (µm)")


def test_objects_are_not_joined_by_a_line():
    (line,) = volmorph.plot_profile(TABLE, "volume", along="equivalent_diameter").axes[0].lines
    assert (line.get_linestyle(), line.get_marker()) == ("None", "o")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"column": "size"}, "needs the column 'size', but the table has only equivalent_diameter_um"),
        (TABLE, {"weight": "mass"}, "weight needs the column 'mass'"),
        (TABLE, {"by": "well"}, "by needs the column 'well'"),
        (TABLE, {"bins": 10**9}, "from 1 to 1,000"),
        (TABLE, {"log_x": True, "limits": (0, 5)}, "must be positive"),
        (-TABLE, {"weight": "volume"}, "negative"),
        ({"v": ["a"]}, {"column": "v"}, "does not hold numbers"),
        ({"v": range(2000), "w": range(2000)}, {"column": "v", "by": "w"}, "2,000 series"),
        ((TABLE, TABLE), {}, "pass one of its tables"),
    ],
)
def test_bad_arguments(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        volmorph.plot_distribution(table, **options)
