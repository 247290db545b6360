import numpy as np
import pandas as pd
import pytest
import zarr

import volmorph
from tests import cases
from tests.ops.measure import contacts_oracles as oracles
from tests.ops.measure.tallied import assert_alike, assert_every_way, random_geometry, random_shape
from volmorph.graph.passes.tables import keyed
from volmorph.kernels.measure.cpu import profile as cpu
from volmorph.kernels.measure.cuda import profile as cuda
from volmorph.ops.measure.profile import profile

DTYPES = ["?", "u2", "i8", "u8", "f2", "f4", ">f8"]


@pytest.mark.parametrize("seed", range(14))
def test_a_profile_equals_the_oracle_whatever_the_blocks(backend, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), np.dtype(DTYPES[seed % 7])
    if dtype.kind == "f":
        x = rng.normal(size=shape) * float(np.finfo(dtype).max) ** rng.uniform(-1.1, 0.7, shape)
        x.flat[rng.integers(x.size, size=5)] = np.nan, np.inf, -np.inf, -0.0, 0
    else:
        x = rng.integers(0, 2**64, shape, np.uint64) * (rng.random(shape) < 0.7)
    arguments = random_geometry(rng, len(shape))
    arguments["axis"] = cases.choose(rng, [None, *arguments["axes"]])
    if seed % 2:
        arguments["within"] = rng.random([n if rng.random() < 0.7 else 1 for n in shape]) < 0.7
    assert_every_way(backend, profile, oracles.profile, rng, x.astype(dtype), **arguments)


def test_tiles_and_the_parts_of_warps_do_not_show(backend, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 5, 40)) * 2.0 ** rng.integers(-40, 40, (3, 5, 1))
    whole = profile(backend.put(x))
    np.testing.assert_allclose(whole["mean"], x.mean((1, 2)), rtol=1e-13)
    monkeypatch.setattr(cuda, "PART", 32)
    for kernels in (cpu, cuda):
        monkeypatch.setattr(kernels, "TILE", 80)
    assert_alike(profile(backend.put(x)), whole)


def test_means_neither_cancel_nor_overflow(backend):
    x = [[2.0**60, 3, -(2.0**60)], [1.7e308] * 3, [5e-324] * 3, [np.inf, 1, -np.inf], [-np.inf, 1, 2]]
    np.testing.assert_array_equal(
        profile(backend.put(np.array(x)))["mean"], [1, 1.7e308, 5e-324, np.nan, -np.inf]
    )


def test_every_slice_has_a_row():
    table = profile([[1, 1], [0, 0], [1, 1]], within=[[1], [1], [0]])
    np.testing.assert_array_equal(table[["total_voxels", "fraction"]], [[2, 1], [2, 0], [0, np.nan]])
    assert profile(np.ones((3, 0))).total_voxels.tolist() == [0, 0, 0]
    assert_alike(profile(np.ones((0, 3))), table[:0])


def test_a_mask_counts_ones_whatever_its_bytes(backend):
    mask = backend.put(np.array([[1, 2, 255, 0]], np.uint8).view(bool))
    assert profile(mask, within=mask)["mean"][0] == 1


def test_a_volumes_axis_may_be_named_and_may_be_time(tmp_path):
    x = np.random.default_rng(0).integers(0, 9, (2, 3, 4, 5))
    zarr.create_array(tmp_path / "x.zarr", data=x, dimension_names=list("tzyx"))
    volume = volmorph.open(tmp_path / "x.zarr", spacing=("5s", "4um", "2um", "1um"))
    assert_alike(profile(volume), profile(x, spacing=(4, 2, 1), axes=(1, 2, 3)))
    assert profile(volume).attrs["units"] == {"position": "micrometer"}
    across = profile(volume, "y", named_columns=True)
    assert across[["index_t", "position_um"]].to_numpy().tolist() == [
        [t, 2 * y] for t in (0, 1) for y in range(4)
    ]
    course = profile(volume, "t")
    assert list(course) == ["slice", "voxels", "total_voxels", "fraction", "mean"]
    np.testing.assert_array_equal(course["mean"], x.mean((1, 2, 3)))


def test_empty_space_has_its_rows_in_a_recipe_without_being_read(tmp_path, monkeypatch):
    shape = (2**14, 2**14, 2**9)
    store = zarr.create_array(
        tmp_path / "x.zarr", shape=shape, chunks=(64,) * 3, dtype="f4", dimension_names=list("zyx")
    )
    store[8190:8194, 8190:8194, 254:258] = 2.0**24
    monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**17)
    monkeypatch.setattr(keyed, "PARTITIONS_IN_A_TASK", 2**20)
    steps, outputs = {"t": {"op": "profile", "axis": "x"}}, {"t": str(tmp_path / "t.csv")}
    volmorph.run({"inputs": {"x": str(tmp_path / "x.zarr")}, "steps": steps, "outputs": outputs})
    table = pd.read_csv(tmp_path / "t.csv")
    assert (table.total_voxels == 2**28).all()
    np.testing.assert_array_equal(table["mean"], np.pad(np.ones(4), 254))


@pytest.mark.parametrize(
    ("axis", "error", "message"),
    [
        (2, ValueError, "axis=2 is out of range"),
        ("z", TypeError, "only a Volume"),
        ((0, 1), TypeError, "whole number"),
    ],
)
def test_a_bad_axis_is_named(axis, error, message):
    with pytest.raises(error, match=message):
        profile([[0, 1]], axis)
