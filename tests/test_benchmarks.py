"""The benchmarks reach below the public names, so a change there can break them unseen."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_has_rows_for_both_devices(name):
    assert {"cpu", "gpu"} <= {*vars(importlib.import_module(f"benchmarks.{name}"))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "row"),
    [
        ("planning", "plan and schedule 1 TB"),
        ("cluster overhead", "CPU time for each block"),
    ],
)
def test_a_job_that_needs_no_peer_reports_its_row(tmp_path, job, row):
    command = [sys.executable, "-m", "benchmarks", job, "--device", "cpu", "--folder", tmp_path]
    assert row in subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
