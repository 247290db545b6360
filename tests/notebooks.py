"""Runs the notebooks as a user would, in a copy of their folder."""

import os
import re
import shutil
from pathlib import Path
from unittest import mock

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
_DRAWS = re.compile(r"\.show\(|\bplot_\w+\(|\bImage\(")


def execute(notebook, folder):
    with mock.patch.dict(os.environ, TMPDIR=str(folder), IPYTHONDIR=str(folder)):
        os.environ.pop("MPLBACKEND", None)
        return NotebookClient(notebook, timeout=600).execute(cwd=folder)


def shown(cell, kind):
    return [output["data"][kind] for output in cell.outputs if output.get("data", {}).get(kind)]


def run_notebook(name, folder):
    """Run a notebook in `folder`, and check that it is stored bare and draws each picture once."""
    shutil.copytree(FOLDER / "phantoms", folder / "phantoms")
    for recipe in FOLDER.glob(f"{name}.yaml"):
        shutil.copy(recipe, folder)
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    execute(notebook, folder)
    drawn = [len(shown(cell, "image/png")) for cell in code]
    assert drawn == [len(_DRAWS.findall(cell.source)) for cell in code]
    assert sum(drawn)
    return notebook
