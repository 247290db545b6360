"""The study of vessels, against the trees and the cells from which its stack was made."""

import numpy as np
import pandas as pd
import pytest

import volmorph
from notebooks.phantoms import vessels
from tests.notebooks import run_notebook

pytestmark = pytest.mark.wide


def test_the_recipe_and_the_segmenter_find_what_was_made(tmp_path):
    run_notebook("vessels", tmp_path)
    known, results = vessels.answers(), tmp_path / "results" / "vessels"
    check_network(
        known.branches, *(pd.read_csv(results / f"{name}.csv") for name in ("branches", "junctions"))
    )
    check_objects(known, volmorph.open(results / "objects.zarr"))
    assert {path.stem for path in results.glob("*.png")} == {"network", "thickness", "radii"}


def places(table, stem):
    return table.filter(regex=f"^{stem}_?[zyx]($|_um)").to_numpy()


def distances(a, b):
    return np.linalg.norm(a[:, None] - b, axis=-1)


def check_network(known, branches, junctions):
    is_tip = known.generation == vessels.GENERATIONS - 1
    forks = distances(places(known[~is_tip], "end"), places(junctions, "centroid"))
    assert sorted(forks.argmin(1)) == list(junctions.index)
    assert forks.min(1).max() < 4
    assert set(junctions.degree) == {3}

    nearest = distances(*(places(each, "start") + places(each, "end") for each in (known, branches))).argmin(
        1
    )
    assert sorted(nearest) == list(branches.index)
    found = branches.iloc[nearest].reset_index()
    assert found.free_ends.tolist() == (is_tip | (known.generation == 0)).tolist()
    errors = found.length_um - known.length
    assert abs(errors[~is_tip]).max() < 2.5
    assert found.length_um[~is_tip].sum() == pytest.approx(known.length[~is_tip].sum(), rel=0.02)
    # A skeleton stops short of a tip.
    assert errors[is_tip].between(-10, 0.5).all()
    assert errors[is_tip].mean() > -4
    np.testing.assert_allclose(found.radius_mean_um, known.radius, rtol=0, atol=0.45)


def check_objects(known, labels):
    objects = volmorph.measure(labels, named_columns=True).set_index("label")
    assert len(objects) == len(known.cells) + 2
    nearest = distances(places(known.cells, ""), places(objects, "centroid"))
    assert nearest.min(1).max() < 0.5
    np.testing.assert_allclose(objects.equivalent_diameter_um.iloc[nearest.argmin(1)], 8, rtol=0, atol=0.8)

    ids = np.asarray(labels)
    for _, tree in known.branches.groupby("tree"):
        indices = np.rint(places(tree, "end") / vessels.SPACING).astype(int)
        assert len(np.unique(indices[:, 1:] // 75, axis=0)) >= 3, "the tree should run through several blocks"
        (label,) = set(ids[tuple(indices.T)])
        assert objects.volume_um3[label] == pytest.approx(np.pi * (tree.radius**2) @ tree.length, rel=0.12)
