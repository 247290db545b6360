import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import volmorph
from volmorph.graph.passes.tables import keyed
from volmorph.ops.core.table_units import LENGTH, ColumnNames, Labelling, length

LABELS = np.arange(1, 2 * 4 * 30 * 40 + 1, dtype="u2").reshape(2, 4, 30, 40)
IN_MICRONS = {"volume_um3": "micrometer^3", "equivalent_diameter_um": "micrometer"} | {
    f"centroid_{axis}_um": "micrometer" for axis in "zyx"
}


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "labels.npy", LABELS)
    return tmp_path / "labels.npy"


@pytest.mark.parametrize(
    ("opening", "spacing", "unit", "name"),
    [
        ({"spacing": "2,1,1nm"}, None, "nanometer", "centroid_x_nm"),
        ({"spacing": "2,1,1nm"}, 3, "length", "centroid_x"),
        ({"spacing": (2, 1, 1)}, None, "length", "centroid_x"),
        ({}, None, "pixel", "centroid_x_px"),
    ],
)
def test_the_unit_is_that_of_the_spacing_in_use(path, opening, spacing, unit, name):
    volume = volmorph.open(path, axes="tzyx", **opening)
    table, named = (volmorph.measure(volume, spacing=spacing, named_columns=k) for k in (False, True))
    assert table.attrs["units"]["centroid_3"] == named.attrs["units"][name] == unit
    assert table.attrs["units"]["volume"] == f"{unit}^3"
    assert list(named)[:2] == ["index_t", "label"]
    assert np.array_equal(named[name], table.centroid_3)


def test_a_plain_array_is_in_pixels():
    table = volmorph.measure([[0, 1]], named_columns=True)
    assert table.attrs["units"] == {"volume_px2": "pixel^2"} | dict.fromkeys(
        ["centroid_y_px", "centroid_x_px", "equivalent_diameter_px"], "pixel"
    )
    with pytest.raises(TypeError, match="named_columns must be true or false"):
        volmorph.measure([[0, 1]], named_columns="no")


@pytest.mark.parametrize("is_spilled", [False, True])
def test_files_and_their_provenance_have_the_units(path, tmp_path, monkeypatch, is_spilled):
    if is_spilled:
        monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**17)
        monkeypatch.setattr(keyed, "PARTITIONS_IN_A_TASK", 2**20)
    opening = {"axes": "tzyx", "spacing": "2,0.5,0.5um"}
    step = {"op": "measure", "input": "labels", "named_columns": True}
    outputs = {"a": str(tmp_path / "t.parquet"), "b": str(tmp_path / "t.csv")}
    inputs = {"labels": {"path": str(path), **opening}}
    volmorph.run({"inputs": inputs, "steps": {"a": step, "b": step}, "outputs": outputs})
    expected = volmorph.measure(volmorph.open(path, **opening), named_columns=True)
    found = pd.read_parquet(outputs["a"])
    pd.testing.assert_frame_equal(found, expected)
    assert found.attrs == expected.attrs == {"units": IN_MICRONS}
    assert pyarrow.parquet.read_schema(outputs["a"]).field("volume_um3").metadata == {
        b"unit": b"micrometer^3"
    }
    assert list(pd.read_csv(outputs["b"])) == list(expected)
    for name in ("t.parquet", "t.csv"):
        assert json.loads((tmp_path / f"{name}.provenance.json").read_text())["units"] == IN_MICRONS


def test_powers_ranks_and_several_tables():
    class Pair(NamedTuple):
        first: pd.DataFrame
        count: int

    table = pd.DataFrame(columns=["density", "specific", "side_0", "normal_0", "layer_7", "angle"])
    table.attrs["units"] = {
        "density": length(-3),
        "specific": length(-1),
        "side_0": LENGTH,
        "angle": "degree",
    }
    found = Labelling("angstrom", "zyx", ColumnNames(("side",))).apply(Pair(table, 3))
    names = [
        "density_per_angstrom3",
        "specific_per_angstrom",
        "side_0_angstrom",
        "normal_z",
        "layer_7",
        "angle",
    ]
    assert (list(found.first), found.count) == (names, 3)
    assert list(found.first.attrs["units"].values()) == ["angstrom^-3", "angstrom^-1", "angstrom", "degree"]
