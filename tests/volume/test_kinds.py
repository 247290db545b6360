import pickle
import warnings

import numpy as np
import pytest
import zarr
from scipy import ndimage

import volmorph
from tests import recipes
from tests.cases import assert_same
from volmorph.kernels.resample.cells import mean_of_cells, mode_of_cells

SCAN = recipes.scan((6, 20, 22))
IDS = (ndimage.label(SCAN > 27500)[0] * 100).astype("u2")
PLATEAUS = ndimage.grey_opening(SCAN, 5)

RULES = {
    "median_filter(raw, 3)": "grey",
    "grey_opening(raw.astype('u4'), 3)": "grey",
    "distance_transform_cdt(mask)": "grey",
    "median_filter(ids, 3)": "labels",
    "grey_dilation(ids, 3)": "labels",
    "maximum_filter(ids, 3)": "labels",
    "grey_fill_holes(ids)": "labels",
    "grey_dilation(ids, structure=np.ones((3, 3, 3)))": None,
    "gaussian_filter(ids, 1)": "grey",
    "morphological_gradient(ids, 3)": "grey",
    "median_filter(mask, 3).astype('u1')": None,
    "binary_erosion(grey, output='u1')": None,
    "map_windows(np.negative, grey, reach=0)": None,
    "ids * mask": "labels",
    "np.asarray(mask) * ids": "labels",
    "np.where(mask, ids, 0)": "labels",
    "np.where(grey, ids, 0)": "labels",
    "np.maximum(ids, ids[::-1])": "labels",
    "ids + 1": None,
    "ids * grey": None,
    "ids.astype('f4')": None,
    "raw * mask": None,
    "(grey > 3) * raw": None,
    "(grey > 3).astype('u1')": None,
    "grey.astype(bool).astype('u1')": None,
    "grey * mask": "grey",
    "raw - grey": "grey",
    "np.where(ids, grey, 0)": "grey",
    "np.where(grey, raw, 0)": None,
    "np.stack([grey, grey])": "grey",
    "np.concatenate([grey, ids])": None,
    "np.pad(np.flip(grey[1:].astype('f4').T.clip(0, 9).round()), 1)": "grey",
    "erase_region(grey, [0, 0, 0], [1, 1, 1], 0)": "grey",
    "pickle.loads(pickle.dumps(grey))": "grey",
    "asvolume(grey.to_xarray())": "grey",
    "asvolume(grey, spacing=2)": "grey",
    "asvolume(raw, like=grey)": None,
    "asvolume(ids, holds='grey')": "grey",
    "mask.sum(0)": "grey",
    "ids.max(0)": "labels",
    "project(grey, 'max', 0)": "grey",
    "downscale(raw, 2)": "grey",
    "downscale(raw, 2, 'mode')": None,
    "resample(ids, 2)": "labels",
}


@pytest.mark.parametrize("spacing", [None, 0.5])
@pytest.mark.parametrize("expression", RULES)
def test_what_a_result_holds(expression, spacing):
    raw = volmorph.asvolume(SCAN, spacing=spacing)
    names = {"raw": raw, "mask": raw > 27500, "grey": volmorph.asvolume(raw, holds="grey")}
    names |= {"ids": volmorph.asvolume(IDS, spacing=spacing, holds="labels"), "np": np, "pickle": pickle}
    names |= {name: getattr(volmorph, name) for name in volmorph.__all__ if f"{name}(" in expression}
    assert eval(expression, names).holds == RULES[expression]


def test_being_grey_does_not_fix_the_names_of_axes():
    raw = volmorph.asvolume(SCAN)
    assert volmorph.median_filter(raw, 3)[:, 0].axes == raw[:, 0].axes == ("y", "x")


def pyramid_of(path):
    group = zarr.open_group(path, mode="r")
    return group["1"][:], "image-label" in group.attrs["ome"]


@pytest.mark.parametrize("dtype", ["u2", "u4"])
def test_an_operator_decides_the_pyramid(tmp_path, dtype):
    opened = volmorph.grey_opening(volmorph.asvolume(SCAN.astype(dtype)), 5)
    volmorph.save(opened, tmp_path / "x.ome.zarr", levels=2)
    coarse, is_marked = pyramid_of(tmp_path / "x.ome.zarr")
    assert_same(coarse, mean_of_cells(PLATEAUS.astype(dtype), (2, 2, 2)))
    assert not is_marked
    with warnings.catch_warnings(action="error"):
        assert_same(np.asarray(volmorph.downscale(opened, 2)), coarse)


@pytest.mark.parametrize("holds", ["grey", "labels", None])
@pytest.mark.parametrize("name", ["x.zarr", "x.ome.zarr", "x.tif", "x.ome.tif", "slices"])
def test_it_survives_a_file(tmp_path, name, holds):
    saved = volmorph.save(volmorph.asvolume(IDS, holds=holds), tmp_path / name, slices=name == "slices")
    assert saved.holds == holds
    assert volmorph.open(tmp_path / name, holds="grey").holds == "grey"


def test_a_tiff_notes_it_beside_axes_of_one_voxel(tmp_path):
    saved = volmorph.save(volmorph.asvolume(IDS[:1], holds="labels"), tmp_path / "x.tif")
    assert (saved.shape, saved.holds) == (IDS[:1].shape, "labels")


def test_a_recipe_s_input_can_say_it(tmp_path):
    volmorph.save(SCAN, tmp_path / "x.tif")
    recipe = {
        "inputs": {"x": {"path": str(tmp_path / "x.tif"), "holds": "labels"}},
        "steps": {
            "masked": {"op": "calculate", "expression": "x * (x > 0)"},
            "y": {"op": "median_filter", "size": 1},
        },
        "outputs": {"y": {"path": str(out := tmp_path / "y.ome.zarr"), "levels": 2}},
    }
    volmorph.run(recipe)
    assert_same(pyramid_of(out)[0], mode_of_cells(SCAN, (2, 2, 2)))
    assert pyramid_of(out)[1]
    volmorph.run(recipe, {"inputs.x.holds": "grey"}, overwrite=True)
    assert_same(pyramid_of(out)[0], mean_of_cells(SCAN, (2, 2, 2)))


def test_a_pyramid_that_was_guessed_wrongly_is_not_up_to_date(tmp_path):
    opened = volmorph.grey_opening(volmorph.save(SCAN, tmp_path / "x.zarr"), 5)
    volmorph.save(volmorph.volume.marked(opened, None), out := tmp_path / "y.ome.zarr", levels=2)
    key = zarr.open_group(out, mode="r").attrs["volmorph"]["key"]
    with pytest.raises(FileExistsError, match="overwrite"):
        volmorph.save(opened, out, levels=2)
    volmorph.save(opened, out, levels=2, overwrite=True)
    assert_same(pyramid_of(out)[0], mean_of_cells(PLATEAUS, (2, 2, 2)))
    assert zarr.open_group(out, mode="r").attrs["volmorph"]["key"] == key


def test_another_word_is_refused():
    with pytest.raises(ValueError, match="holds='ids' must be 'grey' or 'labels'"):
        volmorph.asvolume(IDS, holds="ids")
