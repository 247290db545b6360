"""`size_distribution` against NumPy, with units, in recipes, and on sizes that it cannot count."""

import numpy as np
import pandas as pd
import pytest

import volmorph
from tests.cases import volume_of
from tests.ops.measure import sizes_oracles as oracle
from volmorph import size_distribution


def plates(spacing):
    """Plates of 1, 3 and 9 voxels, which are 2, 4 and 10 voxels thick."""
    line = np.array([cell == "#" for cell in ".#.###.#########."])
    return volmorph.asvolume(np.broadcast_to(line, (2, 3, len(line))).copy(), spacing=spacing)


@pytest.mark.parametrize("axes", [None, [0, 2], [1]])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_it_equals_the_oracle_in_any_blocks(backend, dtype, axes):
    x = np.random.default_rng(0).normal(3, 9, (5, 6, 7)).clip(0).astype(dtype)
    x[:, 2] = 0
    options = {"spacing": [0.7, 2, 1.5][: len(axes or x.shape)], "axes": axes}
    expected = oracle.size_distribution(x, **options)
    pd.testing.assert_frame_equal(size_distribution(backend.put(x), **options), expected)
    with volmorph.config.set(block_memory=x.size):
        pd.testing.assert_frame_equal(size_distribution(volume_of(x, (3, 4, 4)), **options), expected)


@pytest.mark.parametrize("side", [0.1, 0.3876, 0.7, 1.3])
def test_rounding_puts_no_size_below_its_edge(side):
    table = size_distribution(volmorph.local_thickness(plates(f"{side}um"), dtype="float32"))
    assert table.voxels.tolist() == [0, 6, 18, 0, 0, 54]
    assert table.attrs["units"] == {"start": "micrometer", "stop": "micrometer", "volume": "micrometer^3"}


@pytest.mark.parametrize("named_columns", [False, True])
def test_it_is_drawn_in_its_own_bins_and_unit(named_columns):
    table = size_distribution(volmorph.local_thickness(plates("1um")), named_columns=named_columns)
    (panel,) = volmorph.plot_distribution(table, cumulative=True).axes
    assert panel.get_xlabel() == "size (µm)"
    np.testing.assert_allclose(
        panel.lines[0].get_xydata()[1:], np.c_[2:13:2, 100 * table.cumulative_fraction]
    )


def test_a_recipe_plans_it_and_writes_its_units(tmp_path):
    volmorph.save(plates("2um"), tmp_path / "pores.zarr")
    sizes = {"op": "size_distribution", "bin_width": "0.01mm", "named_columns": True}
    recipe = {
        "inputs": {"pores": str(tmp_path / "pores.zarr")},
        "steps": {"thickness": {"op": "local_thickness"}, "sizes": sizes},
        "outputs": {"sizes": str(tmp_path / "sizes.csv")},
    }
    assert volmorph.plan(recipe)["passes"]
    volmorph.run(recipe)
    table = pd.read_csv(tmp_path / "sizes.csv")
    assert (table.stop_um.tolist(), table.volume_um3.tolist()) == ([10, 20, 30], [24 * 8, 0, 54 * 8])


@pytest.mark.parametrize("axes", [None, [1]])
@pytest.mark.parametrize("shape", [(3, 4), (3, 0)])
def test_without_sizes_there_are_the_columns_and_no_rows(shape, axes):
    table = size_distribution(np.zeros(shape), axes=axes)
    assert table.empty
    assert table.dtypes.equals(size_distribution(np.ones((3, 4)), axes=axes).dtypes)


@pytest.mark.parametrize(
    ("value", "width", "message"),
    [
        (np.nan, 1, "NaN"),
        (-np.inf, 1, "negative"),
        (np.inf, 1, "no background"),
        (10_000, 1, "raise bin_width"),
        (1, 0, "bin_width=0"),
    ],
)
def test_no_voxel_is_left_out_in_silence(value, width, message):
    with pytest.raises(ValueError, match=message):
        size_distribution(np.array([0, 1, value]), width)
