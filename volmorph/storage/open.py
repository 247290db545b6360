"""Finding the reader for a path: by what a file starts with, or else by its name."""

import contextlib
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from volmorph.storage.base.contiguous import FlatSource, codec_of, decoded
from volmorph.storage.base.opening import absent, allow, checked
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.files.paths import UNFINISHED, StrPath
from volmorph.storage.files.places import Url, place_of, read_with
from volmorph.storage.formats.bdv import open_bdv
from volmorph.storage.formats.dicom.header import DICOM_SUFFIXES, is_dicom
from volmorph.storage.formats.dicom.reader import DicomSource, dicom_files
from volmorph.storage.formats.foreign import foreign_by_content, foreign_by_name
from volmorph.storage.formats.hdf5 import is_hdf5, open_hdf5
from volmorph.storage.formats.metaimage import is_metaimage, parse_metaimage
from volmorph.storage.formats.mrc import is_mrc, parse_mrc
from volmorph.storage.formats.n5 import is_n5_folder, n5_members, open_n5
from volmorph.storage.formats.nifti import header_of, is_analyze, is_nifti, parse_nifti
from volmorph.storage.formats.nrrd import parse_nrrd
from volmorph.storage.formats.png_jpeg import PICTURE_SUFFIXES, ImageSource
from volmorph.storage.formats.raw import open_raw, parse_npy
from volmorph.storage.formats.slice_folder import (
    TIFF_SUFFIXES,
    SliceSource,
    files_in,
    is_pattern,
    ome_tiff_in,
    pictures_in,
)
from volmorph.storage.formats.tiff.ome_files import is_ome_xml, is_tiff
from volmorph.storage.formats.tiff.reader import open_tiff
from volmorph.storage.formats.zarr.groups import is_bare_group, open_zarr, zarr_members
from volmorph.storage.formats.zarr.nodes import is_zarr_folder
from volmorph.storage.publish.folder import FolderPublisher
from volmorph.warning import warn

_HEAD_BYTES = 4096
_SUFFIXES = {
    "TIFF": TIFF_SUFFIXES,
    "HDF5": (".h5", ".hdf5", ".nxs", ".ims"),
    "zip": (".zip", ".ozx"),
    "NIfTI": (".nii", ".nii.gz", ".nii.bz2"),
    "NRRD": (".nrrd", ".nhdr"),
    "MetaImage": (".mha", ".mhd"),
    "DICOM": DICOM_SUFFIXES,
    "npy": (".npy",),
    "picture": PICTURE_SUFFIXES,
    "MRC": tuple(
        f".{s}{end}" for s in ("mrc", "mrcs", "map", "ccp4", "rec", "st") for end in ("", ".gz", ".bz2")
    ),
}
_HEADERS = {
    "NIfTI": parse_nifti,
    "Analyze": parse_nifti,
    "MRC": parse_mrc,
    "NRRD": parse_nrrd,
    "MetaImage": parse_metaimage,
    "npy": parse_npy,
}
_CONTAINERS: dict[str, Callable[[Path, Choice], Source]] = {
    "TIFF": open_tiff,
    "OME-XML": open_tiff,
    "HDF5": open_hdf5,
    "zip": open_zarr,
    "BigDataViewer": open_bdv,
}
_NEVER_RAW = ("TIFF", "HDF5", "NRRD", "npy", "picture", "NIfTI", "MRC")


def open_source(name: StrPath | Url, choice: Choice | None = None) -> Source:
    """Open a stored array for reading by window. The path may go on inside a container, or be a glob.

    Raises FileNotFoundError if nothing is there, and ValueError if what is there is no whole volume.
    """
    choice, path = checked(choice or Choice()), place_of(name)
    source = _open_url(path, choice) if isinstance(path, Url) else _open_path(path, choice)
    for caveat in source.caveats:
        warn(f"{path} {caveat}")
    return source.told()


