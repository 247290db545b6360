"""Which passes a job takes, and that joining them changes no result."""

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from scipy import ndimage
from skimage import filters

import volmorph
from tests import recipes
from tests.cases import assert_same, choose, generators, random_chunks
from tests.distances import passes_of
from volmorph.graph.nodes.nodes import Stored
from volmorph.kernels.resample.cells import mean_of_cells, mode_of_cells

pytestmark = pytest.mark.wide

GREY = recipes.scan((40, 48, 56))
TO_A_TABLE = """\
inputs: {scan: scan.zarr}
steps:
  smooth: {op: gaussian_filter, sigma: 1}
  solid: {op: binarize}
  clean: {op: binary_opening, structure: "ball:2"}
  objects: {op: label}
  table: {op: measure, intensity: scan}
"""


@pytest.fixture(params=["256MiB", "1MB"], ids=["one block", "many blocks"])
def budget(request):
    with volmorph.config.set(block_memory=request.param):
        yield


def names(report):
    return [entry["name"] for entry in report["passes"]]


def by_scipy(grey):
    smooth = ndimage.gaussian_filter(grey, 1)
    solid = smooth > filters.threshold_otsu(smooth)
    clean = ndimage.binary_opening(solid, volmorph.ball(2))
    return {"smooth": smooth, "solid": solid, "clean": clean, "objects": ndimage.label(clean)[0]}


@pytest.mark.parametrize(
    ("dtype", "counting"), [("u2", ["counting"]), ("f4", ["finding the range", "counting"])]
)
def test_six_steps_take_four_passes_and_one_more_for_floats(tmp_path, budget, dtype, counting):
    report = volmorph.run(recipes.set_up(tmp_path, GREY.astype(dtype)))
    assert names(report) == [
        f"computing + {counting[0]}",
        *counting[1:],
        "computing + filling holes",
        "computing + labelling + surveying",
        "writing",
    ]
    recipes.assert_outputs(tmp_path / "out", recipes.by_scipy(GREY.astype(dtype))[1])


@pytest.mark.parametrize(("kept", "scratch"), [("smooth", 1), ("solid", 3), ("clean", 2)])
def test_from_a_scan_to_a_table_takes_three_passes(tmp_path, budget, kept, scratch):
    outputs = f"outputs: {{{kept}: {kept}.zarr, objects: objects.zarr, table: table.csv}}"
    job = recipes.set_up(tmp_path, GREY, recipe=TO_A_TABLE + outputs)
    planned, report = volmorph.plan(job), volmorph.run(job)
    assert len(report["passes"]) == 3
    assert planned["passes"] == [entry | {"seconds": None} for entry in report["passes"]]
    # An output serves as the intermediate, so scratch holds only the others.
    assert report["bytes_in_scratch"] == scratch * GREY.size
    expected = by_scipy(GREY)
    recipes.assert_outputs(tmp_path, {name: expected[name] for name in (kept, "objects")})
    table = volmorph.measure(expected["objects"], GREY)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), table, check_dtype=False)


def test_tables_of_one_input_share_its_read(tmp_path, monkeypatch):
    steps = "steps: {a: {op: histogram}, b: {op: class_statistics, thresholds: 30000}, c: {op: invert}}"
    recipe = f"inputs: {{scan: scan.zarr}}\n{steps}\noutputs: {{a: a.csv, b: b.csv, c: c.zarr}}"
    job, read, real = recipes.set_up(tmp_path, GREY, recipe=recipe), [], Stored.compute
    monkeypatch.setattr(Stored, "compute", lambda *args: read.append(block := real(*args)) or block)
    with volmorph.config.set(block_memory="100kB"):
        assert len(volmorph.run(job)["passes"]) == 1
    assert sum(block.size for block in read) == GREY.size
    assert pd.read_csv(tmp_path / "a.csv")["voxels"].tolist() == np.histogram(GREY, 256)[0].tolist()


def test_outputs_whose_grids_do_not_fit_take_a_pass_each(tmp_path):
    zarr.create_array(tmp_path / "scan.zarr", shape=(4096,) * 3, dtype="u2", chunks=(128,) * 3)
    steps = {"s": {"op": "median_filter", "size": 3}, "a": {"op": "invert"}}
    steps["b"] = {"op": "grey_erosion", "size": 3, "input": "s"}
    outputs = {name: {"path": tmp_path / name, "chunks": side} for name, side in (("a", 128), ("b", 125))}
    planned = volmorph.plan({"inputs": {"scan": tmp_path / "scan.zarr"}, "steps": steps, "outputs": outputs})
    assert [(entry["steps"], entry["reads"]) for entry in planned["passes"]] == [
        (["s", "a"], ["scan"]),
        (["b"], ["s"]),
    ]


