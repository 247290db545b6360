"""HDF5 files: finding the image or the dataset that is meant."""

from pathlib import Path
from typing import Any

from volmorph.storage.base.opening import absent, allow, listing, only, parsing
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.formats.bdv import open_bdv_hdf5
from volmorph.storage.formats.datasets.hdf5 import Hdf5Source, dtype_of
from volmorph.storage.formats.datasets.hdf5_file import KIND, broken_link, found, member, opened
from volmorph.storage.formats.datasets.packing import unpacked_in
from volmorph.storage.formats.datasets.stack import NUMBERS
from volmorph.storage.formats.imaris import open_imaris
from volmorph.warning import warn


def is_hdf5(head: bytes) -> bool:
    """Look for HDF5's signature, which may follow a user block, as in MATLAB's files."""
    return any(head.startswith(b"\x89HDF\r\n\x1a\n", at) for at in (0, 512, 1024, 2048))


def open_hdf5(path: Path, choice: Choice) -> Source:
    with opened(path) as file:
        # Numbers are a series and a level, unless something in the file has that name.
        is_own = choice.array and NUMBERS.fullmatch(choice.array) and found(file, choice.array) is not None
        try:
            if not is_own and (image := open_imaris(path, file, choice) or open_bdv_hdf5(path, file, choice)):
                return image
        except (KeyError, RuntimeError):  # h5py raises these for a group that it cannot read.
            with parsing(path, KIND):
                raise
        allow(choice, path, KIND, "array")
        name = _chosen(path, file, choice.array)
        group, _, field = name.rpartition("/")
        return unpacked_in(found(file, group or "/"), field, Hdf5Source(path, name, file), path / name)


def _chosen(path: Path, file: Any, name: str | None) -> str:
    """Return the name of the dataset that is chosen, or of the only one in the chosen group."""
    with parsing(path, KIND):
        node = member(file, name or "/")
        if name and node is None:
            raise absent(name, _arrays(file)[0], path)
        if name and hasattr(node, "shape"):
            return name
        arrays, broken = _arrays(node) if hasattr(node, "keys") else ([], [])
    place = path / (name or "")
    if broken:
        message = f"{place} links to {listing(broken)}, which does not exist or cannot be opened"
        if not arrays:
            raise FileNotFoundError(message)
        warn(message)
    inside = only(arrays, place, "an HDF5 group" if name else KIND)
    return f"{name}/{inside}" if name else inside


def _arrays(group: Any) -> tuple[list[str], list[str]]:
    """List the numeric datasets, and the targets of broken links to other files.

    Lists of angles and the like are left out if there is an image.
    """
    ranks: dict[str, int] = {}
    broken: set[str] = set()

    def note(link: bytes) -> None:
        node = found(group, name := link.decode(errors="surrogateescape"))
        if node is None and (target := broken_link(group, name)):
            broken.add(target)
        elif getattr(node, "shape", None) and dtype_of(node).kind in "biufc":
            ranks[name] = node.ndim

    group.id.links.visit(note)  # `visititems_links` fails on a name that is not UTF-8.
    return sorted([name for name, rank in ranks.items() if rank > 1] or ranks), sorted(broken)
