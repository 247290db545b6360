"""Finding the zarr array or group in a zip file, which may lie at its top or in a folder."""

import zipfile
from pathlib import Path

from volmorph.storage.base.opening import absent, only
from volmorph.storage.base.source import Choice
from volmorph.storage.files.archive import Zipped
from volmorph.storage.files.places import Url
from volmorph.storage.formats.zarr.nodes import METADATA_NAMES


def in_zip(path: Path, choice: Choice) -> tuple[Url, Choice] | None:
    """Return the node that a path names and what is left to choose, or None if it is in no zip file.

    A path may leave out the folder that holds everything else.
    """
    archive = next(part for part in (path, *path.parents) if part.exists())
    if not archive.is_file():
        return None
    top = Zipped("", archive)
    nodes = _nodes(top)
    roots = sorted(node for node in nodes if not any(above in nodes for above in _above(node)))
    if not roots:
        raise ValueError(
            f"{archive} is a zip file with no zarr array in it; unzip it, and open what it holds"
        )
    parts = [*path.relative_to(archive).parts, *filter(None, [choice.array])]
    if not parts:
        return top / only(roots, archive, "a zip file"), choice
    name = "/".join(parts)
    for found in (top / name, *([top / roots[0] / name] if len(roots) == 1 else [])):
        if found.text in nodes:
            return found, choice._replace(array=None)
    raise absent(name, sorted(nodes - {""}), archive)


def _nodes(top: Zipped) -> set[str]:
    try:
        names = top.system()[0].members
    except zipfile.BadZipFile as error:
        raise ValueError(f"{top} is truncated, damaged or not a zip file: {error}") from error
    return {folder for folder, _, file in (name.rpartition("/") for name in names) if file in METADATA_NAMES}


def _above(node: str) -> list[str]:
    parts = node.split("/") if node else []
    return ["/".join(parts[:count]) for count in range(len(parts))]
