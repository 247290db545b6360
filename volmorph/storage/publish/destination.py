"""Where an output may go, and what it may replace."""

import enum
import errno
import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import TypeVar, cast

from volmorph.storage.base.fingerprint import metadata_of
from volmorph.storage.base.tensorstore import require_usable
from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import Place, Url, place_of

P = TypeVar("P", bound=Place)

_OTHER_FORMATS = re.compile(
    r"\.(btf|n5|h5|hdf5?|nii|nii\.gz|nrrd|mrc|np[yz]|raw|png|jpe?g|zip)$", re.IGNORECASE
)
# A folder by such a name misleads too, but is written.
_MISLEADING = re.compile(
    r"\.(csv|tsv|parquet|feather|xlsx?|txt|json|ya?ml|xml|pkl|pickle|pth?|mat|nc|nxs|bin|dat|vol|gz|bz2|xz|tar"
    r"|bmp|gif|jp2|webp|svg|pdf|avi|mp4|tf[28]|nhdr|hdr|img|mg[hz]|mh[ad]|dcm|mrcs|map|ccp4|rec|st"
    r"|czi|ims|lif|lsm|nd2|vt[ik]|stl|ply|obj"
    r"|am|amiramesh|vgi|vgl|txm|txrm|rek|isq|aim|dm[34]|emd|ser|oi[bfr]|vsi|klb|ics|ids|fits?|p[gpn]m|v3draw)$",
    re.IGNORECASE,
)
_COUNTER = re.compile(r"%(0[0-9]+)?d(?![0-9a-f])|###|\{\w*:0[0-9]+d?\}", re.IGNORECASE)
"""How other programs mark the place of a slice's number."""
_OWN_FORMATS = "end it in .zarr for a plain zarr array, or in .ome.zarr or .tif"
_LONGEST_NAME = 255
_WORK = Path(*["w" * 29] * 10)
"""A stand-in for the longest path inside a workspace."""


class Format(enum.Enum):
    ZARR = "a plain zarr array"
    OME_ZARR = "an OME-Zarr image"
    TIFF = "a TIFF file"
    SLICES = "a folder of TIFF slices"


def format_of(path: StrPath) -> Format:
    """Return the format that an output of this name is written in."""
    name = Path(path).name.lower()
    if name.endswith((".tif", ".tiff")):
        return Format.TIFF
    return Format.OME_ZARR if name.endswith(".ome.zarr") else Format.ZARR


def misleading_name(path: StrPath) -> str | None:
    """Return a warning if an output of this name is not what the name suggests."""
    name, kind = Path(path).name, format_of(path)
    if counter := _COUNTER.search(name):
        return (
            f"{name} is written as {kind.value} of that very name, and {counter[0]} stands for no number; "
            "for a file for each slice, name a folder and pass slices=True (--slices)"
        )
    if _OTHER_FORMATS.search(name) or not (suffix := _MISLEADING.search(name)):
        return None
    return f"{name} is written as a folder with a plain zarr array, not as a {suffix[0]} file; {_OWN_FORMATS}"


def check_slices_name(path: StrPath) -> None:
    if isinstance(place_of(path), Url):
        raise ValueError(
            f"cannot save slices to {place_of(path)}: an object store cannot publish many files in one step; "
            "save them to a local folder, or save one .tif or an .ome.zarr"
        )
    if re.search(r"\.(tiff?|zarr)$", name := Path(path).name, re.IGNORECASE) or _COUNTER.search(name):
        raise ValueError(
            f"cannot save slices to {path}: name just their folder, in which they start at slice_0000.tif"
        )


