"""Steps that take the table of an earlier step, or of a file."""

import re
from unittest import mock

import dask
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import volmorph
from tests.cases import assert_same
from volmorph.cli.app import app
from volmorph.graph.passes.tables import keyed
from volmorph.ops.label_volumes import lookups
from volmorph.volume import calibration_of

RECIPE = """\
inputs:
  cells: cells.zarr
steps:
  table: {op: measure}
  kept: {op: select_labels, ids: table, where: voxels >= 12 and not touches_border}
  sizes: {op: relabel, mapping: table, column: volume, dtype: float32}
outputs:
  kept: kept.zarr
  sizes: sizes.zarr
  table: table.csv
"""


@pytest.fixture
def cells(tmp_path):
    coarse = np.random.default_rng(0).integers(0, 400, (8, 8, 8)).astype(np.uint64)
    x = ((coarse + np.uint64(2**63)) * (coarse > 40)).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    volmorph.save(x, tmp_path / "cells.zarr", chunks=8)
    (tmp_path / "job.yaml").write_text(RECIPE)
    with volmorph.config.set(block_memory="16KiB"):
        yield x


def assert_results(folder, x, least=12, voxel=1):
    _, which, counts = np.unique(x, return_inverse=True, return_counts=True)
    sizes, outer = counts[which].reshape(x.shape), x.copy()
    outer[1:-1, 1:-1, 1:-1] = 0
    is_kept = (sizes >= least) & ~np.isin(x, outer)
    assert is_kept.any()
    kept, painted = (volmorph.open(folder / name) for name in ("kept.zarr", "sizes.zarr"))
    assert_same(np.asarray(kept), x * is_kept)
    assert_same(np.asarray(painted), (voxel * sizes * is_kept).astype(np.float32))
    assert (calibration_of(kept).is_labels, calibration_of(painted).is_labels) == (True, False)


def passes_of(report):
    return [[sink["name"] for sink in entry["sinks"]] for entry in report["passes"]]


def test_one_table_serves_all_its_users_as_planned(tmp_path, cells, no_compute):
    with no_compute():
        plan = volmorph.plan(tmp_path / "job.yaml")
    report = volmorph.run(tmp_path / "job.yaml")
    assert_results(tmp_path, cells)
    assert passes_of(report) == passes_of(plan)
    assert [len(names) for names in passes_of(plan)] == [1, 2]
    assert any("table of table is held in memory" in note for note in plan["notes"])
    assert report["found"] == {}


def test_keys_follow_the_table_and_the_condition(tmp_path, cells):
    def remade(overrides):
        outputs = volmorph.run(tmp_path / "job.yaml", overrides, overwrite=True)["outputs"]
        return [name for name, output in outputs.items() if not output["was_current"]]

    assert remade({}) == ["kept", "sizes", "table"]
    assert remade({}) == []
    assert remade({"steps.table.spacing": 2}) == ["kept", "sizes", "table"]
    assert_results(tmp_path, cells, voxel=8)
    assert remade({"steps.table.spacing": 2, "steps.kept.where": "voxels > 1 and not touches_border"}) == [
        "kept",
        "sizes",
    ]
    assert_results(tmp_path, cells, least=2, voxel=8)


def test_a_run_resumes_after_the_table(tmp_path, cells, monkeypatch):
    left, cast = iter(range(9)), lookups.cast

    def failing(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return cast(*arguments)

    with monkeypatch.context() as patched, dask.config.set(num_workers=1):
        patched.setattr(lookups, "cast", failing)
        with pytest.raises(KeyboardInterrupt):
            volmorph.run(tmp_path / "job.yaml")
    with dask.config.set(num_workers=1):
        measuring, writing = volmorph.run(tmp_path / "job.yaml")["passes"]
    assert measuring["tasks_resumed"] == measuring["tasks"]
    assert 0 < writing["tasks_resumed"] < writing["tasks"]
    assert_results(tmp_path, cells)


def test_a_table_in_scratch_is_read_in_parts_on_a_cluster(tmp_path, cells, client, monkeypatch):
    monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**13)
    with mock.patch.object(keyed, "merged", wraps=keyed.merged) as merged:
        volmorph.run(tmp_path / "job.yaml")
    assert merged.call_count == 3
    assert_results(tmp_path, cells)


