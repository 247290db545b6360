"""A run says when a table has no rows, as it does when a recipe's sizes do not suit a scan."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import volmorph
from volmorph.cli.app import app
from volmorph.cli.plans import describe_run

RECIPE = """\
inputs: {mask: mask.zarr}
steps:
  found: {op: measure}
  large: {op: remove_small_objects, min_size: 100}
  left: {op: measure}
outputs: {found: found.csv, left: left.csv}
"""


def test_a_run_names_the_tables_that_it_leaves_empty(tmp_path):
    volmorph.save(np.eye(4, dtype=bool), tmp_path / "mask.zarr")
    (tmp_path / "job.yaml").write_text(RECIPE)
    command = ["run", str(tmp_path / "job.yaml"), "--report", str(tmp_path / "report.json")]
    lines = CliRunner().invoke(app, command).stdout.splitlines()
    assert f"wrote {tmp_path / 'found.csv'}" in lines
    assert f"wrote {tmp_path / 'left.csv'}, which has no rows" in lines
    outputs = json.loads((tmp_path / "report.json").read_text())["outputs"]
    assert (outputs["found"]["rows"], outputs["left"]["rows"]) == (1, 0)
    assert "no rows" not in CliRunner().invoke(app, command[:2]).stdout


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_joined_table_counts_its_rows(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        np.save(f"{name}.npy", np.eye(4, dtype=bool))
    text = RECIPE.replace("mask.zarr", '"{sample}"').replace("csv", suffix)
    (tmp_path / "job.yaml").write_text(f"samples: [a.npy, b.npy]\n{text}")
    report = volmorph.run("job.yaml")
    assert [each["rows"] for each in report["outputs"].values()] == [2, 0]
    assert f"wrote {tmp_path / 'left'}.{suffix}, which has no rows" in describe_run(report)
