"""The command `verify`."""

from typing import Annotated

import typer

from volmorph.cli.options import Engine, Opener, with_engine, with_opener
from volmorph.cli.terminal import say
from volmorph.graph.nodes.nodes import Stored, in_order
from volmorph.jobs.verify import verdicts_on
from volmorph.storage import Source
from volmorph.storage.files.places import place_of
from volmorph.volume import Volume, node_of


@with_engine
@with_opener
def verify(
    path: Annotated[str, typer.Argument(help="A volume in any format, or a table of a recipe.")],
    opener: Opener,
    engine: Engine,
) -> None:
    """Read every chunk, and name those that are missing or damaged. It exits with 1 if there are any."""
    with engine():
        verdicts = verdicts_on(place_of(path), lambda: _source(opener(path)))
    for verdict in verdicts:
        findings, note = verdict.findings, f" ({verdict.note})" if verdict.note else ""
        counts = ", ".join(f"{len(names):,} {kind}" for kind, names in vars(findings).items() if names)
        say(f"{verdict.place}: {counts or 'sound'}{note}")
        say(*(f"  {kind}: {name}" for kind, names in vars(findings).items() for name in names))
    if any(verdict.findings for verdict in verdicts):
        raise typer.Exit(1)


def _source(volume: Volume) -> Source:
    (source,) = (step.source for step in in_order(node_of(volume)) if isinstance(step, Stored))
    return source
