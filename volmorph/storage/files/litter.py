"""The files that operating systems, viewers and killed writers leave in folders, and that nobody misses."""

import re
from collections.abc import Iterable
from pathlib import Path

from volmorph.storage.files.places import DRAFT, Place

_LITTER = re.compile(
    "|".join(
        [
            r"\.DS_Store|\._.*|\.AppleDouble|\.localized|Icon\r",  # macOS
            r"(eh)?thumbs\.db(:encryptable)?|desktop\.ini|.*[:\uf03a]Zone\.Identifier",  # Windows
            r"\.directory|\.nfs[0-9a-f]+|\.fuse_hidden[0-9a-f]+|\.smbdelete\w+",  # Linux
            r"@eaDir|\.@__thumb",  # Synology and QNAP
            r"\.ipynb_checkpoints|.*\.bfmemo|.*\.aux\.xml",  # Jupyter, Bio-Formats, GDAL
            r"(zarr\.json|\.z[a-z]+)~|\.(zarr\.json|z[a-z]+)\.sw[a-p]",  # editors that opened the metadata
            rf"\.[0-9a-f]{{16}}{re.escape(DRAFT)}|.*\.[0-9a-f]{{32}}\.partial|.*\.__lock",  # killed writers
        ]
    ),
    re.IGNORECASE | re.DOTALL,
)
_CHUNK = re.compile(r"[cs\d./]+")
"""Nearly all names are such, and are passed quickly."""


def without_litter(names: Iterable[str]) -> list[str]:
    """Leave out the relative paths that are litter, or that lie in a folder of it."""
    return [n for n in names if _CHUNK.fullmatch(n) or not any(map(_LITTER.fullmatch, n.split("/")))]


def remove_drafts(folder: Place) -> None:
    """Delete what a `put` that was killed has left in a folder. The caller alone writes there."""
    for draft in folder.glob(f".*{DRAFT}") if isinstance(folder, Path) else ():
        draft.unlink(missing_ok=True)