def _open_url(url: Url, choice: Choice) -> Source:
    try:
        return open_zarr(url, choice)
    except FileNotFoundError as error:
        if _named(str(url)) or re.search(r"\.n5(/|$)", str(url)):
            raise FileNotFoundError(f"{error}; only zarr is read from a URL, so download it first") from error
        raise


def _open_path(path: Path, choice: Choice) -> Source:
    publisher = FolderPublisher(path)
    publisher.recover()
    exists = path.exists()
    if (path / UNFINISHED).exists() or (not exists and publisher.has_leftovers()):
        raise ValueError(f"{path} is an unfinished output: the save is still running, or has stopped")
    if not exists:
        outer = next(parent for parent in path.parents if parent.exists())
        return _open_inside(outer, path.relative_to(outer).as_posix(), choice)
    if is_zarr_folder(path) or is_bare_group(path):
        return open_zarr(path, choice)
    if is_n5_folder(path):
        return open_n5(path, choice)
    if path.is_dir():
        return _open_folder(path, None, choice)
    if not path.is_file():
        raise ValueError(f"{path} is not a volume: it is neither a file nor a folder")
    return _open_file(path, choice)


def _open_inside(outer: Path, rest: str, choice: Choice) -> Source:
    """Open the array or the glob that `rest` names inside the existing file or folder `outer`."""
    kind = _kind(outer) if outer.is_file() else None
    inside = choice._replace(array=f"{rest}/{choice.array}" if choice.array else rest)
    if kind in ("HDF5", "BigDataViewer"):
        return _CONTAINERS[kind](outer, inside)
    if kind == "zip":
        return open_zarr(outer / rest, choice)
    if is_n5_folder(outer) and re.fullmatch(r"[0-9]+(/[0-9]+)?", rest):
        return open_n5(outer, inside)
    if kind in ("TIFF", "OME-XML") and (numbers := re.fullmatch(r"([0-9]{1,9})(?:/([0-9]{1,9}))?", rest)):
        allow(choice, outer / rest, "a part of a TIFF file", *(() if numbers[2] else ("level",)))
        return open_tiff(outer, Choice(series=int(numbers[1]), level=int(numbers[2] or choice.level or 0)))
    if outer.is_dir() and is_pattern(rest):
        return _open_folder(outer, rest, choice)
    members = (
        zarr_members
        if is_zarr_folder(outer) or is_bare_group(outer)
        else n5_members
        if is_n5_folder(outer)
        else None
    )
    if members:
        raise absent(rest, members(outer), outer)
    raise FileNotFoundError(f"{outer / rest} does not exist")


def _open_folder(folder: Path, pattern: str | None, choice: Choice) -> Source:
    """Open a folder or a glob: a DICOM series, the files of one OME-TIFF, or slices."""
    pictures = pictures_in(folder, pattern)
    others = set(files_in(folder, pattern)) - set(pictures)
    scans = dicom_files(
        folder, [name for name in others if not pictures or os.access(folder / name, os.R_OK)]
    )
    # Pictures beside a longer series are its previews, unless they are TIFF slices.
    tiffs = sum(name.lower().endswith(TIFF_SUFFIXES) for name in pictures)
    source: Source
    if len(scans) > len(pictures) and tiffs < 2:
        source, kind, left_out = DicomSource(folder, choice, pattern), "pictures", sorted(pictures)
    else:
        source, kind = _open_pictures(folder, pattern, pictures, choice), "DICOM files"
        left_out = [path.name for path in scans]
    if len(left_out) > 1:
        source.caveats += (
            f"also holds {len(left_out)} {kind}, such as {left_out[0]}, which are left out; "
            "a glob opens just one kind",
        )
    return source


def _open_pictures(folder: Path, pattern: str | None, pictures: list[str], choice: Choice) -> Source:
    if member := ome_tiff_in(folder, pattern, pictures):
        return open_tiff(member, choice)
    allow(choice, folder / (pattern or ""), "a glob of slices" if pattern else "a folder")
    return SliceSource(folder, pattern)


