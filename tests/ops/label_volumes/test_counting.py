import numpy as np
import pandas as pd
import pytest

import volmorph

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(0, 40, (3, 4, 3)).astype(np.int32).repeat(4, 1).repeat(5, 2)
POINTS = np.concatenate([RANDOM.integers(0, LABELS.shape, (30, 3)), [[2, 15, 14]] * 300])
FILM = volmorph.asvolume(LABELS, axes="tyx", spacing="0.5um")


def expected(points):
    hits = [(t, LABELS[t, y, x]) for t, y, x in points]
    return [hits.count((t, id)) for t, frame in enumerate(LABELS) for id in np.unique(frame) if id]


def test_every_object_of_every_time_has_a_row_whatever_the_blocks(tmp_path):
    film = volmorph.save(FILM, tmp_path / "film.zarr", chunks=(2, 5, 4))
    with volmorph.config.set(block_memory=1000):
        table = volmorph.count_points(film, POINTS, named_columns=True)
    assert table["points"].tolist() == expected(POINTS)
    assert table["points"].min() == 0
    assert table["points"].max() >= 300
    measured = volmorph.measure(FILM, named_columns=True)
    pd.testing.assert_frame_equal(table.drop(columns="points"), measured)
    assert table.attrs == measured.attrs


@pytest.mark.parametrize("axes", ["012", "tyx"])
def test_tables_and_their_files_in_any_order_of_columns(tmp_path, axes):
    table = pd.DataFrame(POINTS, columns=[f"index_{axis}" for axis in axes]).iloc[:, ::-1].assign(note="a")
    table.to_csv(tmp_path / "points.csv")
    for points in (table, tmp_path / "points.csv"):
        assert volmorph.count_points(FILM, points)["points"].tolist() == expected(POINTS)
    assert not volmorph.count_points(FILM, table[:0])["points"].any()


def test_a_fraction_counts_for_the_nearest_voxel():
    table = volmorph.count_points(np.int32([1, 2, 3]), [[-0.5], [0.49], [0.5], [2.49]])
    assert table["points"].tolist() == [2, 1, 1]
    assert volmorph.count_points(np.int32([1, 2]), [])["points"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("points", "words"),
    [
        ([[0, 0]], r"has the shape \(1, 2\), but labels has 3 axes"),
        ([[0, 16, 0]], r"one at \(0, 16, 0\), which is outside"),
        ([[0, -1, 0]], "outside"),
        ([[0, np.nan, 0]], "outside"),
        (
            pd.DataFrame({"index_y": [1], "index_x": [1]}),
            "needs the columns index_t, index_y, index_x or index_0",
        ),
        (pd.DataFrame({f"index_{k}": [0] for k in range(4)}), "but has index_0, index_1, index_2, index_3"),
    ],
)
def test_points_of_another_volume_are_refused(points, words):
    with pytest.raises(ValueError, match=words):
        volmorph.count_points(FILM, points)


def test_a_recipe_keeps_objects_by_their_count(tmp_path):
    spots = np.zeros(LABELS.shape, np.uint16)
    spots[1, 5, 6], spots[1, 7, 8], spots[2, 9, 2] = 9, 8, 7
    volmorph.save(FILM, tmp_path / "labels.zarr")
    volmorph.save(volmorph.asvolume(spots, like=FILM), tmp_path / "spots.zarr")
    recipe = {
        "inputs": {name: str(tmp_path / f"{name}.zarr") for name in ("labels", "spots")},
        "steps": {
            "peaks": {"op": "find_peaks", "input": "spots"},
            "counts": {"op": "count_points", "input": "labels", "points": "peaks"},
            "kept": {"op": "select_labels", "input": "labels", "ids": "counts", "where": "points == 2"},
        },
        "outputs": {"kept": str(tmp_path / "kept.zarr"), "counts": str(tmp_path / "counts.csv")},
    }
    for _ in range(2):  # The second run would refuse outputs that had no key.
        volmorph.run(recipe)
    kept = LABELS * (LABELS[1, 5, 6] == LABELS) * (np.arange(3) == 1)[:, None, None]
    assert kept.any()
    np.testing.assert_array_equal(volmorph.open(tmp_path / "kept.zarr"), kept)
