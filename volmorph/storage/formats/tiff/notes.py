"""What volmorph notes in a TIFF's Software tag, since neither ImageJ nor OME has a place for it.

The notes give the kind of values, and all axes' letters if one has the length 1. A program that saves the
file again drops or replaces the tag, so the notes do not outlive the voxels that they describe.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from volmorph.calibration import Holds

if TYPE_CHECKING:
    from tifffile import TiffPage

_NOTES = re.compile(r"volmorph(?:, axes (T?Z?C?YXS?))?(?:, holds (grey|labels))?")


def software_tag(letters: str | None, holds: Holds) -> str | None:
    """Return the tag, or None if there is nothing to note."""
    notes = [f"{key} {value}" for key, value in (("axes", letters), ("holds", holds)) if value]
    return ", ".join(["volmorph", *notes]) if notes else None


def notes_in(page: TiffPage) -> tuple[str | None, Holds]:
    """Return the noted letters of the axes and the noted kind of values, each None if it is absent."""
    found: Any = _NOTES.fullmatch(str(page.keyframe.software))
    return (found[1], found[2]) if found else (None, None)
