import re
from pathlib import Path

import pytest

import volmorph
from volmorph.cli import demo

ROOT = Path(__file__).parents[1]


PAGES = [
    str(path.relative_to(ROOT))
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.make_scan(Path("volmorph-demo/scan.zarr"), 64, overwrite=False)
    for recipe in re.findall(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        Path("job.yaml").write_text(recipe)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), {})
    assert all(volmorph.open(path).data.any().compute() for path in tmp_path.glob("*.zarr"))
    assert list(tmp_path.glob("*.zarr"))


def test_every_public_name_is_in_the_docs():
    text = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in volmorph.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
