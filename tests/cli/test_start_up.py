"""What a small job leaves unloaded. Its time is a row of the benchmarks."""

import subprocess
import sys

from tests import recipes

RECIPE = """\
inputs: {scan: scan.zarr}
steps:
  solid: {op: binarize, threshold: 27000}
  objects: {op: label}
  table: {op: measure}
outputs: {objects: objects.zarr, table: table.csv}
"""


def test_a_local_job_imports_no_package_that_it_can_do_without(tmp_path):
    job = recipes.set_up(tmp_path, recipes.scan((16, 16, 16)), recipe=RECIPE)
    code = "import sys; from volmorph.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, "run", job, "--device", "cpu"], text=True)
    assert (tmp_path / "table.csv").read_text().count("\n") > 1
    assert "tensorstore" in loaded.split()
    assert not {"distributed", "dask.array", "pandas", "matplotlib", "scipy.linalg"} & set(loaded.split())
