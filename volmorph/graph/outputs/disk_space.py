"""Compares what a job will write with the free space of its disks.

Nobody knows beforehand how far chunks will compress, or just how many will be empty. So only an uncompressed
file on a file system that stores it as it is gives a ground to refuse, and all else at most a warning.
"""

import contextlib
import errno
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from volmorph.storage.files.places import Place
from volmorph.units import in_bytes

_PLAIN = {"ext2", "ext3", "ext4", "xfs", "tmpfs", "vfat", "exfat", "apfs", "hfs"}
"""File systems that neither compress nor grow, and that know their free space."""


@dataclass(frozen=True)
class DiskUse:
    """The space that one output, or the scratch, will take on a disk."""

    what: str
    folder: Place
    """Where it is built. What an earlier run has left there is either used or removed."""
    size: int
    """The bytes before compression."""
    is_exact: bool = False
    """Whether all of them are written as they are."""
    is_chunked: bool = True


def check_disks(uses: Iterable[DiskUse], share: float) -> list[str]:
    """Raise if these surely do not fit. Return a warning for each disk on which they may not.

    Chunked arrays are taken to have only a `share` of their files.
    """
    by_disk: dict[int, list[DiskUse]] = defaultdict(list)
    for use in uses:
        use = replace(use, size=math.ceil(use.size * share)) if use.is_chunked else use
        if isinstance(use.folder, Path):
            with contextlib.suppress(OSError):  # writing there will name the cause
                by_disk[_existing(use.folder).stat().st_dev].append(use)
    return [warning for on_one in by_disk.values() if (warning := _check(on_one))]


def _check(uses: Sequence[DiskUse]) -> str | None:
    folders = [use.folder for use in uses if isinstance(use.folder, Path)]
    where, most = _existing(folders[0]), sum(use.size for use in uses)
    try:
        usage = shutil.disk_usage(where)
    except OSError:
        return None
    # Some mounts of object stores and of networks report no size at all.
    if not usage.total or most <= usage.free or most <= usage.free + (held := _bytes_in(folders)):
        return None
    free = f"{in_bytes(usage.free)} is free on the disk of {where}"
    exact = [use for use in uses if use.is_exact]
    # The superuser may also fill the blocks that are reserved, and so not counted as free.
    if sum(use.size for use in exact) > usage.total - usage.used + held and _file_system(where) in _PLAIN:
        raise OSError(
            errno.ENOSPC,
            f"{free}, which is too little for {_listed(exact)}. A TIFF is not compressed: make room, "
            "write it to another disk, or save as zarr",
        )
    return (
        f"{free}, which may be too little for {_listed(uses)}, before compression. "
        "If the disk fills up, make room and run again"
    )


def _listed(uses: Iterable[DiskUse]) -> str:
    return " and ".join(f"{in_bytes(use.size)} of {use.what}" for use in uses if use.size)


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _bytes_in(folders: Iterable[Path]) -> int:
    """Return the space that the folders' files take up, which for a sparse file is less than its size."""
    total, distinct = 0, set(folders)
    for folder in (folder for folder in distinct if distinct.isdisjoint(folder.parents)):
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(OSError):
                    found = os.lstat(os.path.join(parent, name))
                    total += 512 * getattr(found, "st_blocks", -(-found.st_size // 512))
    return total


def _file_system(path: Path) -> str | None:
    import psutil

    path = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of several mounts at one point, the last hides the others.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else None
