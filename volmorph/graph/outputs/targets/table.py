"""The target of a table, which is a CSV or a Parquet file."""

import contextlib
from typing import Any

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.outputs.specs import Table
from volmorph.graph.outputs.targets.base import Provenance, Target
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.work import Passes
from volmorph.storage.files.places import size_and_time
from volmorph.storage.formats.tables import TABLE, holds_table, write_table
from volmorph.storage.publish.destination import require_room_for_provenance


class TableTarget(Target[Table]):
    """A table. It is written to a draft as soon as its passes are done, and published by `finish`."""

    kind = TABLE
    rows = 0
    """The number of rows that this job has written."""

    def __init__(self, output: Table) -> None:
        super().__init__(output)
        self._made: Provenance = {}
        self._units: dict[str, str] = {}
        if output.has_sidecar:
            require_room_for_provenance(self.place)

    def form(self) -> Any:
        return None

    def provenance(self) -> Provenance:
        return super().provenance() if self.output.has_sidecar else self._made

    def made(self, run: Run) -> Provenance:
        return {**super().made(run), "units": self._units}

    def is_current(self) -> bool:
        return super().is_current() and self.output.has_sidecar

    def require_writable(self, overwrite: bool) -> None:
        if self.output.guard is not None:
            self.output.guard(self.key)
        super().require_writable(overwrite or self.output.guard is not None)

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        held.enter_context(self.publisher.working(self.key))
        self._draft = held.enter_context(self.publisher.draft("table"))
        self._overwrite = overwrite or self.output.guard is not None

    def passes(self, node: Node, run: Run) -> Passes[None]:
        with contextlib.suppress(NotKnown):
            table = yield from self.output.make(run, *node.inputs)
            if not run.is_dry:
                self.rows = write_table(table, self._draft, self.output.path)
                self._written, self._units = size_and_time(self._draft), dict(table.units)

    def finish(self, run: Run) -> None:
        if not self._draft.exists() or size_and_time(self._draft) != self._written:
            raise OSError(
                f"the output for {self.place} was deleted or changed before it was published; run again"
            )
        self._made = self.made(run)
        beside = self._made if self.output.has_sidecar else {}
        self.publisher.put_file(self._draft, TABLE, self._overwrite, beside)

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        return holds_table(self.place, (yield from self.output.make(run, *node.inputs)))
