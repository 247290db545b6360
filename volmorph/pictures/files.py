"""A picture as a PNG, SVG or PDF file. A recipe's preview holds its key in the file's own metadata."""

import io
import re
from typing import TYPE_CHECKING, Any

from volmorph.ops.core.arguments import real_number
from volmorph.storage.files.places import Place, read

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture

_ENDS = {"png": b"IEND\xaeB`\x82", "svg": b"</svg>", "pdf": b"%%EOF"}
"""The formats, and the last bytes of a whole file in each."""
_MARK = "volmorph preview "
_MOST_PIXELS = 2**27
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "volmorph", "pdf.fonttype": 42, "savefig.bbox": None}
"""Text stays text that an editor can change, and equal pictures give equal bytes."""


def check_format(path: str) -> str:
    if (suffix := path.rpartition(".")[2].lower()) not in _ENDS:
        raise ValueError(f"cannot save a picture to {path}: its name must end in .png, .svg or .pdf")
    return suffix


def check_dpi(dpi: Any) -> float | None:
    if dpi is not None and not 30 <= real_number(dpi, "dpi") <= 1200:
        raise ValueError(f"dpi={dpi!r} must be from 30 to 1200")
    return None if dpi is None else float(dpi)


def encoded(picture: "Picture", name: str, dpi: float | None = None, key: str | None = None) -> bytes:
    """Return a file of the format that its name tells. In SVG and PDF, only the images have a `dpi`."""
    from matplotlib import rc_context

    suffix, buffer = check_format(name), io.BytesIO()
    dpi = dpi or (150 if suffix == "png" else 300)
    if picture.get_size_inches().prod() * dpi**2 > _MOST_PIXELS:
        raise ValueError(f"at dpi={dpi:g} the picture has over {_MOST_PIXELS:,} pixels; lower dpi or width")
    metadata: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}[suffix]
    if key is not None:
        metadata["Subject" if suffix == "pdf" else "Description"] = _MARK + key
    with rc_context(_STYLE):
        picture.savefig(buffer, format=suffix, dpi=dpi, metadata=metadata)
    return buffer.getvalue()


def key_in(file: Place) -> str | None:
    """Return the key of a preview, which is empty if the file is cut short. Any other file has None."""
    data = read(file) or b""
    if not (found := re.search(_MARK.encode() + rb"(v2-[0-9a-f]{32}|)", data)):
        return None
    return found[1].decode() if data.rstrip().endswith(_ENDS[check_format(file.name)]) else ""
