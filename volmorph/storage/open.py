"""Finding the reader for a path: by what a file starts with, or else by its name."""

import contextlib
import re
import zlib
from pathlib import Path

from volmorph.storage.base.contiguous import FlatSource, codec_of, decoded
from volmorph.storage.base.opening import absent, allow, checked
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.files.paths import UNFINISHED, StrPath
from volmorph.storage.files.places import Url, place_of
from volmorph.storage.formats.hdf5 import is_hdf5, open_hdf5
from volmorph.storage.formats.mrc import is_mrc, parse_mrc
from volmorph.storage.formats.n5 import is_n5_folder, n5_members, open_n5
from volmorph.storage.formats.nifti import header_of, is_nifti, parse_nifti
from volmorph.storage.formats.nrrd import parse_nrrd
from volmorph.storage.formats.png_jpeg import PICTURE_SUFFIXES, ImageSource
from volmorph.storage.formats.raw import open_raw, parse_npy
from volmorph.storage.formats.slice_folder import TIFF_SUFFIXES, SliceSource, is_pattern
from volmorph.storage.formats.tiff.reader import is_tiff, open_tiff
from volmorph.storage.formats.zarr.groups import is_bare_group, open_zarr, zarr_members
from volmorph.storage.formats.zarr.reader import is_zarr_folder
from volmorph.storage.publish.folder import FolderPublisher

_HEAD_BYTES = 4096
_SUFFIXES = {
    "TIFF": TIFF_SUFFIXES,
    "HDF5": (".h5", ".hdf5", ".nxs", ".ims"),
    "zip": (".zip", ".ozx"),
    "NIfTI": (".nii", ".nii.gz", ".nii.bz2"),
    "NRRD": (".nrrd", ".nhdr"),
    "npy": (".npy",),
    "picture": PICTURE_SUFFIXES,
    "MRC": tuple(
        f".{s}{end}" for s in ("mrc", "mrcs", "map", "ccp4", "rec", "st") for end in ("", ".gz", ".bz2")
    ),
}
_HEADERS = {"NIfTI": parse_nifti, "MRC": parse_mrc, "NRRD": parse_nrrd, "npy": parse_npy}


def open_source(name: StrPath | Url, choice: Choice | None = None) -> Source:
    """Open a stored array for reading by window. The path may go on inside a container, or be a glob.

    Raises FileNotFoundError if nothing is there, and ValueError if what is there is no whole volume.
    """
    choice, path = checked(choice or Choice()), place_of(name)
    return (_open_url(path, choice) if isinstance(path, Url) else _open_path(path, choice)).told()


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
        allow(choice, path, "a folder")
        return SliceSource(path)
    if not path.is_file():
        raise ValueError(f"{path} is not a volume: it is neither a file nor a folder")
    return _open_file(path, choice)


def _open_inside(outer: Path, rest: str, choice: Choice) -> Source:
    """For a path of which only `outer` is in the file system."""
    kind = _kind(outer) if outer.is_file() else None
    if kind == "HDF5":
        return open_hdf5(outer, choice._replace(array=f"{rest}/{choice.array}" if choice.array else rest))
    if kind == "zip":
        return _open_zip(outer, rest, choice)
    if kind == "TIFF" and (numbers := re.fullmatch(r"([0-9]{1,9})(?:/([0-9]{1,9}))?", rest)):
        allow(choice, outer / rest, "a part of a TIFF file", *(() if numbers[2] else ("level",)))
        return open_tiff(outer, Choice(series=int(numbers[1]), level=int(numbers[2] or choice.level or 0)))
    if outer.is_dir() and is_pattern(rest):
        allow(choice, outer / rest, "a glob of slices")
        return SliceSource(outer, rest)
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


def _open_file(path: Path, choice: Choice) -> Source:
    is_described = choice.shape is not None or choice.dtype is not None
    # Voxels may begin like a header by chance, and ".rec" and ".map" name raw files too.
    kind = None if is_described and path.suffix.lower() == ".raw" else _kind(path, not is_described)
    if kind is None and not is_described and (header := header_of(path)) and _kind(header) == "NIfTI":
        kind, path = "NIfTI", header
    if kind is None:
        return open_raw(path, choice)
    if kind == "zip":
        return _open_zip(path, "", choice)
    if kind in ("TIFF", "HDF5"):
        return (open_tiff if kind == "TIFF" else open_hdf5)(path, choice)
    allow(choice, path, f"in the {kind} format" if kind in _HEADERS else "a picture")
    return FlatSource(path, _HEADERS[kind]) if kind in _HEADERS else ImageSource(path)


def _open_zip(path: Path, rest: str, choice: Choice) -> Source:
    if path.suffix.lower() == ".npz":
        raise ValueError(
            f"{path} is a NumPy archive (.npz), which volmorph does not read; unzip it, and open one of its "
            ".npy files"
        )
    return open_zarr(path / rest, choice)


def _kind(path: Path, by_name: bool = True) -> str | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    inner = head
    if not is_mrc(head) and (codec := codec_of(path)):
        with contextlib.suppress(OSError, EOFError, zlib.error), decoded(path, codec) as stream:
            inner = stream.read(_HEAD_BYTES)
    signs = {
        "TIFF": is_tiff(head),
        "HDF5": is_hdf5(head),
        "zip": head.startswith(b"PK\x03\x04"),
        "NRRD": head.startswith(b"NRRD000"),
        "npy": head.startswith(b"\x93NUMPY"),
        "picture": head.startswith(b"\x89PNG\r\n\x1a\n"),
        "NIfTI": is_nifti(inner),
        "MRC": is_mrc(inner),
    }
    named = _named(path.name)
    # By its name, a damaged file gets the complaint of its own reader.
    return next((kind for kind in signs if signs[kind]), named if by_name or named != "MRC" else None)


def _named(name: str) -> str | None:
    return next((kind for kind, ends in _SUFFIXES.items() if name.lower().endswith(ends)), None)
