"""Putting a file, such as a TIFF, in place only once it is whole, with its provenance beside it."""

import contextlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from volmorph.storage.files.paths import SCRATCH, UNFINISHED, sync_folder
from volmorph.storage.files.places import Place, Url, put, read, tags_of
from volmorph.storage.formats.tiff.reader import is_tiff
from volmorph.storage.publish.destination import WAY_OUT, already_there, require_outside_arrays
from volmorph.storage.publish.folder import working_beside
from volmorph.storage.publish.url import clear_url, locked_url

_DRAFT = "draft"


@contextlib.contextmanager
def publishing_file(target: Place, overwrite: bool, key: str | None, spool: Path | None) -> Iterator[Path]:
    """As `publishing`, but it yields a local file, which must be `sealed` by the end.

    For a URL that lies in `spool`, or else in the system's temporary folder, and is never kept.
    """
    check_tiff_replaceable(target, overwrite)
    if isinstance(target, Url):
        if spool:
            spool.mkdir(parents=True, exist_ok=True)
        with (
            locked_url(target) as check_lock,
            tempfile.TemporaryDirectory(prefix=SCRATCH, dir=spool) as folder,
        ):
            yield (draft := Path(folder, _DRAFT))
            provenance = _finished(draft, target)
            check_lock()
            check_tiff_replaceable(target, overwrite)
            target.call(lambda system, name: system.put_file(str(draft), name))
            seal(target, provenance)
            clear_url(target)
        return
    with working_beside(target, key) as workspace:
        yield (draft := workspace / (key or secrets.token_hex(8)) / _DRAFT)
        provenance = _finished(draft, target)
        check_tiff_replaceable(target, overwrite)
        # A rename keeps the size and the time, so this speaks of no file but the new one.
        put(provenance_file(target), json.dumps(provenance, indent=2).encode(), durable=True)
        draft.replace(target) if overwrite else put_where_nothing_is(draft, target)
        sync_folder(target.parent)


def put_where_nothing_is(partial: Path, target: Path) -> None:
    try:
        os.link(partial, target)  # unlike a rename, it spares a file that has appeared meanwhile
    except OSError:
        if os.path.lexists(target):
            raise already_there(target) from None
        partial.rename(target)  # the file system has no hard links


def provenance_file(target: Place) -> Place:
    return target.parent / f"{target.name}.provenance.json"


def seal(file: Place, provenance: dict[str, Any]) -> None:
    """Record how the file, as it is now, was made."""
    text = json.dumps({**provenance, "file": _stamp(file)}, indent=2)
    put(provenance_file(file), text.encode(), durable=True)


def file_provenance(file: Place) -> dict[str, Any]:
    """Empty unless the file has the size and the time that it was sealed with."""
    with contextlib.suppress(ValueError, OSError):
        found = json.loads(read(provenance_file(file)) or b"")
        if isinstance(found, dict) and found.get("file") == _stamp(file):
            return found
    return {}


def check_tiff_replaceable(target: Place, overwrite: bool) -> None:
    if isinstance(target, Path):
        exists, is_file = os.path.lexists(target), target.is_file()
    else:
        exists, is_file = target.call(lambda system, name: (system.exists(name), system.isfile(name)))
    if not exists:
        require_outside_arrays(target)
        return
    if isinstance(target, Path):
        with target.open("rb") if is_file else contextlib.nullcontext() as opened:
            images = _images_in(opened) if opened else 0
    else:
        images = target.call(_images_at) if is_file else 0
    if images == 0:
        raise FileExistsError(f"{target} exists and is not a TIFF file, {WAY_OUT}")
    if images > 1:
        raise FileExistsError(f"{target} holds {images} images, {WAY_OUT}")
    if not overwrite:
        raise already_there(target)


def _images_at(system: Any, name: str) -> int:
    with system.open(name, "rb") as opened:
        return _images_in(opened)


def _images_in(opened: Any) -> int:
    """A damaged TIFF counts as one, and so does an empty file, which has nothing to lose."""
    import tifffile

    if not is_tiff(start := opened.read(4)):
        return int(not start)
    opened.seek(0)
    try:
        with tifffile.TiffFile(opened) as tiff:
            # Pages that were appended one by one are a series each, but they are one stack.
            kinds = [(series.shape, series.dtype) for series in tiff.series]
            is_stack = not tiff.is_ome and len(set(kinds)) == 1 and len(tiff.pages) == len(kinds)
            return 1 if is_stack else max(len(kinds), 1)
    except OSError:
        raise
    except Exception:  # tifffile lets through whatever its parsers raise.
        return 1


def _stamp(file: Place) -> list[Any]:
    if isinstance(file, Path):
        facts = file.stat()
        return [facts.st_size, facts.st_mtime_ns]
    found = file.call(lambda system, name: system.info(name))
    return [found["size"], *tags_of(found)]


def _finished(draft: Path, target: Place) -> dict[str, Any]:
    if (draft.parent / UNFINISHED).exists() or not (provenance := file_provenance(draft)):
        raise OSError(f"the output for {target} was deleted or changed before it was published; run again")
    return provenance
