"""The study of pores, against the network from which its scan was made."""

import numpy as np
import pandas as pd
import pytest

from notebooks.phantoms import pores
from tests.notebooks import run_notebook

pytestmark = pytest.mark.wide


def test_the_recipe_finds_what_was_made(tmp_path):
    run_notebook("pores", tmp_path)
    known, results = pores.answers(), tmp_path / "results" / "pores"
    table = {path.stem: pd.read_csv(path) for path in results.glob("*.csv")}
    check_sample(known, table["sample"].iloc[0], table["open_sample"].iloc[0], table["tortuosity"].iloc[0])
    np.testing.assert_allclose(table["profile"].fraction, known.profile, atol=0.012)
    check_sizes(known, table["sizes"], table["sample"].volume_um3[0])
    check_network(known, table["nodes"], table["throats"])
    assert {path.stem for path in results.glob("*.png")} == {"network", "thickness", "sizes", "profile"}


def check_sample(known, sample, open_sample, paths):
    # The two ways in which the construction sums the void agree, and some of that void is closed.
    assert known.profile.mean() == pytest.approx(known.porosity, rel=1e-3)
    assert 0 < known.open_porosity < 0.85 * known.porosity
    assert sample.fraction == pytest.approx(known.porosity, rel=0.035)
    assert open_sample.fraction / sample.fraction == pytest.approx(
        known.open_porosity / known.porosity, rel=0.005
    )
    assert sample.specific_surface_per_um == pytest.approx(known.specific_surface, rel=0.015)
    assert sample.euler_number == known.euler_number
    assert paths.percolates
    assert 1.5 < known.tortuosity < paths.tortuosity < 1.05 * known.tortuosity


def check_sizes(known, sizes, volume):
    assert sizes.volume_um3.sum() == volume
    shares = known.sizes.volume.cumsum() / known.sizes.volume.sum()
    quantiles = [0.05, 0.25, 0.5, 0.75, 0.9]
    found = np.interp(quantiles, sizes.cumulative_fraction, sizes.stop_um)
    errors = found - np.interp(quantiles, shares, known.sizes.diameter)
    assert -1.25 * pores.SPACING < errors.min() <= errors.max() < 0.25 * pores.SPACING


def check_network(known, nodes, throats):
    gaps = nodes.filter(like="centroid").to_numpy()[:, None] - known.pores[["z", "y", "x"]].to_numpy()
    nearest = np.linalg.norm(gaps, axis=-1).argmin(1)
    assert sorted(nearest) == list(known.pores.index)
    np.testing.assert_allclose(nodes.intensity_depth_max, known.pores.diameter[nearest] / 2, rtol=0, atol=1.5)
    a, b = np.sort([nearest[throats.label_a - 1], nearest[throats.label_b - 1]], axis=0)
    matched = throats.assign(a=a, b=b).merge(known.throats)
    assert len(matched) == len(throats) == len(known.throats)
    np.testing.assert_allclose(matched.throat_radius_um, matched.radius, rtol=0, atol=1.3)
