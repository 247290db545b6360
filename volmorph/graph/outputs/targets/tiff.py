"""The targets that are stored as TIFF, in one file or in a file for each slice."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from volmorph.channels import Channels
from volmorph.graph.executors.workers import Threads, local_threads
from volmorph.graph.nodes.nodes import Node
from volmorph.graph.outputs.specs import Slices, Tiff
from volmorph.graph.outputs.targets.base import Target
from volmorph.graph.outputs.tiff import TiffWrite
from volmorph.graph.passes.audit import Findings, audit_slices, audit_tiff
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.storage.base.fingerprint import (
    PROVENANCE,
    is_signed,
    signed,
)
from volmorph.storage.base.manifest import MANIFEST
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import read
from volmorph.storage.formats.tiff import slices
from volmorph.storage.formats.tiff.slice_writer import SliceWriter
from volmorph.storage.formats.tiff.writer import TIFF, TiffWriter, content_digest


class TiffTarget(Target[Tiff]):
    """A TIFF file."""

    kind = TIFF
    _writer: TiffWriter | None = None

    def form(self) -> Any:
        return self.output.stack.calibration.holding(False).to_json(), self.output.stack.asks_for_ome

    def channels(self) -> Channels:
        return self.output.stack.calibration.channels

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        self._draft = held.enter_context(self.publisher.file(TIFF, overwrite, self.key))

    def resume(self, run: Run) -> None:
        draft, provenance = self._draft, TIFF.provenance(self._draft)
        is_sealed = is_signed({PROVENANCE: provenance}) and read(draft.parent / UNFINISHED) is None
        self.is_built = is_sealed and audit_tiff(draft, provenance, Threads(local_threads())) == Findings()
        self._writer = None if self.is_built else TiffWriter(draft, self.output.stack, self.key)

    def passes(self, node: Node, run: Run) -> Passes[None]:
        if not self.is_built:
            yield from self._sink(node, self._writer)

    def finish(self, run: Run) -> None:
        if self._writer is not None:
            provenance = {**self.made(run), MANIFEST: self._writer.finish()}
            TIFF.seal(self._writer.file, signed({PROVENANCE: provenance})[PROVENANCE])

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        with self.publisher.draft(self.key) as draft:
            # The releases with keys of the old kind stored no channels.
            stack = replace(self.output.stack, calibration=self.output.stack.calibration.with_channels(()))
            yield from self._sink(node, TiffWriter(draft, stack, self.key))
            return content_digest(draft) == content_digest(self.place)

    def _sink(self, node: Node, writer: TiffWriter | None) -> TiffWrite:
        return TiffWrite("writing", (node,), self.output.stack.row, writer, self.publisher.keeps_drafts)


class SlicesTarget(Target[Slices]):
    """A folder with a TIFF file for each slice."""

    kind = slices.SLICES
    _writer: SliceWriter | None = None

    def form(self) -> Any:
        return "slices", self.output.stack.calibration.holding(False).to_json()

    def channels(self) -> Channels:
        return self.output.stack.calibration.channels

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        self._folder = Path(str(held.enter_context(self.publisher.folder(self.kind, overwrite, self.key))))

    def resume(self, run: Run) -> None:
        is_sealed = read(self._folder / UNFINISHED) is None and self.kind.holds(self._folder, self.key)
        self.is_built = is_sealed and audit_slices(self._folder, Threads(local_threads())) == Findings()
        self._writer = None if self.is_built else SliceWriter(self._folder, self.output.stack)

    def passes(self, node: Node, run: Run) -> Passes[None]:
        if not self.is_built:
            yield from TiffWrite("writing", (node,), self.output.stack.row, self._writer, True)

    def finish(self, run: Run) -> None:
        if self._writer is not None:
            stack = self.output.stack
            provenance = {**self.made(run), "slices": stack.shape[0], "plane": list(stack.shape[1:])}
            provenance[MANIFEST] = self._writer.finish()
            calibration = stack.calibration.to_stored_json()
            slices.seal(self._folder, provenance, calibration, self._folder.parent / "drafts")
            (self._folder / UNFINISHED).unlink()

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        """No release that had keys of the old kind wrote slices."""
        yield from ()
        return False
