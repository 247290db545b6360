"""`skeleton_graph` against its definition, and the same bits however it is cut."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from skimage import measure

import volmorph
from tests.cases import choose, generators, random_chunks, volume_of
from tests.jobs import test_resume
from tests.ops.skeleton import skeleton_oracles as oracle
from tests.ops.skeleton.test_thinning import blobs, comb, in_blocks_of, random_case
from volmorph import skeleton_graph, skeletonize
from volmorph.graph.passes.tables import keyed
from volmorph.ops.measure import in_parts
from volmorph.ops.skeleton import graph

blocks = test_resume.blocks


def random_arguments(rng):
    """A skeleton, or any mask at all, with distances of very different sizes."""
    x, axes = random_case(rng)
    with volmorph.config.set(device="cpu"):
        x = choose(rng, [skeletonize(x, axes=axes)] * 2 + [x, rng.random(x.shape) < 0.15])
    distances = choose(rng, [None, rng.random(x.shape, "f4"), np.exp(30 * rng.standard_normal(x.shape))])
    return x, distances, {"spacing": rng.choice([0.3, 1, 1.7], len(axes)).tolist(), "axes": axes}


def assert_identical(found, expected):
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair, check_exact=True)


def drawn(*rows):
    return np.array([[cell == "#" for cell in row] for row in rows])


@given(rng=generators)
def test_it_equals_the_oracle(backend, rng):
    x, distances, options = random_arguments(rng)
    found = skeleton_graph(backend.put(x), backend.put(distances), **options)
    for table, expected in zip(found, oracle.skeleton_graph(x, distances, **options), strict=True):
        assert len(table) == len(expected)
        if len(table):
            pd.testing.assert_frame_equal(table, expected, rtol=1e-13, atol=0)


@given(rng=generators)
def test_smoothed_lengths_are_those_of_running_means(backend, rng):
    x, distances, options = random_arguments(rng)
    options["smoothing"] = choose(rng, [2, 3, 8, 20])
    found = skeleton_graph(backend.put(x), backend.put(distances), **options)
    for table, expected in zip(found, oracle.skeleton_graph(x, distances, **options), strict=True):
        assert len(table) == len(expected)
        if len(table):
            pd.testing.assert_frame_equal(table, expected, rtol=1e-7, atol=1e-7)


def test_smoothing_gives_tubes_and_rings_their_true_lengths():
    rng, points, ratios = np.random.default_rng(0), np.moveaxis(np.indices((56,) * 3), 0, -1) - 27.3, []
    for direction in rng.normal(size=(8, 3)):
        direction /= np.linalg.norm(direction)
        along = points @ direction
        across = np.linalg.norm(points - along[..., None] * direction, axis=-1)
        tube = skeletonize(np.hypot(across, along - along.clip(-22, 22)) < 4, prune=8)
        ring = skeletonize(np.hypot(across - 22, along) < 4, prune=8)
        lines, rings = ([skeleton_graph(x, smoothing=n).branches for n in (1, 8)] for x in (tube, ring))
        ratios.append(
            [*(t.length.item() / t.chord.item() for t in lines), rings[1].length.item() / (44 * np.pi)]
        )
    raw, smoothed, rings = np.transpose(ratios)
    assert raw.mean() > 1.1
    assert 1 <= smoothed.min() <= smoothed.max() < 1.025
    np.testing.assert_allclose(rings, 1, atol=0.02)


@pytest.mark.parametrize("smoothing", [0, 65, True, 2.5, "8um"])
def test_smoothing_counts_voxels(smoothing):
    with pytest.raises((TypeError, ValueError), match="smoothing"):
        skeleton_graph(np.eye(3), smoothing=smoothing)


@given(rng=generators)
def test_blocks_do_not_show(rng):
    x, distances, options = random_arguments(rng)
    options["smoothing"] = choose(rng, [1, 1, 2, 5])
    chunks, kind = random_chunks(rng, x.shape, 8), choose(rng, [volume_of, volume_of, da.from_array])
    with in_blocks_of(chunks, 100):
        found = skeleton_graph(kind(x, chunks), distances, **options)
    assert_identical(found, skeleton_graph(x, distances, **options))


def test_the_device_and_wide_ids_do_not_show(backend, monkeypatch):
    mask = blobs(np.random.default_rng(0), (14, 15, 70), 1.2)
    with volmorph.config.set(device="cpu"):
        x, distances = skeletonize(mask), volmorph.distance_transform_edt(mask)
        expected = skeleton_graph(x, distances)
    with in_blocks_of((9, 15, 35), 100):
        assert_identical(skeleton_graph(volume_of(x, (7, 15, 33)), distances), expected)
    assert_identical(skeleton_graph(backend.put(x), distances), expected)
    with volmorph.config.set(device="cpu"):
        assert_identical(skeleton_graph(x, backend.put(distances)), expected)
    assert_identical(skeleton_graph(backend.put(x), da.from_array(distances, 40)), expected)
    monkeypatch.setattr(graph, "index_dtype", lambda _: np.dtype(np.int64))
    assert_identical(skeleton_graph(backend.put(x), backend.put(distances)), expected)


@given(rng=generators)
def test_the_tables_have_the_euler_number_of_the_mask(rng):
    mask = blobs(rng, (16, 18, 20))
    assert_euler_number(skeletonize(mask, prune=choose(rng, [0, 3])), mask)
    specks = rng.random(mask.shape) < 0.08
    assert_euler_number(specks, specks)


def assert_euler_number(skeleton, mask):
    junctions, branches = skeleton_graph(skeleton)
    ends = pd.concat([branches.start_junction, branches.end_junction])
    is_ring = (branches.free_ends == 0) & (branches.start_junction == 0)
    assert junctions.degree.tolist() == np.bincount(ends, minlength=len(junctions) + 1)[1:].tolist()
    assert junctions.voxels.sum() + branches.voxels.sum() == skeleton.sum()
    euler = junctions.euler_number.sum() + (branches.free_ends[~is_ring] - 1).sum()
    assert euler == measure.euler_number(mask, 3)


def test_three_voxels_that_all_touch_are_no_loop(backend):
    junctions, branches = skeleton_graph(backend.put(drawn("##.....#", "#...####")))
    assert junctions[["voxels", "degree", "euler_number"]].to_numpy().tolist() == [[3, 0, 1], [3, 1, 1]]
    assert branches[["free_ends", "voxels"]].to_numpy().tolist() == [[1, 2]]


def test_points_lines_rings_and_lassos():
    junctions, branches = skeleton_graph(
        drawn(
            "#.###..#...#...",
            "......#.#.#.###",
            ".......#...#...",
        ),
        spacing=(3, 4),
    )
    assert junctions.to_dict("records") == [
        {"junction": 1, "voxels": 1, "degree": 3, "euler_number": 1, "centroid_0": 3, "centroid_1": 48}
    ]
    assert branches.drop(columns="branch").to_numpy().tolist() == [
        # Junctions, free ends, voxels, length, chord, start and end.
        [0, 0, 2, 1, 0, 0, 0, 0, 0, 0],
        [0, 0, 2, 3, 8, 8, 0, 8, 0, 16],
        [0, 0, 0, 4, 20, 0, 0, 28, 0, 28],
        [1, 1, 0, 3, 20, 0, 3, 48, 3, 48],
        [1, 0, 1, 2, 8, 8, 3, 48, 3, 56],
    ]


def test_a_junction_may_hide_a_loop():
    junctions, branches = skeleton_graph(drawn("###", "#.#", "###"))
    assert junctions[["voxels", "degree", "euler_number"]].to_numpy().tolist() == [[8, 0, 0]]
    assert branches.empty


def test_radii_that_are_not_finite():
    x = drawn("###.###.###")
    radii = skeleton_graph(x, [[1, np.inf, 2, np.nan, 1, np.nan, 2, 0, -1, 0, 4]]).branches.filter(
        like="radius"
    )
    np.testing.assert_array_equal(radii, [[np.inf, 1, np.inf], [np.nan] * 3, [1, -1, 4]])


@pytest.mark.parametrize("shape", [(3, 4), (0, 4)])
def test_tables_without_rows_have_their_columns(shape):
    expected = [table[:0] for table in skeleton_graph(comb(), comb())]
    assert_identical(skeleton_graph(np.zeros(shape), np.zeros(shape)), expected)
    assert_identical(skeleton_graph(volume_of(np.zeros(shape), (2, 2)), np.zeros(shape)), expected)


def test_a_volume_gives_its_units_and_its_batch(tmp_path):
    volmorph.save(np.stack([comb()] * 2), tmp_path / "x.zarr")
    volume = volmorph.open(tmp_path / "x.zarr", axes="tyx", spacing=(2, 0.5), units="um")
    branches = skeleton_graph(volume, named_columns=True).branches
    lengths = skeleton_graph(comb(), spacing=(2, 0.5)).branches.length.tolist()
    assert branches.length_um.tolist() == 2 * lengths
    assert branches.index_t.tolist() == [0] * len(lengths) + [1] * len(lengths)
    assert {"start_junction", "start_y_um", "end_x_um", "chord_um"} < set(branches)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"distances has shape \(2, 3\)"):
        skeleton_graph(np.ones((2, 2)), np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"skeleton has shape \(4,\)"):
        skeleton_graph(np.ones(4))


def recipe_for(mask, folder):
    return {
        "inputs": {"mask": str(mask)},
        "steps": {
            "depth": {"op": "distance_transform_edt", "input": "mask"},
            "lines": {"op": "skeletonize", "input": "mask", "prune": 2},
            "net": {"op": "skeleton_graph", "input": "lines", "distances": "depth"},
        },
        "outputs": {"net.junctions": str(folder / "j.parquet"), "net.branches": str(folder / "b.parquet")},
    }


def saved_in(folder):
    return pd.read_parquet(folder / "j.parquet"), pd.read_parquet(folder / "b.parquet")


def tables_of(mask):
    return skeleton_graph(skeletonize(mask, prune=2), volmorph.distance_transform_edt(mask))


def test_a_recipe_saves_both_tables_through_scratch(tmp_path, monkeypatch):
    mask, spilled = blobs(np.random.default_rng(0), (150, 160), 0.7), []
    volmorph.save(mask, tmp_path / "mask.zarr", chunks=80)
    monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**15)
    monkeypatch.setattr(
        in_parts, "_composed", lambda *given, real=in_parts._composed: spilled.append(1) or real(*given)
    )
    with in_blocks_of((80, 80), 100):
        report = volmorph.run(recipe_for(tmp_path / "mask.zarr", tmp_path))
    assert len(spilled) > 2
    assert_identical(saved_in(tmp_path), tables_of(mask))
    assert sum("listing" in str(each) for each in report["passes"]) == 1
    assert volmorph.plan(recipe_for(tmp_path / "mask.zarr", tmp_path / "other"))["passes"]


def test_a_recipe_resumes(blocks, tmp_path):
    mask = blobs(np.random.default_rng(0), (40, 44), 1.2)
    volmorph.save(mask, tmp_path / "mask.zarr", chunks=(20, 22))

    def running(name):
        return lambda: volmorph.run(recipe_for(tmp_path / "mask.zarr", tmp_path / str(name)))

    with in_blocks_of((22, 24), 100):
        total = blocks.of(running("whole"))
        for left in (2, 6, 11):
            blocks.stop(running(left), total - left)
            assert blocks.of(running(left)) == left
            assert_identical(saved_in(tmp_path / str(left)), tables_of(mask))