def test_joining_never_breaks_the_budget(tmp_path):
    zarr.create_array(tmp_path / "scan.zarr", shape=(2048,) * 3, dtype="u2", chunks=(128,) * 3)
    steps = {
        f"s{k}": {"op": "gaussian_filter", "input": "scan", "sigma": k / 4, "output": "f8"} for k in range(12)
    }
    outputs = {name: tmp_path / name for name in steps}
    recipe = {"inputs": {"scan": tmp_path / "scan.zarr"}, "steps": steps, "outputs": outputs}
    with dask.config.set(num_workers=1):
        tight, roomy = (volmorph.plan(recipe, memory=memory) for memory in ("600MiB", "4GiB"))
    assert tight["memory"] <= 600 * 2**20
    assert len(tight["passes"]) > len(roomy["passes"])
    assert sum(len(entry["sinks"]) for entry in tight["passes"]) == 12


@pytest.mark.parametrize(
    ("labels", "x", "halve", "passes"),
    [
        (False, GREY, mean_of_cells, 1),
        (True, GREY, mode_of_cells, 1),
        (None, GREY, mean_of_cells, 1),
        (None, (GREY > 28000) * np.uint8(7), mode_of_cells, 2),
    ],
)
def test_levels_are_made_from_the_block_in_hand(backend, tmp_path, labels, x, halve, passes):
    x = x[:37, :45, :]
    source = volmorph.save(x, tmp_path / "x.zarr", chunks=4)
    with passes_of() as seen:
        volmorph.save(source + 0, tmp_path / "one.ome.zarr", levels=3, labels=labels)
    assert len(seen) == passes
    with volmorph.config.set(block_memory="100kB"), passes_of() as seen:
        volmorph.save(source + 0, tmp_path / "y.ome.zarr", levels=3, labels=labels)
    assert "level 1" in seen[0]
    for level in range(3):
        assert_same(np.asarray(volmorph.open(tmp_path / "y.ome.zarr", level=level)), x)
        x = halve(x, (2, 2, 2))


def test_lazy_label_joins_the_pass_that_makes_its_input(tmp_path):
    clean = volmorph.binary_opening(volmorph.save(GREY, tmp_path / "x.zarr", chunks=16) > 27000)
    with passes_of() as seen:
        saved = volmorph.save(volmorph.lazy_label(clean), tmp_path / "y.zarr")
    assert seen == ["computing + labelling", "writing"]
    assert_same(np.asarray(saved), ndimage.label(ndimage.binary_opening(GREY > 27000))[0])


STEPS = {
    "grey": [
        ({"op": "gaussian_filter", "sigma": 0.6}, "grey"),
        ({"op": "grey_erosion", "size": 3, "mode": "wrap"}, "grey"),
        ({"op": "grey_fill_holes"}, "grey"),
        ({"op": "binarize"}, "mask"),
    ],
    "mask": [
        ({"op": "invert"}, "mask"),
        ({"op": "binary_dilation"}, "mask"),
        ({"op": "binary_fill_holes"}, "mask"),
        ({"op": "keep_largest", "n": 2}, "mask"),
        ({"op": "binary_erosion", "structure": [[1, 1], [0, 1]], "iterations": 0, "border_value": 1}, "mask"),
        ({"op": "label"}, "end"),
        ({"op": "distance_transform_edt"}, "end"),
        ({"op": "local_thickness"}, "end"),
    ],
}


@settings(max_examples=settings().max_examples // 2)
@given(rng=generators)
def test_any_recipe_gives_what_its_steps_give_in_memory(tmp_path_factory, rng):
    folder, x = tmp_path_factory.mktemp("job"), recipes.scan((21, 26), int(rng.integers(9)))
    volmorph.save(x, folder / "scan.zarr", chunks=random_chunks(rng, x.shape))
    values, kinds, steps = {"scan": x}, {"scan": "grey"}, {}
    for name in "abcdefg":
        source = choose(rng, [n for n in reversed(kinds) if kinds[n] != "end"][:3])
        step, kinds[name] = choose(rng, STEPS[kinds[source]])
        function = {"invert": np.logical_not, "label": volmorph.lazy_label}.get(step["op"])
        arguments = {key: value for key, value in step.items() if key != "op"}
        values[name] = (function or getattr(volmorph, step["op"]))(values[source], **arguments)
        steps[name] = step | {"input": source}
    outputs = {}
    for name in rng.permutation(list(steps))[: rng.integers(1, 5)].tolist():
        suffix = choose(rng, [".zarr", ".zarr", ".ome.zarr", ".tif"])
        chunks = {} if suffix == ".tif" or rng.random() < 0.5 else {"chunks": random_chunks(rng, x.shape)}
        outputs[name] = {"path": folder / f"{name}{suffix}", **chunks}
    with volmorph.config.set(block_memory=choose(rng, [1500, 6000, 2**20])):
        volmorph.run({"inputs": {"scan": folder / "scan.zarr"}, "steps": steps, "outputs": outputs})
    for name, output in outputs.items():
        np.testing.assert_array_equal(volmorph.open(output["path"]), values[name])
