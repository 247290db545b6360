from pathlib import Path

import nbformat
import pytest

from tests.notebooks import FOLDER, execute, run_notebook, shown

pytestmark = pytest.mark.wide

# A study's own test runs its notebook.
STUDIES = {path.stem.removeprefix("test_") for path in Path(__file__).with_name("studies").glob("test_*.py")}


@pytest.mark.parametrize("name", sorted({path.stem for path in FOLDER.glob("*.ipynb")} - STUDIES))
def test_a_notebook_is_stored_bare_and_draws_each_picture_once(name, tmp_path):
    run_notebook(name, tmp_path)


def test_a_slow_pass_shows_a_bar_until_it_ends(tmp_path):
    start = "from volmorph.graph.reporting import notebook as n, progress as p; n.QUIET_FOR = 0\n"
    cells = [
        start + "p.start_pass('<b>', 4000)(1000)",
        "advance = p.start_pass('ends', 4); advance(1); advance(3)",
        "import volmorph; volmorph.config.set(progress=False); p.start_pass('off', 4)(1)",
    ]
    running, ended, off = execute(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path
    ).cells
    assert shown(running, "text/html")[0].startswith(
        '<progress value="1000" max="4000"></progress> &lt;b&gt;: 25%'
    )
    assert shown(ended, "text/html") == off.outputs == []
