import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_built_wheel_has_every_source_and_runs_the_demo_elsewhere(tmp_path):
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT], check=True
    )

    def sources(folder):
        return {
            p.relative_to(folder)
            for p in (folder / "volmorph").rglob("*")
            if p.suffix in (".py", ".pyi", ".cu", ".cuh")
        }

    assert sources(site) == sources(ROOT)
    code = f"import volmorph.cli as cli; assert cli.__file__.startswith({str(site)!r}); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-c", code, "demo", "--size", "64"], cwd=tmp_path, env=environment, check=True
    )
    assert (tmp_path / "volmorph-demo" / "pores.png").read_bytes().startswith(b"\x89PNG")
