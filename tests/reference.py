"""The list in docs/operators.md, from the code. Run as a module, it writes that page."""

from pathlib import Path

import volmorph
from volmorph.ops import catalogue
from volmorph.ops.core import roles

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
COLUMNS = (
    "| family | in Python | in recipes | volumes | gives | may have a unit |\n|---|---|---|---|---|---|\n"
)


def row(operator):
    def quoted(names):
        return ", ".join(f"`{name}`" for name in names)

    name, family = operator.function.__name__, operator.function.__module__.split(".")[2]
    switches = [
        f"{role.gives.noun} with "
        + (f"`{flag}=True`" if type(role) is roles.Switch else f"a list as `{flag}`")
        for flag, role in operator.having(roles.Switch).items()
    ]
    cells = (
        family,
        quoted([name] if name in volmorph.__all__ else []),
        quoted([operator.name] if operator.is_step else []),
        quoted(operator.having(roles.Input)),
        ", or ".join([operator.result.noun, *switches]),
        quoted(operator.having(roles.Physical)),
    )
    return f"| {' | '.join(cells)} |\n"


def text():
    """The page as it stands, with its list of operators made afresh."""
    before, _, rest = PAGE.read_text().partition(COLUMNS)
    rows = sorted(map(row, catalogue.operators().values()))
    return "".join([before, COLUMNS, *rows, rest[rest.index("\n#") :]])


if __name__ == "__main__":
    PAGE.write_text(text())
