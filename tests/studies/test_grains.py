"""The study of grains, against the sand that was put in its scans."""

import numpy as np
import pandas as pd
import pytest

import volmorph
from notebooks.phantoms import grains as phantom
from tests.notebooks import run_notebook

pytestmark = pytest.mark.wide


def test_the_recipe_finds_what_was_made(tmp_path):
    run_notebook("grains", tmp_path)
    results = tmp_path / "results"
    known = phantom.Known(
        *(pd.read_csv(tmp_path / f"scans/known_{name}.csv") for name in phantom.Known._fields)
    )
    tables = [pd.read_csv(results / f"{name}.csv") for name in ("grains", "contacts", "neighbours")]
    grains, contacts = phantom.beside(known, *tables)
    assert len(grains) == len(known.grains) > 150
    assert len(contacts) == len(known.contacts) > 300

    assert not phantom.beyond_tolerance(phantom.errors(grains, contacts))
    assert grains.groupby("sample").sphericity.median().sort_values().index.tolist() == [
        "crushed",
        "river",
        "beach",
    ]

    for sample, rows in grains.groupby("sample"):
        labels = np.asarray(volmorph.open(results / f"{sample}.zarr"))
        centres = np.rint(rows[[f"{name}_known" for name in phantom.CENTROID]] / phantom.VOXEL).astype(int)
        assert labels[tuple(centres.to_numpy().T)].tolist() == rows.label.tolist()
        assert np.bincount(labels.ravel())[rows.label].tolist() == rows.voxels.tolist()
    assert {path.stem for path in results.glob("*.png")} == {*phantom.SAMPLES, "sizes", "shapes"}

    # The comparison notices a grain that is missing, and a contact that is.
    lacking = tables[0][1:], tables[1][1:], tables[2]
    errors = phantom.errors(*phantom.beside(known, *lacking))
    assert errors["volume (%)"].isna().any()
    assert errors["place of a contact (µm)"].isna().any()
    assert {"volume (%)", "place of a contact (µm)"} <= {*phantom.beyond_tolerance(errors)}
