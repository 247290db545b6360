"""Reading the entry "omero" of an OME-Zarr image, which gives each channel a name, a colour and a window."""

from typing import Any

from volmorph.channels import Channel, Channels, known, stated_channel
from volmorph.storage.formats.zarr.ome_geometry import Metadata
from volmorph.warning import warn

FILLED_IN = "volmorph_filled_in"
"""The field that repeats the values which were written only because the specification needs them. They read
as unknown, unless somebody has changed them since."""


def omero_channels(metadata: Metadata, image: Metadata, count: int, name: object) -> Channels:
    """Read the records of an image's `count` channels, from its group or else its entry of "multiscales"."""
    homes = map(_mapping, (metadata, image, image.get("metadata")))
    entries = _mapping(next((home["omero"] for home in homes if home.get("omero")), None)).get("channels")
    if not isinstance(entries, list) or not (channels := known(_read(_mapping(each)) for each in entries)):
        return ()
    if len(channels) != count:
        warn(
            f"{name} has {count} channel{'s' * (count != 1)}, but its omero metadata describes "
            f"{len(channels)}, so their names, colours and windows are not read; name them with channels="
        )
        return ()
    return channels


def _read(entry: Metadata) -> Channel:
    made_up = _mapping(entry.get(FILLED_IN))
    own = {key: value for key, value in entry.items() if made_up.get(key) != value}
    window = _mapping(own.get("window"))
    name = own.get("label") if own.get("label") not in (None, "") else own.get("name")
    return stated_channel(name, own.get("color"), (window.get("start"), window.get("end")))


def _mapping(value: Any) -> Metadata:
    return value if isinstance(value, dict) else {}
