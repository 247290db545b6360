"""Reading and changing consolidated metadata, the copy that a zarr group may keep of all below it.

The copy maps a name to a document. In format 3 that is a node's path and its `zarr.json`, and in format 2
the path of each `.zgroup`, `.zarray` and `.zattrs`.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from volmorph.storage.files.places import Place, Url, read
from volmorph.storage.files.retry import refusal

Documents = dict[str, Any]

_FIELD = "consolidated_metadata"
_NOTHING_MORE = {"kind": "inline", "must_understand": False, "metadata": {}}
"""The empty copy that marks a group whose members are listed beside it, in the outer copy."""


def copies_above(group: Place, zarr_format: int) -> Iterator[tuple[Place, str]]:
    """Yield each file with a copy that may describe a group, innermost first, and its prefix there."""
    marker, name = ("zarr.json", "zarr.json") if zarr_format == 3 else (".zgroup", ".zmetadata")
    prefix = ""
    while True:
        try:
            own = read(group / marker)
            text = own if name == marker else read(group / name)
        except OSError as error:
            if refusal(error) is None and not isinstance(error, PermissionError):
                raise
            return  # the credentials need not reach above the image
        if own is None and prefix:
            return
        with contextlib.suppress(ValueError):
            if copy_in(json.loads(text or b"")) is not None:
                yield group / name, prefix
        if group.is_top if isinstance(group, Url) else group == group.parent:
            return
        group, prefix = group.parent, f"{group.name}/{prefix}"


def copy_in(document: Any) -> Documents | None:
    """Return the copy in a `zarr.json` or a `.zmetadata`, which may be changed in place, or None."""
    if isinstance(document, dict) and "zarr_consolidated_format" not in document:
        document = document.get(_FIELD)
    found = document.get("metadata") if isinstance(document, dict) else None
    return found if isinstance(found, dict) else None


def node_of(name: str, zarr_format: int) -> str:
    """Return the path of the node that a name in a copy describes."""
    return name if zarr_format == 3 else name.rpartition("/")[0]


def documents_of(root: Place, nodes: Iterable[str], zarr_format: int) -> Documents:
    """Read these nodes as a copy in `root` holds them. One that is absent or damaged is left out."""
    found: Documents = {}
    for node in nodes:
        prefix = f"{node}/" if node else ""
        names = ["zarr.json"] if zarr_format == 3 else [".zgroup", ".zarray", ".zattrs"]
        with contextlib.suppress(TypeError, ValueError):
            texts = {name: read(root / f"{prefix}{name}") for name in names}
            files = {name: {**json.loads(text)} for name, text in texts.items() if text is not None}
            if zarr_format == 2:
                found |= {prefix + name: file for name, file in files.items() if files.keys() - {".zattrs"}}
            elif node and (file := files.get("zarr.json")):
                found[node] = {**file, _FIELD: _NOTHING_MORE} if file.get("node_type") == "group" else file
    return found


def attributes_in(documents: Documents, zarr_format: int) -> dict[str, Any]:
    """Return each node's attributes, the part of a copy that every writer spells alike."""
    if zarr_format == 3:
        return {name: file.get("attributes") or {} for name, file in documents.items()}
    nodes = {name.rpartition("/")[:2] for name in documents}
    return {node: documents.get(f"{node}{slash}.zattrs") or {} for node, slash in nodes}


def replace_in(copy: Documents, old: Iterable[str], new: Documents) -> None:
    """Exchange some documents of a copy. zarr-python needs the members of each group to follow each other."""
    dropped = set(old)
    kept = {name: file for name, file in copy.items() if name not in dropped} | new
    copy.clear()
    copy.update(sorted(kept.items(), key=lambda item: (item[0].count("/"), item[0].split("/"))))
