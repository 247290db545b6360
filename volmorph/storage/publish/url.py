"""The publisher for object stores, where nothing can be renamed.

The new chunks go straight to the output, named in a way that the old array does not use (`c.0.0` beside
`c/0/0`, or the reverse). Writing `zarr.json`, which is one request, then switches from the old to the new.
The lock, and the new `zarr.json` until then, lie in the sibling `.name.partial`.

An OME-Zarr image likewise gets levels that are named unlike the old ones (`s0` beside `0`, or the reverse).
"""

import itertools
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from volmorph import config
from volmorph.storage.base.fingerprint import NESTED, chunks_among, encoding_of, levels_of, metadata_of
from volmorph.storage.files.lease import leased
from volmorph.storage.files.litter import remove_orphans, without_litter
from volmorph.storage.files.lock import owner
from volmorph.storage.files.paths import LOCK, SCRATCH, STARTED, UNFINISHED
from volmorph.storage.files.places import File, Staging, Url, files, place_of, put, read, remove, top_names
from volmorph.storage.publish.destination import being_written, workspace_of
from volmorph.storage.publish.publisher import FolderKind, Publisher
from volmorph.storage.publish.sidecar import is_unsettled, settle

_CHUNK = re.compile(r"(c|\d+)([./]\d+)*")


class _Claim(NamedTuple):
    """The marker of an unfinished image, which says what objects in the target are ours to remove."""

    work: str
    prefix: str
    """The prefix of the new levels' names."""
    old: list[str]
    """The folders of the levels that they replace."""

    @classmethod
    def found_in(cls, folder: Url) -> "_Claim | None":
        try:
            return cls(**json.loads(read(folder / STARTED) or b""))
        except (TypeError, ValueError):
            return None

    def covers(self, name: str) -> bool:
        first = name.partition("/")[0]
        is_new = re.match(rf"{re.escape(self.prefix)}\d+/", name)
        return bool(is_new) or first in (*self.old, STARTED, ".zgroup", ".zattrs")


class UrlPublisher(Publisher[Url]):
    keeps_drafts = False
    _own: re.Pattern[str] | None = None
    """While an output is written where none was, the names of the folders of its chunks or levels."""
    _listed: set[str] | None = None
    """The objects that the last check has found in the target."""
    _switched: set[str] | None = None
    """The objects that the switch has left there, but for new chunks, which need not be among them."""

    @contextmanager
    def working(self, key: str | None = None) -> Iterator[Url]:
        with leased(self.workspace / LOCK, being_written(self.target)) as self._require_lock:
            try:
                settle(self.target)
                remove_orphans(spool_folder())
                yield self.workspace
            except BaseException:
                if key is None:
                    with suppress(OSError):
                        self._require_lock()
                        _clear(self.target)
                raise
            finally:
                listed, self._own, self._listed, self._switched = self._switched, None, None, None
            _clear(self.target, listed)

    @contextmanager
    def draft(self, work: str | None) -> Iterator[Path]:
        (spool := spool_folder()).mkdir(parents=True, exist_ok=True)
        with (
            nullcontext() if work else self.working(),
            tempfile.TemporaryDirectory(prefix=f"{SCRATCH}{owner()}-", dir=spool) as folder,
        ):
            yield Path(folder, "draft")

    def _put(self, draft: Path, overwrite: bool) -> None:
        self.target.call(lambda system, name: system.put_file(str(draft), name))

    def recover(self) -> None:
        if is_unsettled(self.target):
            with suppress(BlockingIOError), leased(self.workspace / LOCK, being_written(self.target)):
                settle(self.target)

    def has_leftovers(self) -> bool:
        return bool(files(self.workspace) or read(self.target / STARTED))

    def _occupants(self, kind: FolderKind) -> list[str] | None:
        if self._own and set(itertools.filterfalse(self._own.fullmatch, top_names(self.target))) == {STARTED}:
            self._listed = {STARTED}
            return None
        self._listed = set(files(self.target))
        if not (listed := set(without_litter(self._listed))):
            # Some servers keep an emptied folder, as an object without bytes.
            return [] if self.target.call(lambda fs, name: fs.isfile(name) and fs.size(name)) else None
        # The chunks or the levels of an unfinished output lie in its place already.
        if STARTED in listed and all(map(_CHUNK.fullmatch, listed - {STARTED})):
            return None
        if not kind.has_levels:
            return sorted({name.partition("/")[0] for name in listed} - {STARTED})
        claim = _Claim.found_in(self.target)
        names = sorted(name for name in listed if not (claim and claim.covers(name)))
        return names if names or levels_of(self.target) else None

    def _start(self, kind: FolderKind, work: str) -> Staging:
        folder, target = (self.workspace / work).text, self.target
        if kind.has_levels:
            old = sorted({level.partition("/")[0] for level in levels_of(target)})
            taken = {name.rstrip("0123456789") for name in old}
            prefix = next("s" * n for n in itertools.count() if "s" * n not in taken)
            staging = Staging(folder, target, NESTED, prefix)
            marker = json.dumps(_Claim(work, prefix, old)._asdict()).encode()
            self._own = None if old else re.compile(r"\d+")
        else:
            staging = Staging(folder, target, _free_encoding(target))
            marker = " ".join((work, *staging.encoding)).encode()
            self._own = None if metadata_of(target) else re.compile("c")
        # The marker lies with the chunks, so whoever deletes those also ends what the records say of them.
        if read(target / STARTED) != marker:
            _clear(target)
            put(target / STARTED, marker)
        return staging

    def _switch(self, staging: Url) -> None:
        found = {name: data for name in ("zarr.json", ".zgroup", ".zattrs") if (data := read(staging / name))}
        if not found.keys() & {"zarr.json", ".zattrs"}:
            raise RuntimeError(f"the output for {self.target} was never finished")
        remove(self.target, [".zmetadata"])  # it would go on describing the old output
        for name, data in found.items():
            put(self.target / name, data)
        # Where both formats are there, format 3 counts. So either way, one request has made the switch.
        if "zarr.json" not in found:
            remove(self.target, ["zarr.json"])
        if self._listed is not None:
            self._switched = self._listed - {".zmetadata", "zarr.json"} | found.keys()


