"""The study of cells, against the nuclei and the spots that were put in its film."""

import numpy as np
import ome_zarr.io
import ome_zarr.reader
import pandas as pd
import pytest
import zarr
from ome_zarr_models.v05 import Image, ImageLabel
from scipy.spatial import KDTree

import volmorph
from notebooks.phantoms import cells
from tests.notebooks import run_notebook

pytestmark = pytest.mark.wide


def test_the_recipe_finds_what_was_made(tmp_path):
    run_notebook("cells", tmp_path)
    known, results = cells.make(tmp_path / "again"), tmp_path / "results"
    table = {path.stem: pd.read_csv(path) for path in results.glob("*.csv")}

    counts = matched(table["counts"], known.nuclei, cells.CENTROID, within=0.25)
    assert counts.points.tolist() == known.nuclei.spots.tolist()
    assert {0, 7} <= set(counts.points)
    np.testing.assert_allclose(counts.volume_um3, known.nuclei.volume_um3, rtol=0.08)
    matched(table["spots"], known.spots, list(known.spots)[1:], within=0.7)
    # At each time, the table has refused two cut nuclei and three pieces of debris.
    assert table["candidates"].groupby("index_t").size().tolist() == [15] * 3

    check_labels(tmp_path / "cells.ome.zarr", counts)
    np.testing.assert_array_equal(
        *(volmorph.open(p / "cells.ome.zarr") for p in (tmp_path, tmp_path / "again"))
    )
    assert {path.stem for path in results.glob("*.png")} == {"composite", "outlines", "found"}


def matched(found, known, columns, within):
    """The found rows in the order of the known ones. Each has one of its own, at its time and near it."""
    ours, theirs = (np.column_stack([100 * table.index_t, table[columns]]) for table in (found, known))
    distances, rows = KDTree(ours).query(theirs)
    assert distances.max() < within
    assert sorted(rows) == list(range(len(found)))
    return found.iloc[rows]


def check_labels(path, counts):
    Image.from_zarr(zarr.open_group(path, mode="r"))
    ImageLabel.from_zarr(zarr.open_group(path / "labels" / "nuclei", mode="r"))
    image, _, labels = ome_zarr.reader.Reader(ome_zarr.io.parse_url(path))()
    assert image.metadata["channel_names"] == ["DAPI", "foci"]
    assert [level.shape for level in labels.data] == [(3, 1, *level.shape[2:]) for level in image.data]
    voxels = labels.data[0].compute()[:, 0]
    for time, rows in counts.sort_values("label").groupby("index_t"):
        ids, sizes = np.unique(voxels[time][voxels[time] > 0], return_counts=True)
        assert (ids.tolist(), sizes.tolist()) == (rows.label.tolist(), rows.voxels.tolist())
