"""The benchmarks reach below the public names, so a change there can break them unseen."""

import subprocess
import sys
from pathlib import Path

import pytest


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
