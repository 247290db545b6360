"""The command on the pretend devices."""

import os
import re
import subprocess
import sys

import pytest

from gpu_check.digests import ROOT, Sources
from gpu_check.ledger import LEDGER
from gpu_check.parts import PARTS
from gpu_check.tables import PAGE


def rehearse(output, *words, **environment):
    before = LEDGER.read_bytes(), PAGE.read_bytes()
    command = [sys.executable, "-m", "gpu_check", "--output", output, *words]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert (LEDGER.read_bytes(), PAGE.read_bytes()) == before
    assert not (output / "ledger.json").exists()
    return done


@pytest.mark.usefixtures("pretend")
def test_the_pretend_devices_are_not_taken_for_a_card(tmp_path):
    done = rehearse(tmp_path, "pool")
    assert (done.returncode, "driver does not know the card 'Pretend GPU'" in done.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".venv/cupy").is_dir(), reason="`make test-cupy` installs CuPy")
def test_the_whole_command_passes_and_enters_nothing(tmp_path):
    # With no toolkit on the path, since compute-sanitizer needs a real card.
    path = os.pathsep.join(folder for folder in os.get_exec_path() if "cuda" not in folder)
    done = rehearse(tmp_path, "--pretend", PATH=path, CUDA_PATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    for part in PARTS:
        assert re.search(
            rf"(?m)^{part}: +\d+ {'not run$' if part == 'sanitizer' else 'passed'}", done.stdout
        ), part
    count = len(Sources().kernels)
    assert f"launched {count} of {count} kernel files" in done.stdout
    assert (tmp_path / "report.txt").read_text("utf-8") == done.stdout
