"""The files of an OME-TIFF: the members that hold its pages, and the one that holds its XML.

The XML lies in every member, or in one of them, or in a companion `.ome` file. A member without it is
"binary only", and names the file that has it.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

from volmorph.storage.base.opening import RefusalError, listing

if TYPE_CHECKING:
    from tifffile import TiffFile

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Members(NamedTuple):
    files: tuple[Path, ...] = ()
    """Every file that the metadata names, and the one that holds it. It is empty for an ordinary TIFF."""
    missing: tuple[Path, ...] = ()
    """Those that are not there. They hold other images than the opened file does, or the metadata."""
    images: int = 0
    """How many images they hold."""


class IncompleteError(RefusalError):
    def __init__(self, missing: Sequence[Path]) -> None:
        super().__init__(f"{absence(missing)}; put back what is missing, under the same name")


def is_tiff(head: bytes) -> bool:
    return head[:4] in _SIGNATURES


def is_ome_xml(head: bytes) -> bool:
    return bool(head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and re.search(rb"<(\w+:)?OME\s", head))


@contextlib.contextmanager
def opened(path: Path, is_alone: bool = False) -> Iterator[tuple[TiffFile, Members]]:
    """Open a TIFF or a companion file with the XML that describes it. `is_alone` ignores other files."""
    holder = path
    if not is_ome_xml(_head(path)):
        with _tiff(path) as tiff:
            root = None if is_alone else _root(tiff)
            link = None if root is None else root.find("{*}BinaryOnly[@MetadataFile]")
            if link is None:
                yield tiff, Members() if root is None else _members(root, path, path)
                return
            holder = path.parent / link.attrib["MetadataFile"]
            if not holder.is_file():
                yield tiff, Members((holder,), (holder,))
                return
    if _is_tiff_file(holder):
        with _tiff(holder) as tiff:
            if (root := _root(tiff)) is None:
                raise RefusalError(f"has its metadata in {holder}, which holds no OME-XML")
            yield tiff, _members(root, holder, path)
        return
    root = ElementTree.parse(holder).getroot()
    members = _members(root, holder, path)
    if not (files := [file for file in members.files if file != holder and file not in members.missing]):
        raise RefusalError("is OME-XML that names no TIFF file; convert it with Bio-Formats' bfconvert")
    # tifffile looks for members beside the TIFF that it opens, and takes that for the one with the XML.
    root.attrib.pop("UUID", None)
    for link in root.iterfind(".//{*}TiffData/{*}UUID[@FileName]"):
        link.text = link.attrib["FileName"] = str(holder.parent / link.attrib["FileName"])
    xml = ElementTree.tostring(root, encoding="unicode")
    with _tiff(path if path in files else files[0], omexml=xml, is_shaped=False) as tiff:
        yield tiff, members


def _tiff(path: Path, **options: str | bool) -> TiffFile:
    import tifffile

    # For ScanImage files tifffile would guess where the pages are, and not look.
    return tifffile.TiffFile(path, is_scanimage=False, **options)  # type: ignore[arg-type]


def _root(tiff: TiffFile) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(tiff.ome_metadata or "") if tiff.pages and tiff.is_ome else None
    except ElementTree.ParseError:
        return None


def _members(root: ElementTree.Element, holder: Path, path: Path) -> Members:
    """List the files that the XML in `holder` names. Raise if an image that `path` is part of lacks one."""
    is_companion, own = not _is_tiff_file(holder), root.get("UUID")

    def file_of(link: ElementTree.Element) -> Path:
        # A file that was renamed is still known by its UUID.
        is_holder = (own and link.text == own and not is_companion) or "FileName" not in link.attrib
        return holder if is_holder else holder.parent / link.attrib["FileName"]

    images = [
        dict.fromkeys(map(file_of, image.iterfind(".//{*}TiffData/{*}UUID")))
        for image in root.iterfind("{*}Image")
    ]
    files = {file: None for image in images for file in image}
    is_named = path in files
    if holder == path and not is_companion and (len(files) < 2 or not is_named):
        return Members()
    missing = [file for file in files if not _is_tiff_file(file)]
    if needed := [f for f in missing if not is_named or any(path in each and f in each for each in images)]:
        raise IncompleteError(needed)
    if files and not is_named and holder != path:
        raise RefusalError(f"has its metadata in {holder.name}, which describes other files")
    return Members(tuple({holder: None, **files}), tuple(missing), sum(map(bool, images)))


def absence(missing: Sequence[Path]) -> str:
    names = listing([file.name + " (no TIFF)" * file.exists() for file in missing])
    return f"belongs to an OME-TIFF of several files, which lacks {names}"


def _is_tiff_file(path: Path) -> bool:
    return path.is_file() and is_tiff(_head(path))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)
