"""Putting an output in place under a URL, where nothing can be renamed.

The new chunks go straight to the output, named in a way that the old array does not use (`c.0.0` beside
`c/0/0`, or the reverse). Writing `zarr.json`, which is one request, then switches from the old to the new.
The lock, and the new `zarr.json` until then, lie in the sibling `.name.partial`.

An OME-Zarr image likewise gets levels that are named unlike the old ones (`s0` beside `0`, or the reverse).
"""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from volmorph.storage.base.fingerprint import NESTED, Encoding, chunks_among, encoding_of, metadata_of
from volmorph.storage.files.lease import leased
from volmorph.storage.files.paths import LOCK, STARTED, UNFINISHED
from volmorph.storage.files.places import Url, files, put, read, remove
from volmorph.storage.formats.zarr.ome_contents import Claim, levels_of
from volmorph.storage.publish.destination import (
    being_written,
    check_image_replaceable,
    check_replaceable,
    is_chunk,
    workspace_of,
)


@dataclass(frozen=True)
class Staging(Url):
    """A writer's folder whose chunks go elsewhere."""

    chunks_in: Url
    encoding: Encoding
    prefix: str = ""
    """Comes before the number of each level of an image."""


@contextlib.contextmanager
def publishing_url(target: Url, overwrite: bool, key: str | None) -> Iterator[Staging]:
    """As `publishing`."""
    check_replaceable(target, overwrite)
    workspace = workspace_of(target)
    with locked_url(target) as check_lock:
        staging = Staging((workspace / (key or secrets.token_hex(8))).text, target, _free_encoding(target))
        with _started(target, " ".join((staging.name, *staging.encoding)).encode(), key, check_lock):
            yield staging
            check_lock()
            metadata = read(staging / "zarr.json")
            if metadata is None or read(staging / UNFINISHED) is not None:
                raise RuntimeError(f"the output for {target} was never finished")
            check_replaceable(target, overwrite)
            put(target / "zarr.json", metadata)


@contextlib.contextmanager
def publishing_image_url(target: Url, overwrite: bool, key: str | None) -> Iterator[Staging]:
    """As `publishing`, for OME-Zarr."""
    check_image_replaceable(target, overwrite)
    with locked_url(target) as check_lock:
        claim = Claim.beside(levels_of(target), key or secrets.token_hex(8))
        staging = Staging((workspace_of(target) / claim.work).text, target, NESTED, claim.prefix)
        with _started(target, claim.encoded(), key, check_lock):
            yield staging
            check_lock()
            found = {name: read(staging / name) for name in ("zarr.json", ".zgroup", ".zattrs")}
            if not levels_of(staging) or read(staging / UNFINISHED) is not None:
                raise RuntimeError(f"the output for {target} was never finished")
            check_image_replaceable(target, overwrite)
            remove(target, [".zmetadata"])  # it would go on describing the old image
            for name, data in found.items():
                if data is not None:
                    put(target / name, data)
            # Where both formats are there, format 3 counts. So either way, one request has made the switch.
            if found["zarr.json"] is None:
                remove(target, ["zarr.json"])


@contextlib.contextmanager
def _started(target: Url, marker: bytes, key: str | None, check_lock: Callable[[], None]) -> Iterator[None]:
    # The marker lies with the chunks, so whoever deletes those also ends what the records say of them.
    if read(target / STARTED) != marker:
        clear_url(target)
        put(target / STARTED, marker)
    try:
        yield
    except BaseException:
        if key is None:
            with contextlib.suppress(OSError):
                check_lock()
                clear_url(target)
        raise
    clear_url(target)


def locked_url(target: Url) -> contextlib.AbstractContextManager[Callable[[], None]]:
    return leased(workspace_of(target) / LOCK, being_written(target))


def clear_url(target: Url) -> None:
    """Remove all that unfinished or replaced work has left. The caller holds the lock."""
    workspace = workspace_of(target)
    names = [name for name in files(workspace) if name != LOCK]
    # Tasks that are still running stop writing once their marker is gone.
    remove(workspace, [name for name in names if name.endswith((UNFINISHED, "zarr.json"))])
    remove(workspace, names)
    if claim := Claim.found_in(target):
        _clear_image(target, claim)
    elif STARTED in (listed := files(target)):
        metadata = metadata_of(target)
        own = chunks_among(listed, encoding_of(metadata)) if metadata else {}
        stale = [name for name in listed if is_chunk(name) and name not in own]
        remove(target, stale + ([".zarray", ".zattrs"] if "zarr.json" in listed else []))
        remove(target, [STARTED])


def _clear_image(target: Url, claim: Claim) -> None:
    levels, listed = levels_of(target), files(target)
    own = {"zarr.json"} if "zarr.json" in listed else {".zgroup", ".zattrs"}
    kept = {STARTED, *(own if levels else ()), *(level.partition("/")[0] for level in levels)}
    stale = [name for name in listed if claim.covers(name) and name.partition("/")[0] not in kept]
    remove(target, [name for name in stale if name.endswith(UNFINISHED)])
    remove(target, stale)
    remove(target, [STARTED])


def _free_encoding(target: Url) -> Encoding:
    metadata = metadata_of(target)
    if metadata is None or encoding_of(metadata)[0] != "default":
        return NESTED
    if not metadata["shape"]:
        return "v2", "."  # its one chunk is `c` with either separator
    return "default", "." if encoding_of(metadata) == NESTED else "/"
