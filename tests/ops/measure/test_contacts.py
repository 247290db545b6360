import cc3d
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import ndimage

import volmorph
from tests import cases
from tests.ops.measure import contacts_oracles as oracles
from tests.ops.measure.tallied import assert_alike, assert_every_way, random_geometry, random_shape
from volmorph.graph.passes.tables import keyed
from volmorph.kernels.measure.cpu import contacts as cpu
from volmorph.kernels.measure.cuda import contacts as cuda
from volmorph.ops.measure import tallying
from volmorph.ops.measure.contacts import contacts

DTYPES = ["u4", "i8", "u8", "i1", ">i4", "u2"]


def random_labels(rng, shape, dtype):
    """Patches of a few ids from the whole range of the dtype, with specks."""
    limits = np.iinfo(np.dtype(dtype))
    ids = np.array([0, limits.max, limits.min, limits.max // 2 + 1, limits.max // 3, 1, 2], dtype)
    coarse = rng.integers(0, len(ids), [n // 3 + 1 for n in shape])[
        np.ix_(*(np.arange(n) // 3 for n in shape))
    ]
    return ids[np.where(rng.random(shape) < 0.1, rng.integers(0, len(ids), shape), coarse)]


def twins(radius, spacing, normal, centre):
    """A ball that a plane through its centre cuts in two, and that centre."""
    grid = np.meshgrid(*(np.arange(0, 2 * radius + 8, side) for side in spacing), indexing="ij", sparse=True)
    grid = [x - (radius + 4 + at) for x, at in zip(grid, centre, strict=True)]
    side = sum(x * part for x, part in zip(grid, normal, strict=True)) > 0
    return (sum(x**2 for x in grid) <= radius**2) * (1 + side), radius + 4 + centre


def errors_on_discs(radius, spacing, count=30):
    """The worst errors on discs of random orientations: relative in the areas, in degrees, and in length."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(count):
        normal = rng.normal(size=3)
        labels, centre = twins(radius, spacing, normal := normal / np.linalg.norm(normal), rng.random(3))
        table = contacts(labels, spacing=spacing)
        areas = table[["area", "projected_area"]].to_numpy()[0] / (np.pi * radius**2)
        angle = np.degrees(np.arccos(min(table.filter(like="normal").to_numpy()[0] @ normal, 1)))
        shift = np.linalg.norm(table.filter(like="centroid").to_numpy()[0] - centre)
        errors.append([*abs(areas - 1), angle, shift])
    return np.max(errors, axis=0)


@pytest.mark.parametrize("seed", range(18))
def test_contacts_equal_the_oracle_whatever_the_blocks(backend, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng)
    labels, arguments = random_labels(rng, shape, DTYPES[seed % 6]), random_geometry(rng, len(shape))
    if seed // 6 == 1:
        distance = rng.normal(size=shape).astype(cases.choose(rng, ["f4", ">f8", "f2", "i2"]))
        if distance.dtype.kind == "f":
            distance.flat[rng.integers(distance.size, size=3)] = np.nan, np.inf, -np.nan
        arguments["distance"] = distance
    arguments["per_object"] = seed // 6 == 2
    assert_every_way(backend, contacts, oracles.contacts, rng, labels, **arguments)


@pytest.mark.parametrize("per_object", [False, True])
def test_full_hash_tables_lose_nothing(backend, monkeypatch, per_object):
    labels = np.random.default_rng(0).integers(0, 70, (4, 5, 70), np.uint32)
    whole = contacts(backend.put(labels), per_object=per_object)
    pd.testing.assert_frame_equal(whole, oracles.contacts(labels, per_object=per_object), rtol=1e-12)
    monkeypatch.setattr(tallying, "_MOST_BYTES", 2**14)
    monkeypatch.setattr(cpu, "BATCH", 300)
    monkeypatch.setattr(cuda, "LEAST_SLOTS", 512)
    assert_alike(contacts(backend.put(labels), per_object=per_object), whole)


def test_faces_and_pairs_are_those_of_cc3d():
    seeds = np.zeros((30, 40, 70), np.uint64)
    seeds.flat[np.random.default_rng(0).choice(seeds.size, 60)] = 2**40 * np.arange(60)
    labels = volmorph.expand_labels(seeds, 9)
    table, theirs = contacts(labels), cc3d.contacts(labels, connectivity=6)
    assert dict(zip(zip(table.label_a, table.label_b, strict=True), table.faces, strict=True)) == theirs
    counts = contacts(labels, per_object=True).set_index("label").coordination_number
    assert counts[counts > 0].to_dict() == pd.Series(np.ravel(list(theirs))).value_counts().to_dict()


@pytest.mark.parametrize(
    ("radius", "spacing", "most"),
    [(10, (1, 1, 1), (0.096, 0.057, 1.7, 0.13)), (20, (4, 1, 1), (0.16, 0.07, 3.5, 0.46))],
)
def test_a_disc_has_its_area_its_normal_and_its_centre(radius, spacing, most):
    assert (errors_on_discs(radius, spacing) < most).all()


def test_balls_on_a_cubic_lattice_have_six_contacts_with_throats_as_wide_as_their_necks():
    index = np.indices((72, 72, 72))
    pores = ((index % 24 - 11.5) ** 2).sum(0) <= 13**2
    labels = pores * (1 + np.ravel_multi_index(index // 24, (3, 3, 3)))
    table = contacts(labels, ndimage.distance_transform_edt(pores, 0.5), spacing=0.5)
    assert len(table) == 54
    np.testing.assert_allclose(table.throat_radius, 0.5 * np.sqrt(13**2 - 12**2), atol=0.5)
    counts = contacts(labels, per_object=True).coordination_number
    np.testing.assert_array_equal(counts, 3 + (np.indices((3, 3, 3)) == 1).sum(0).ravel())


def test_an_enclosed_object_has_no_normal_and_corners_do_not_touch():
    table = contacts(np.pad([[[2]]], 1, constant_values=1))
    assert (table.faces[0], table.projected_area[0]) == (6, 0)
    assert table.filter(like="normal").isna().all(axis=None)
    assert contacts([[1, 0], [0, 2]]).empty


def test_a_mask_is_one_object_whatever_its_bytes(backend):
    mask = backend.put(np.array([[1, 2], [255, 0]], np.uint8).view(bool))
    assert contacts(mask).empty
    assert contacts(mask, per_object=True).to_numpy().tolist() == [[1, 0, 0, 0]]


@pytest.mark.parametrize("per_object", [False, True])
@pytest.mark.parametrize("shape", [(0, 3), (2, 3)])
def test_a_table_without_rows_keeps_its_columns(shape, per_object):
    full = contacts(np.array([[1, 2]], np.uint64), per_object=per_object)
    assert_alike(contacts(np.zeros(shape, np.uint64), per_object=per_object), full[:0])


def test_a_volume_gives_its_spacing_units_and_batch(tmp_path):
    labels = random_labels(np.random.default_rng(0), (2, 5, 6, 7), "u4")
    zarr.create_array(tmp_path / "x.zarr", data=labels, dimension_names=list("tzyx"))
    x = volmorph.open(tmp_path / "x.zarr", spacing=(4, 2, 1), units="um")
    table = contacts(x, x, named_columns=True)
    plain = contacts(labels, labels, spacing=(4, 2, 1), axes=(1, 2, 3))
    np.testing.assert_array_equal(table, plain)
    assert {"index_t", "area_um2", "centroid_z_um", "normal_x", "throat_radius_um"} < set(table)
    assert table.attrs["units"]["projected_area_um2"] == "micrometer^2"


@pytest.mark.parametrize("per_object", [False, True])
def test_a_recipe_streams_a_table_that_goes_through_scratch(tmp_path, monkeypatch, per_object):
    labels = np.random.default_rng(0).integers(-150, 150, (12, 14, 16)) << 50
    volmorph.save(labels, tmp_path / "labels.zarr", chunks=(6, 7, 8))
    monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**18)
    monkeypatch.setattr(keyed, "PARTITIONS_IN_A_TASK", 2**20)
    sizes, parts = [], keyed.Spilled.parts
    monkeypatch.setattr(keyed.Spilled, "parts", lambda *a: (sizes.append(1) or x for x in parts(*a)))
    recipe = {
        "inputs": {"labels": str(tmp_path / "labels.zarr")},
        "steps": {"t": {"op": "contacts", "per_object": per_object}},
        "outputs": {"t": str(tmp_path / "t.parquet")},
    }
    volmorph.run(recipe)
    assert len(sizes) > 3
    assert_alike(pd.read_parquet(tmp_path / "t.parquet"), contacts(labels, per_object=per_object))


@pytest.mark.parametrize(("fill", "per_object"), [(0, False), (0, True), (5, False)])
def test_empty_space_is_not_read(tmp_path, fill, per_object):
    store = zarr.create_array(
        tmp_path / "x.zarr", shape=(2**13,) * 3, chunks=(64,) * 3, dtype="u4", fill_value=fill
    )
    patch = random_labels(np.random.default_rng(0), (8, 8, 8), "u4")
    store[4088:4096, 4092:4100, 4096:4104] = patch
    found = contacts(volmorph.open(tmp_path / "x.zarr"), per_object=per_object)
    expected = contacts(np.pad(patch, 1, constant_values=fill), per_object=per_object)
    if not per_object:
        expected[["centroid_0", "centroid_1", "centroid_2"]] += [4087, 4091, 4095]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("function", [contacts, volmorph.morphometry, volmorph.profile])
def test_a_cluster_gives_the_same_table(request, tmp_path, function):
    labels = random_labels(np.random.default_rng(0), (8, 9, 10), "u4")
    x, expected = volmorph.save(labels, tmp_path / "x.zarr", chunks=4), function(labels)
    request.getfixturevalue("client")
    with volmorph.config.set(block_memory=64 * 40):
        assert_alike(function(x), expected)


def test_a_run_that_failed_resumes_with_the_blocks_that_are_left(tmp_path, monkeypatch):
    labels = random_labels(np.random.default_rng(0), (24, 24, 24), "u4")
    volmorph.save(labels, tmp_path / "x.zarr", chunks=8)
    steps, outputs = {"t": {"op": "contacts"}}, {"t": str(tmp_path / "t.parquet")}
    recipe = {"inputs": {"x": str(tmp_path / "x.zarr")}, "steps": steps, "outputs": outputs}
    seen, pair_records = [], cpu.pair_records

    def failing_once(tile, *arguments):
        seen.append(tile.size)
        if len(seen) == 20:
            raise RuntimeError("stopped")
        return pair_records(tile, *arguments)

    monkeypatch.setattr(cpu, "pair_records", failing_once)
    with volmorph.config.set(block_memory=512 * 40):
        with pytest.raises(RuntimeError, match="stopped"):
            volmorph.run(recipe)
        before = len(seen)
        volmorph.run(recipe)
    assert 0 < sum(seen[before:]) < labels.size / 2
    assert_alike(pd.read_parquet(outputs["t"]), contacts(labels))


def test_dask_chunks_may_be_empty_and_differ_between_the_inputs():
    rng = np.random.default_rng(0)
    labels, distance = random_labels(rng, (7, 9), "u4"), rng.random((7, 9))
    lazy = da.from_array(labels, ((0, 1, 0, 6), (4, 5))), da.from_array(distance, 3)
    assert_alike(contacts(*lazy), contacts(labels, distance))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"labels": [0.5]}, TypeError, "ids are integers"),
        ({"labels": 3}, ValueError, "single number"),
        ({"labels": np.ones((2,) * 4, int)}, ValueError, "choose them with axes="),
        ({"distance": [1, 2, 3]}, ValueError, r"distance has shape \(3,\)"),
        ({"distance": [1, 2], "per_object": True}, ValueError, "omit one"),
        ({"per_object": "no"}, TypeError, "per_object must be true or false"),
        ({"spacing": 0}, ValueError, "spacing=0 must be positive"),
        ({"axes": ()}, ValueError, "nothing to measure along"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        contacts(**{"labels": [1, 2]} | arguments)


def test_a_radius_in_a_unit_is_not_reported_in_pixels():
    labels, distance = np.array([[1, 2]]), volmorph.asvolume(np.full((1, 2), 4.0), spacing=2, units="um")
    with pytest.raises(ValueError, match="distance has a spacing, but labels is a plain array"):
        contacts(labels, distance)
    assert contacts(labels, distance, spacing=2).area.item() > 0
    table = contacts(volmorph.asvolume(labels, like=distance), distance, named_columns=True)
    assert table.throat_radius_um.item() == 4
