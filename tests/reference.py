"""The text of docs/api.md, from the code. Run as a module, it writes the page."""

import inspect
from pathlib import Path

import volmorph
from volmorph import transport
from volmorph.compat import kornia

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """# API reference

These names are public, and keep working in later releases; anything else may change. `help(volmorph.NAME)`
describes each argument, as does `volmorph ops NAME` for an operator. The [guide](guide.md) describes a
`Volume` and the settings.
"""


def signature(name, thing):
    if name in ("Volume", "Transport") or not callable(thing) or name.endswith("Error"):
        return name
    found = inspect.signature(thing)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    return name + text.replace("<class 'numpy.", "'").replace("'>", "'").replace("'", '"')


def text():
    parts = [HEAD]
    for module in (volmorph, volmorph.config, transport, kornia):
        parts.append(f"\n## `{module.__name__}`\n\n| name | does |\n|---|---|\n")
        for name in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(thing := getattr(module, name)):
                summary = " ".join(inspect.getdoc(thing).partition("\n\n")[0].split()).replace("``", "`")
                parts.append(f"| `{signature(name, thing)}` | {summary} |\n")
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(text())
