"""What every kind of output does for a job: its passes, its publishing, and how far it has come."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from volmorph.channels import Channels, channels_to_json
from volmorph.graph.nodes.nodes import Node, in_order
from volmorph.graph.outputs.specs import Output, Table
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.storage.base.fingerprint import (
    plain,
)
from volmorph.storage.files.places import Place
from volmorph.storage.formats.tables import check_table_path
from volmorph.storage.publish import publisher_for
from volmorph.storage.publish.destination import destination
from volmorph.storage.publish.publisher import FileKind, FolderKind

K = TypeVar("K", bound=Output)
Provenance = dict[str, Any]


class Target(ABC, Generic[K]):
    """One output of a job, at its `place`."""

    kind: FolderKind | FileKind

    def __init__(self, output: K) -> None:
        self.output = output
        self.place = (
            check_table_path(output.path, True) if isinstance(output, Table) else destination(output.path)
        )
        self.publisher = publisher_for(self.place)
        self.key: str | None = None
        self.known: Provenance = {}
        """The part of its new provenance that is known before the run."""
        self.was_current = False
        self.is_built = False
        """Whether only publishing is left to do."""
        self.marker: Place | None = None
        """Once it is open, a file that workers see if they can write the output."""

    @abstractmethod
    def form(self) -> Any:
        """Return all that decides the result besides the node, as plain data for its key."""

    def channels(self) -> Channels:
        """Return the channels that it stores. They decide no voxel, so they are in no key."""
        return ()

    def provenance(self) -> Provenance:
        """Read the provenance of what is published. It is empty if there is none."""
        return self.kind.provenance(self.place)

    def made(self, run: Run) -> Provenance:
        """Return its new provenance. How the run went is no part of it, so equal work gives equal bytes."""
        steps = self.output, *in_order(self.output.node)
        finds = sorted({name for step in steps for name in getattr(step, "finds", ())})
        found = {step: plain(run.found[step]) for step in finds if step in run.found}
        channels = {"channels": channels_to_json(self.channels())} if self.channels() else {}
        return {**self.known, "found": found, **channels}

    def is_current(self) -> bool:
        self.publisher.recover()
        if not self.kind.holds(self.place, self.key):
            return False
        channels = channels_to_json(self.channels())
        return bool(self.provenance().get("channels", channels) == channels)

    def require_writable(self, overwrite: bool) -> None:
        self.publisher.check(self.kind, overwrite)

    def announce(self) -> None:
        """Once it is published or found current, make it known to whatever lists it."""

    @abstractmethod
    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        """Lock it until `held` ends, which publishes it."""

    def resume(self, run: Run) -> None:
        """Once it is open, check what an earlier run has built, and get ready to build the rest."""

    def keeper(self, run: Run) -> Callable[[Node], Node] | None:
        """Return a function from its node to its store, if later passes can read that while unpublished."""
        return None

    @abstractmethod
    def passes(self, node: Node, run: Run) -> Passes[None]:
        """Build it from its node with nothing deferred, or from a dask array. A plan needs no `open`."""

    @abstractmethod
    def finish(self, run: Run) -> None: ...

    @abstractmethod
    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        """Whether what is published is what `passes` would build. The caller holds the lock."""
