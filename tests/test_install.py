import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "-q", *words, "--no-deps"], check=True)


def a_wheel(folder):
    pip("wheel", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel, sources(ROOT)


def a_git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    subprocess.run(["git", "clone", "-q", ROOT, folder / "clone"], check=True)
    return f"git+{(folder / 'clone').as_uri()}", sources(folder / "clone")


def sources(folder):
    kinds = ".py", ".pyi", ".cu", ".cuh"
    return {path.relative_to(folder) for path in (folder / "volmorph").rglob("*") if path.suffix in kinds}


@pytest.mark.slow
@pytest.mark.parametrize("origin", [a_wheel, a_git_url])
def test_an_installation_has_every_source_and_runs_the_demo_elsewhere(origin, tmp_path):
    site, (requirement, expected) = tmp_path / "site", origin(tmp_path)
    pip("install", "--target", site, requirement)
    assert sources(site) == expected
    code = f"import volmorph.cli as cli; assert cli.__file__.startswith({str(site)!r}); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-c", code, "demo", "--size", "64"], cwd=tmp_path, env=environment, check=True
    )
    for picture in ("pores.png", "grains.png"):
        assert (tmp_path / "volmorph-demo" / picture).read_bytes().startswith(b"\x89PNG")
