"""Where an output may go, and what it may replace."""

import json
import os
import re
from pathlib import Path

from volmorph.storage.paths import StrPath, absolute, is_url

_OTHER_FORMATS = re.compile(
    r"\.(tiff?|btf|ome\.zarr|n5|h5|hdf5?|nii|nii\.gz|nrrd|mrc|np[yz]|raw|png|jpe?g|zip)$", re.IGNORECASE
)

# Metadata, chunk keys in either format, and the litter of file browsers.
_PART_OF_AN_ARRAY = re.compile(r"zarr\.json|\.z(array|attrs|metadata)|(c|\d+)(\.\d+)*|\.DS_Store|Thumbs\.db")


def destination(path: StrPath) -> Path:
    """The absolute path that an output named `path` goes to."""
    if is_url(path):
        raise ValueError(f"cannot save to the URL {path}; give a local or mounted path")
    if suffix := _OTHER_FORMATS.search(Path(path).name):
        raise ValueError(
            f"cannot save to {path}: its name promises {suffix[0]}, but the output is a plain zarr array; "
            "use a name such as result.zarr"
        )
    target = absolute(path)
    if os.path.ismount(target):
        raise ValueError(
            f"cannot save to {target}: a mount point cannot be replaced; name a folder inside it"
        )
    return target


def is_vacant(path: Path) -> bool:
    """Whether there is nothing at `path` to lose."""
    return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))


def check_replaceable(path: Path, overwrite: bool) -> None:
    if is_vacant(path):
        if outer := next(filter(_is_array, path.parents), None):
            raise ValueError(f"cannot save to {path}: it lies inside the zarr array {outer}")
        return
    way_out = "so it is not replaced, even with overwrite; choose another path, or remove it yourself"
    if not _is_array(path):
        raise FileExistsError(f"{path} exists and is not a zarr array, {way_out}")
    for name in os.listdir(path):
        if not _PART_OF_AN_ARRAY.fullmatch(name):
            raise FileExistsError(f"{path} holds {name}, which is no part of a zarr array, {way_out}")
    if not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True (--overwrite) to replace it")


def _is_array(path: Path) -> bool:
    if not (path / "zarr.json").is_file():
        return (path / ".zarray").is_file()
    try:
        metadata = json.loads((path / "zarr.json").read_bytes())
    except ValueError:
        return False
    return isinstance(metadata, dict) and metadata.get("node_type") == "array"