def _open_file(path: Path, choice: Choice) -> Source:
    is_described = choice.shape is not None or choice.dtype is not None
    # Voxels may begin like a header by chance, and ".rec" and ".map" name raw files too.
    kind = None if is_described and path.suffix.lower() == ".raw" else _kind(path, is_described)
    if kind is None and not is_described and (source := _by_header_beside(path)):
        allow(choice, path, "described by a header beside it")
        return source
    if kind is None:
        return open_raw(path, choice)
    if kind == "DICOM":
        return _open_dicom(path, choice)
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](path, choice)
    allow(choice, path, f"in the {kind} format" if kind in _HEADERS else "a picture")
    return FlatSource(path, _HEADERS[kind]) if kind in _HEADERS else ImageSource(path)


def _open_dicom(path: Path, choice: Choice) -> Source:
    """Open a DICOM file. One that is also a TIFF, as tiled slides are, falls back to that reader."""
    try:
        return DicomSource(path, choice)
    except ValueError as refusal:
        if not read_with(path, lambda file: is_tiff(file.read(_HEAD_BYTES))):
            raise
        with contextlib.suppress(ValueError):
            source = open_tiff(path, choice)
            source.caveats += (f"is read as a TIFF, without its DICOM header, since {refusal}",)
            return source
        raise


def _by_header_beside(path: Path) -> Source | None:
    """Open a file of bare voxels through a header of the same name, if that describes this very file."""
    if (header := header_of(path)) and _kind(header) in ("NIfTI", "Analyze"):
        return FlatSource(header, parse_nifti)
    stem = re.sub(r"(\.[^.]*)?(\.gz|\.bz2)?$", "", path.name, count=1)
    for suffix, parse in ((".mhd", parse_metaimage), (".nhdr", parse_nrrd)):
        if (header := path.with_name(stem + suffix)).is_file() and parse(header).file == path:
            return FlatSource(header, parse)
    return None


def _kind(path: Path, is_described: bool = False) -> str | None:
    """Tell a file's format, or raise if it is one that is not read.

    A file that the user describes by shape and dtype is raw, unless it is surely in a common format.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    inner = head
    if not is_mrc(head) and (codec := codec_of(path)):
        with contextlib.suppress(OSError, EOFError, zlib.error), decoded(path, codec) as stream:
            inner = stream.read(_HEAD_BYTES)
    kind, named = _signed(path, head, inner), _named(path.name)
    if is_described:
        common = (each for each in (kind, None if named == "MRC" else named) if each in _NEVER_RAW)
        return next(common, None)
    if kind in (None, "zip") and (refusal := foreign_by_content(path, head) or foreign_by_name(path)):
        raise refusal
    if kind is None and inner != head and (packed := _signed(path, inner, inner)):
        raise ValueError(
            f"{path} is a compressed {packed} file, which cannot be read by window; unpack it first"
        )
    # By its name, a damaged file gets the complaint of its own reader.
    return kind or named


def _signed(path: Path, head: bytes, inner: bytes) -> str | None:
    """Tell a format by a file's first bytes, or by `inner`, which are those after decompressing it."""
    signs = {
        # Some scanners begin a DICOM file as a TIFF.
        "TIFF": is_tiff(head) and (not is_dicom(head) or _named(path.name) == "TIFF"),
        "HDF5": is_hdf5(head),
        "NRRD": head.startswith(b"NRRD000"),
        "npy": head.startswith(b"\x93NUMPY"),
        "picture": head.startswith(b"\x89PNG\r\n\x1a\n"),
        "NIfTI": is_nifti(inner),
        "MRC": is_mrc(inner),
        "zip": head.startswith(b"PK\x03\x04"),
        "DICOM": is_dicom(head),
        "Analyze": is_analyze(path, inner),
        "MetaImage": is_metaimage(head),
        "OME-XML": is_ome_xml(head),
        "BigDataViewer": head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and b"<SpimData" in head,
    }
    return next((kind for kind in signs if signs[kind]), None)


def _named(name: str) -> str | None:
    """Return the format that a name's suffix suggests, or None."""
    return next((kind for kind, ends in _SUFFIXES.items() if name.lower().endswith(ends)), None)