def destination(path: StrPath) -> Place:
    """Return the absolute path or the URL that an output named `path` goes to."""
    if suffix := _OTHER_FORMATS.search(Path(path).name):
        raise ValueError(
            f"cannot save to {path}: its name promises {suffix[0]}, which volmorph does not write; "
            f"{_OWN_FORMATS}"
        )
    target = writable_place(path)
    if isinstance(target, Url):
        return target
    if os.path.ismount(target):
        raise ValueError(
            f"cannot save to {target}: a mount point cannot be replaced; name a folder inside it"
        )
    if format_of(path) is Format.TIFF:
        require_room_for_provenance(target)
    else:
        try:
            require_usable(workspace_of(target))
        except ValueError as error:
            raise ValueError(f"cannot save to {target}: {error}; choose another") from None
    return target


def writable_place(path: StrPath | Url) -> Place:
    """Return the place that a path names, or raise if no output can have that name."""
    target = place_of(path)
    if isinstance(target, Url):
        protocol, _, rest = target.text.partition("://")
        if protocol in ("http", "https"):
            raise ValueError(
                f"cannot save to {target}: the web is read-only; give a path, or a URL such as s3://"
            )
        if "/" not in rest.strip("/"):
            raise ValueError(
                f"cannot save to {target}: a bucket cannot be replaced; name something inside it"
            )
    elif not _is_allowed(target):
        raise ValueError(f"cannot save to {target}: the file system does not allow such a name")
    elif not _is_allowed(workspace_of(target) / _WORK, workspace_of(target)):
        raise ValueError(f"cannot save to {target}: it leaves no room for unfinished work; shorten it")
    return target


def require_room_for_provenance(file: Place) -> None:
    if isinstance(file, Path) and not _is_allowed(file.with_name(f"{file.name}.provenance.json")):
        raise ValueError(
            f"cannot save to {file}: its provenance needs that name with .provenance.json added, "
            "which is too long; shorten it"
        )


def _is_allowed(path: Path, named: Path | None = None) -> bool:
    """Ask the file system about a whole path, and about each name in `named` that is yet to be made."""
    named = named or path
    folder = next((parent for parent in named.parents if os.path.exists(parent)), named)
    for probe in (path, *(folder / name for name in named.relative_to(folder).parts)):
        try:
            probe.lstat()
        except OSError as error:
            if error.errno in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                return False
    return True


def require_writable(target: Path) -> None:
    """Raise unless a file can be made in the nearest existing folder. The test leaves nothing behind."""
    folder = next(parent for parent in target.parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"cannot save to {target}: {folder} takes no new file ({error.strerror})") from None


def workspace_of(target: P) -> P:
    name = f".{target.name}.partial"
    if isinstance(target, Path) and len(os.fsencode(name)) > _LONGEST_NAME:
        name = f".{target.name[:48]}.{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.partial"
    return cast(P, target.parent / name)


def being_written(target: Place) -> BlockingIOError:
    return BlockingIOError(f"{target} is being written by another save; wait, or choose another path")


def already_there(target: Place) -> FileExistsError:
    return FileExistsError(f"{target} exists; pass overwrite=True (--overwrite) to replace it")


def require_replaceable(target: Place, overwrite: bool, objection: str | None) -> None:
    """Raise unless an existing output may be replaced. No `overwrite` overrules an `objection`."""
    if objection:
        raise FileExistsError(
            f"{target} {objection}, so it is not replaced, even with overwrite; "
            "choose another path, or remove it yourself"
        )
    if not overwrite:
        raise already_there(target)


def check_file_path(path: StrPath | Url, overwrite: bool) -> Place:
    """Return the place of an output that is one file, or raise if it may not be written there."""
    target = writable_place(path)
    if isinstance(target, Url):
        if not overwrite and target.exists():
            raise already_there(target)
        return target
    if not target.exists():
        require_outside_arrays(target)
    else:
        require_replaceable(target, overwrite, None if target.is_file() else "exists and is not a file")
    require_writable(target)
    return target


def require_outside_arrays(path: Place) -> None:
    if outer := next(filter(metadata_of, path.parents), None):
        raise ValueError(f"cannot save to {path}: it lies inside the zarr array {outer}")
