"""The files that operating systems, viewers and killed writers leave in folders, and that nobody misses."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from volmorph.storage.files.lock import has_ended
from volmorph.storage.files.paths import SCRATCH
from volmorph.storage.files.places import DRAFT, Place, remove_tree

_FOLDERS = re.compile(
    r"\.AppleDouble|@eaDir|\.@__thumb|\.ipynb_checkpoints",  # macOS, Synology, QNAP, Jupyter
    re.IGNORECASE,
)
_FILES = re.compile(
    "|".join(
        [
            r"\.DS_Store|\._.*|\.localized|Icon\r",  # macOS
            r"(eh)?thumbs\.db(:encryptable)?|desktop\.ini|.*[:\uf03a]Zone\.Identifier",  # Windows
            r"\.directory|\.nfs[0-9a-f]+|\.fuse_hidden[0-9a-f]+|\.smbdelete\w+",  # Linux
            r".*\.bfmemo|.*\.aux\.xml",  # Bio-Formats, GDAL
            r"(zarr\.json|\.z[a-z]+)~|\.(zarr\.json|z[a-z]+)\.sw[a-p]",  # editors that opened the metadata
            rf"\.[0-9a-f]{{16}}{re.escape(DRAFT)}|.*\.[0-9a-f]{{32}}\.partial|.*\.__lock",  # killed writers
        ]
    ),
    re.IGNORECASE | re.DOTALL,
)
_CHUNK = re.compile(r"[cs\d./]+")
"""The name of a chunk. Nearly all names match it, and so skip the slower patterns."""


def without_litter(names: Iterable[str]) -> list[str]:
    """Leave out the relative paths of files that are litter, or that lie in a folder of it."""
    return [name for name in names if _CHUNK.fullmatch(name) or not _is_litter(name.split("/"))]


def entries_of(folder: Path) -> list[str]:
    """List a folder without its litter. A subfolder that is merely named like a litter file is kept."""
    with os.scandir(folder) as entries:
        return sorted(e.name for e in entries if without_litter([e.name + "/" * e.is_dir()]))


def _is_litter(parts: list[str]) -> bool:
    return bool(_FILES.fullmatch(parts[-1]) or any(map(_FOLDERS.fullmatch, parts)))


def remove_orphans(folder: Place) -> None:
    """Delete the scratch folders in it that are named after a process of this machine which has ended."""
    for scratch in filter(has_ended, folder.glob(f"{SCRATCH}*") if isinstance(folder, Path) else ()):
        remove_tree(scratch)


def remove_drafts(folder: Place) -> None:
    """Delete what a `put` that was killed has left in a folder. The caller alone writes there."""
    for draft in folder.glob(f".*{DRAFT}") if isinstance(folder, Path) else ():
        draft.unlink(missing_ok=True)
