"""Where an output may go, and what it may replace."""

import enum
import os
import re
import tempfile
from pathlib import Path
from typing import TypeVar, cast

from volmorph.storage.base.fingerprint import metadata_of
from volmorph.storage.files.paths import STARTED, StrPath
from volmorph.storage.files.places import Place, Url, files, place_of
from volmorph.storage.formats.zarr.ome_contents import Claim, level_of, levels_of

P = TypeVar("P", bound=Place)

WAY_OUT = "so it is not replaced, even with overwrite; choose another path, or remove it yourself"

_OTHER_FORMATS = re.compile(
    r"\.(btf|n5|h5|hdf5?|nii|nii\.gz|nrrd|mrc|np[yz]|raw|png|jpe?g|zip)$", re.IGNORECASE
)
# A folder by such a name misleads too, but is written.
_MISLEADING = re.compile(
    r"\.(csv|tsv|parquet|feather|xlsx?|txt|json|ya?ml|xml|pkl|pickle|pth?|mat|nc|nxs|bin|dat|vol|gz|bz2|xz|tar"
    r"|bmp|gif|jp2|webp|svg|pdf|avi|mp4|tf[28]|nhdr|hdr|img|mg[hz]|mh[ad]|dcm|mrcs|map|ccp4|rec|st"
    r"|czi|ims|lif|lsm|nd2|vt[ik]|stl|ply|obj)$",
    re.IGNORECASE,
)
_OWN_FORMATS = "end it in .zarr for a plain zarr array, or in .ome.zarr or .tif"

# Metadata, chunk keys in either format, and the litter of file browsers.
_PART_OF_AN_ARRAY = re.compile(r"zarr\.json|\.z(array|attrs|metadata)|(c|\d+)(\.\d+)*|\.DS_Store|Thumbs\.db")
_PART_OF_A_GROUP = re.compile(r"zarr\.json|\.z(group|attrs|metadata)|\.DS_Store|Thumbs\.db")

_CHUNK = re.compile(r"(c|\d+)([./]\d+)*")


class Format(enum.Enum):
    ZARR = "a plain zarr array"
    OME_ZARR = "an OME-Zarr image"
    TIFF = "a TIFF file"


def format_of(path: StrPath) -> Format:
    """What an output of this name is written as."""
    name = Path(path).name.lower()
    if name.endswith((".tif", ".tiff")):
        return Format.TIFF
    return Format.OME_ZARR if name.endswith(".ome.zarr") else Format.ZARR


def misleading_name(path: StrPath) -> str | None:
    """A warning, if a plain zarr array of this name would be taken for something else."""
    name = Path(path).name
    if _OTHER_FORMATS.search(name) or not (suffix := _MISLEADING.search(name)):
        return None
    return f"{name} is written as a folder with a plain zarr array, not as a {suffix[0]} file; {_OWN_FORMATS}"


def destination(path: StrPath) -> Place:
    """The absolute path or the URL that an output named `path` goes to."""
    if suffix := _OTHER_FORMATS.search(Path(path).name):
        raise ValueError(
            f"cannot save to {path}: its name promises {suffix[0]}, which volmorph does not write; "
            f"{_OWN_FORMATS}"
        )
    target = writable_place(path)
    if isinstance(target, Path) and os.path.ismount(target):
        raise ValueError(
            f"cannot save to {target}: a mount point cannot be replaced; name a folder inside it"
        )
    return target


def writable_place(path: StrPath) -> Place:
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
    return target


def require_writable(target: Path) -> None:
    """It leaves nothing behind."""
    folder = next(parent for parent in target.parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"cannot save to {target}: {folder} takes no new file ({error.strerror})") from None


def workspace_of(target: P) -> P:
    return cast(P, target.parent / f".{target.name}.partial")


def being_written(target: Place) -> BlockingIOError:
    return BlockingIOError(f"{target} is being written by another save; wait, or choose another path")


def already_there(target: Place) -> FileExistsError:
    return FileExistsError(f"{target} exists; pass overwrite=True (--overwrite) to replace it")


def is_chunk(name: str) -> bool:
    return bool(_CHUNK.fullmatch(name))


def is_vacant(path: Path) -> bool:
    """Whether there is nothing at `path` to lose."""
    return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))


def check_replaceable(path: Place, overwrite: bool) -> None:
    names = _names_in(path)
    if names is None:
        require_outside_arrays(path)
        return
    if metadata_of(path) is None:
        raise FileExistsError(f"{path} exists and is not a zarr array, {WAY_OUT}")
    for name in names:
        if not _PART_OF_AN_ARRAY.fullmatch(name):
            raise FileExistsError(f"{path} holds {name}, which is no part of a zarr array, {WAY_OUT}")
    if not overwrite:
        raise already_there(path)


def check_image_replaceable(path: Place, overwrite: bool) -> None:
    """As `check_replaceable`, for OME-Zarr. Only an image's own levels may be lost with it."""
    if _names_in(path) is None:
        require_outside_arrays(path)
        return
    levels, names = levels_of(path), sorted(files(path))
    if isinstance(path, Url) and (claim := Claim.found_in(path)):
        names = [name for name in names if not claim.covers(name)]
        if not levels and not names:
            return
    if not levels:
        raise FileExistsError(f"{path} exists and is not one OME-Zarr image, {WAY_OUT}")
    for name in names:
        if not _is_part_of_image(name, levels):
            raise FileExistsError(f"{path} holds {name}, which is no part of the image, {WAY_OUT}")
    if not overwrite:
        raise already_there(path)


def check_file_path(path: StrPath, overwrite: bool) -> Place:
    """For an output that is one file."""
    target = writable_place(path)
    if isinstance(target, Url):
        if not overwrite and target.call(lambda system, name: system.exists(name)):
            raise already_there(target)
        return target
    if not target.exists():
        require_outside_arrays(target)
    elif not target.is_file():
        raise FileExistsError(
            f"{target} exists and is not a file, so it is not replaced, even with overwrite; "
            "choose another path"
        )
    elif not overwrite:
        raise already_there(target)
    require_writable(target)
    return target


def require_outside_arrays(path: Place) -> None:
    if outer := next(filter(metadata_of, _parents(path)), None):
        raise ValueError(f"cannot save to {path}: it lies inside the zarr array {outer}")


def _is_part_of_image(name: str, levels: list[str]) -> bool:
    if level := level_of(name, levels):
        return all(map(_PART_OF_AN_ARRAY.fullmatch, name[len(level) + 1 :].split("/")))
    group, _, file = name.rpartition("/")
    leads_to_a_level = not group or any(level.startswith(f"{group}/") for level in levels)
    return leads_to_a_level and bool(_PART_OF_A_GROUP.fullmatch(file))


def _names_in(path: Place) -> list[str] | None:
    """None if there is nothing to lose."""
    if isinstance(path, Path):
        return None if is_vacant(path) else os.listdir(path) if path.is_dir() else []
    listed = files(path)
    if not listed:
        # Some servers keep an emptied folder, as an object without bytes.
        return [] if path.call(lambda system, name: system.isfile(name) and system.size(name)) else None
    # Under a URL, the chunks of an unfinished output lie in its place already.
    if STARTED in listed and all(map(is_chunk, listed.keys() - {STARTED})):
        return None
    return sorted({name.partition("/")[0] for name in listed} - {STARTED})


def _parents(path: Place) -> list[Place]:
    # Above a URL, the credentials may not reach.
    return list(path.parents) if isinstance(path, Path) else []
