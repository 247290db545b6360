import re
import shutil
from pathlib import Path

import pytest

import volmorph
from docs.tools import families
from tests import reference
from volmorph.cli import demo_scans
from volmorph.compat import kornia

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md")))
}


def prose(text):
    return re.sub(r"(?ms)^```.*?^```", "", text)


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(PAGES[page])):
        yield ((ROOT / page).parent / name).resolve() if name else ROOT / page, anchor


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    demo_scans.make_scan(folder / "scan.zarr", 64, overwrite=False)
    demo_scans.make_sand(folder / "sand.zarr", 64, overwrite=False)
    return folder


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
@pytest.mark.wide
def test_examples_run(page, demo, tmp_path, monkeypatch):
    """The blocks of a page run in order, and `job.yaml` is the last recipe that it has shown."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "volmorph-demo")
    names = {}
    for language, block in re.findall(r"```(python|yaml)\n(.*?)```", PAGES[page], re.DOTALL):
        if language == "yaml":
            Path("job.yaml").write_text(block, "utf-8")
        else:
            exec(block, names)
    assert all(volmorph.open(path).data.any().compute() for path in tmp_path.glob("*.zarr"))
    assert list(tmp_path.glob("*.zarr"))


def test_every_public_name_is_in_the_manual():
    text = "".join(text for page, text in PAGES.items() if page.startswith("docs/"))
    assert [name for name in volmorph.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


def test_every_public_name_is_on_one_page_of_the_reference():
    listed = [name for family in families.FAMILIES for name in family.names()]
    modules = {"compat": kornia, "config": volmorph.config, "transport": volmorph.transport}
    expected = [f"volmorph.{name}" for name in volmorph.__all__ if name not in modules]
    expected += [f"{module.__name__}.{name}" for module in modules.values() for name in module.__all__]
    assert sorted(listed) == sorted(expected), "give each a family in docs/tools/families.py"


def test_the_list_of_operators_is_current():
    assert reference.PAGE.read_text() == reference.text(), "run python -m tests.reference"


def test_links_lead_somewhere():
    def anchors(path):
        titles = re.findall(r"(?m)^#+ (.*)", prose(path.read_text("utf-8")))
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    broken = [
        f"{page} links to {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_picture_is_shown():
    pictures = {path for path in (ROOT / "docs").rglob("*") if path.suffix in (".png", ".jpg", ".svg")}
    assert pictures - {target for page in PAGES for target, _ in links(page)} == set()