def test_a_table_of_steps_that_wait_for_a_threshold(tmp_path):
    grey = np.array([[9, 9, 9, 1, 8, 1, 9, 8]], np.uint8)
    volmorph.save(grey, tmp_path / "grey.zarr")
    steps = {
        "solid": {"op": "binarize", "threshold": "otsu"},
        "objects": {"op": "label"},
        "table": {"op": "measure", "intensity": "grey"},
        "kept": {"op": "select_labels", "ids": "table", "where": "intensity_mean > 8"},
        "numbered": {"op": "relabel"},
    }
    outputs = {"numbered": tmp_path / "out.zarr"}
    report = volmorph.run({"inputs": {"grey": tmp_path / "grey.zarr"}, "steps": steps, "outputs": outputs})
    assert np.asarray(volmorph.open(tmp_path / "out.zarr")).tolist() == [[1, 1, 1, 0, 0, 0, 2, 2]]
    assert list(report["found"]) == ["solid"]


def test_a_file_is_from_the_recipes_folder_and_its_key_follows_its_rows(tmp_path, cells):
    first = int(cells.max())
    step = "{op: relabel, mapping: merges.csv, column: 007, missing: keep, as_labels: true, dtype: uint64}"
    (tmp_path / "job.yaml").write_text(
        f"inputs: {{x: cells.zarr}}\nsteps: {{y: {step}}}\noutputs: {{y: y.zarr}}"
    )
    for new in (1, 2):
        pd.DataFrame({"label": [first], "007": [new]}).to_csv(tmp_path / "merges.csv")
        volmorph.run(tmp_path / "job.yaml", overwrite=True)
        assert_same(
            np.asarray(volmorph.open(tmp_path / "y.zarr")), np.where(cells == first, np.uint64(new), cells)
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("voxels >=", "voxel >=", "line 5, step 'kept': ids has no column 'voxel'; it has label, voxels"),
        ("and not", "&", "line 5, step 'kept': where='voxels >= 12 & touches_border' has '&'"),
        (" >= 12", "", "applies 'and' to a number"),
        ("column: volume", "column: mass", "line 6, step 'sizes': mapping has no column 'mass'"),
        ("ids: table", "ids: tabel", "did you mean 'table'?"),
        ("ids: table", "ids: cells", "cells is no earlier step that gives a table"),
        ("ids: table", "ids: sizes", "it comes later"),
        ("ids: table", "ids: ./table.csv", "is written by this recipe"),
        ("op: measure", "op: histogram", "ids cannot take the table of 'table', since histogram"),
    ],
)
def test_faults_are_found_before_any_work(tmp_path, cells, no_compute, old, new, message):
    (tmp_path / "job.yaml").write_text(RECIPE.replace(old, new))
    with no_compute(), pytest.raises(ValueError, match=re.escape(message)):
        volmorph.run(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["select_labels", "ids=1,3"], [0, 1, 0, 3]),
        (["select_labels", "ids=2", "invert=true"], [0, 1, 0, 3]),
        (["select_labels", "ids=a,b.csv", "where=max(n, 0) > 5"], [0, 0, 2, 3]),
        (["relabel", "mapping={1: 9}", "missing=keep"], [0, 9, 2, 3]),
        (["relabel", "mapping=a,b.csv", "column=n"], [0, 5, 6, 7]),
    ],
)
def test_the_command_takes_ids_mappings_and_files(tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    volmorph.save(np.arange(4), "x.zarr")
    (tmp_path / "a,b.csv").write_text("label,n\n1,5\n2,6\n3,7\n")
    result = CliRunner().invoke(app, ["apply", words[0], "x.zarr", "y.zarr", *words[1:]])
    assert result.exit_code == 0, result.exception
    assert np.asarray(volmorph.open("y.zarr")).tolist() == expected