def spool_folder() -> Path:
    """Return the local folder in which a file is put together."""
    scratch = config.get("scratch") and place_of(config.get("scratch"))
    return scratch if isinstance(scratch, Path) else Path(tempfile.gettempdir())


def _clear(target: Url, listed: set[str] | None = None) -> None:
    """Remove all that unfinished or replaced work has left. The caller holds the lock."""
    workspace = workspace_of(target)
    settle(target)
    names = [name for name in files(workspace) if name != LOCK]
    # Tasks that are still running stop writing once their marker is gone.
    remove(workspace, [name for name in names if name.endswith((UNFINISHED, "zarr.json"))])
    remove(workspace, names)
    listed = set(files(target)) if listed is None else listed
    if STARTED not in listed:
        return
    if claim := _Claim.found_in(target):
        levels = levels_of(target)
        own = {"zarr.json"} if "zarr.json" in listed else {".zgroup", ".zattrs"}
        kept = {STARTED, *(own if levels else ()), *(level.partition("/")[0] for level in levels)}
        stale = [name for name in listed if claim.covers(name) and name.partition("/")[0] not in kept]
        remove(target, [name for name in stale if name.endswith(UNFINISHED)])
    else:
        metadata = metadata_of(target)
        chunks = chunks_among(dict.fromkeys(listed, File(0, 0)), encoding_of(metadata)) if metadata else {}
        stale = [name for name in listed if _CHUNK.fullmatch(name) and name not in chunks]
        stale += [".zarray", ".zattrs"] if "zarr.json" in listed else []
    remove(target, stale)
    remove(target, [STARTED])


def _free_encoding(target: Url) -> tuple[str, str]:
    """Return a naming of chunks that the array at the target does not use."""
    metadata = metadata_of(target)
    if metadata is None or encoding_of(metadata)[0] != "default":
        return NESTED
    if not metadata["shape"]:
        return "v2", "."  # its one chunk is `c` with either separator
    return "default", "." if encoding_of(metadata) == NESTED else "/"
