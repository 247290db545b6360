"""What MkDocs adds to the Markdown: the reference, links to it, and linked files from outside docs/."""

import inspect
import posixpath
import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from docs.tools.families import FAMILIES, Family, find, public_names  # noqa: E402

LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
CODE = re.compile(r"(?ms)^```.*?^```|^#[^\n]*|\[[^\]\n]*\][(\[]|``.*?``|`([^`\n]+)`")
ALSO_COLUMNS_OR_COMMANDS = {"label", "plan", "run", "tortuosity", "histogram", "percentile"}


def on_config(config: Any) -> None:
    (section,) = (entry["Reference"] for entry in config.nav if "Reference" in entry)
    section[1:1] = [f"reference/{family.page}.md" for family in FAMILIES]


def on_files(files: Files, config: Any) -> None:
    linked = {
        _target(file, name)
        for file in files.documentation_pages()
        for name in LINK.findall(file.content_string)
    }
    for path in sorted(linked | {"CHANGELOG.md"}):
        if not path.startswith("docs/") and (ROOT / path).is_file():
            files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    for family in FAMILIES:
        files.append(File.generated(config, f"reference/{family.page}.md", content=_page(family)))


def on_page_markdown(markdown: str, page: Any, **kwargs: Any) -> str:
    def within_site(match: re.Match[str]) -> str:
        path = _target(page.file, match[0]).removeprefix("docs/")
        return posixpath.relpath(path, posixpath.dirname(page.file.src_uri) or ".")

    def to_reference(match: re.Match[str]) -> str:
        path = "volmorph." + (match[1] or "").removeprefix("volmorph.")
        return (
            f"[{match[0]}][{path}]"
            if path in public and match[1] not in ALSO_COLUMNS_OR_COMMANDS
            else match[0]
        )

    public = set(public_names())
    if page.file.src_uri == "reference/index.md":
        markdown += _contents()
    return CODE.sub(to_reference, LINK.sub(within_site, markdown))


def _target(file: File, link: str) -> str:
    """Where a link leads, from the root of the repository."""
    source = (
        Path(file.abs_src_path).relative_to(ROOT).as_posix() if file.abs_src_path else f"docs/{file.src_uri}"
    )
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _link(name: str) -> str:
    return f"[`{name.removeprefix('volmorph.')}`][{name}]"


def _contents() -> str:
    rows = [f"| [{f.title}]({f.page}.md) | {', '.join(map(_link, f.names()))} |\n" for f in FAMILIES]
    return "".join(["\n| page | names |\n|---|---|\n", *rows])


def _page(family: Family) -> str:
    def title(page: str) -> str:
        return (ROOT / "docs" / f"{page}.md").read_text("utf-8").partition("\n")[0].removeprefix("# ")

    def summary(name: str) -> str:
        return " ".join((inspect.getdoc(find(name)) or "").partition("\n\n")[0].split())

    pages = ", ".join(f"[{title(page)}](../{page}.md)" for page in family.explained_in.split())
    return "\n".join(
        [
            f"# {family.title}\n\nFor an introduction, see {pages}.\n\n| name | summary |\n|---|---|",
            *(f"| {_link(name)} | {summary(name)} |" for name in family.names()),
            *(f"\n::: {name}" for name in family.names()),
        ]
    )
