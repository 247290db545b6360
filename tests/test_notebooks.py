from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    return lambda notebook: NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)


def shown(cell, kind):
    return [output["data"][kind] for output in cell.outputs if output.get("data", {}).get(kind)]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_bare_and_draws_each_picture_once(run, path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    run(notebook)
    drawn = [len(shown(cell, "image/png")) for cell in code]
    assert drawn == [cell.source.count(".show(") + cell.source.count("plot_histogram(") for cell in code]
    assert sum(drawn)


def test_a_slow_pass_shows_a_bar_until_it_ends(run):
    start = "from volmorph.graph.reporting import notebook as n, progress as p; n.QUIET_FOR = 0\n"
    cells = [
        start + "p.start_pass('<b>', 4000)(1000)",
        "advance = p.start_pass('ends', 4); advance(1); advance(3)",
        "import volmorph; volmorph.config.set(progress=False); p.start_pass('off', 4)(1)",
    ]
    running, ended, off = run(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    ).cells
    assert shown(running, "text/html")[0].startswith(
        '<progress value="1000" max="4000"></progress> &lt;b&gt;: 25%'
    )
    assert shown(ended, "text/html") == off.outputs == []
