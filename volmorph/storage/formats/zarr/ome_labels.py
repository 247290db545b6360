"""The `labels` group of an OME-Zarr image: its list of label images, and the consolidated copies of those.

A label image is published like any image, and listed afterwards, so the list never names one that is not
whole. Each file is changed under its own lock, so that jobs which add other labels lose no name.
"""

import functools
import json
from collections.abc import Iterator
from typing import Any

from volmorph.storage.base.fingerprint import attributes_of, levels_of, metadata_of
from volmorph.storage.files.places import Place, read
from volmorph.storage.formats.zarr import consolidated
from volmorph.storage.formats.zarr.ome_reader import labels_in, metadata_in
from volmorph.storage.formats.zarr.ome_writer import ZARR_FORMATS
from volmorph.storage.publish.small_file import change_file


class LabelsGroup:
    """The `labels` group of one image, which need not exist yet."""

    def __init__(self, image: Place, version: str) -> None:
        self._image, self._version, self._format = image, version, ZARR_FORMATS[version]
        self._place = image / "labels"
        self._file = self._place / ("zarr.json" if self._format == 3 else ".zattrs")

    def check(self) -> None:
        """Raise if a name cannot be added without harm to what is there."""
        other = ".zgroup" if self._format == 3 else "zarr.json"
        if metadata_of(self._place) is not None or levels_of(self._place) or self._place.is_file():
            fault = "holds something other than a list of label images"
        elif read(self._place / other) is not None and (self._format == 2 or read(self._file) is None):
            fault = "is in another zarr format than its image"
        else:
            self._with_name("", read(self._file))
            return
        raise FileExistsError(
            f"cannot add labels to {self._image}: {self._place} {fault}; move it away first"
        )

    def enter(self, name: str) -> None:
        """List a label image that is whole. Nothing is written if it is listed and all copies are fresh."""
        if self._format == 3:  # the list and the group's own copy are in one file
            change_file(self._file, functools.partial(self._refreshed, self._place, "", name, True))
        change_file(self._file, functools.partial(self._with_name, name))
        if self._format == 2:  # last, since a group without a list would be invalid
            change_file(self._place / ".zgroup", lambda text: None if text else _text({"zarr_format": 2}))
        self._refresh(name, True)

    def withdraw(self, name: str) -> None:
        """Take a label image out of the copies, which would describe its successor wrongly until `enter`."""
        if name in labels_in(self._image):
            self._refresh(name, False)

    def _refresh(self, name: str, is_shown: bool) -> None:
        for file, prefix in consolidated.copies_above(self._place, self._format):
            change_file(file, functools.partial(self._refreshed, file.parent, prefix, name, is_shown))

    def _with_name(self, name: str, text: bytes | None) -> bytes | None:
        """Return the group's file with one more name in its list, or None if it has that name."""
        empty: Any = {"zarr_format": 3, "node_type": "group"} if self._format == 3 else {}
        try:
            document = empty if text is None else {**json.loads(text)}
            attributes = document.setdefault("attributes", {}) if self._format == 3 else document
            names = metadata_in(attributes).get("labels", [])
            if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
                raise ValueError(f"its list is {names!r}")
            if name in names:
                return None
            if self._format == 3:
                attributes = attributes.setdefault("ome", {})
                attributes.setdefault("version", self._version)  # ome-zarr-py leaves it out
            attributes["labels"] = [*names, name]
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"cannot add labels to {self._image}: {self._file} is damaged ({error}); mend or remove it"
            ) from None
        return _text(document)

    def _refreshed(
        self, root: Place, prefix: str, name: str, is_shown: bool, text: bytes | None
    ) -> bytes | None:
        """Return a file's text with its consolidated copy brought up to date, or None if it is up to date.

        The label image `name` is in the copy only if `is_shown`.
        """
        document = json.loads(text or "null")
        if (copy := consolidated.copy_in(document)) is None:
            return None
        group, node_of = prefix.rstrip("/"), functools.partial(consolidated.node_of, zarr_format=self._format)
        if (image := group.rpartition("/")[0]) and image not in map(node_of, copy):
            return None
        old = {key: file for key, file in copy.items() if f"{node_of(key)}/".startswith(prefix)}
        nodes = {group, *map(node_of, old), *(prefix + node for node in self._nodes(name))}
        shown = [node for node in nodes if is_shown or not f"{node}/".startswith(f"{prefix}{name}/")]
        new = consolidated.documents_of(root, shown, self._format)
        if not is_shown:
            own = new.get(f"{prefix}.zattrs") if self._format == 2 else new.get(group, document)["attributes"]
            if name in (names := metadata_in(own or {}).get("labels", [])):
                names.remove(name)
        if consolidated.attributes_in(old, self._format) == consolidated.attributes_in(new, self._format):
            return None
        consolidated.replace_in(copy, old, new)
        return _text(document)

    def _nodes(self, name: str) -> Iterator[str]:
        """Yield the paths of the listed label images and one more, of their levels, and of all between."""
        for each in {name, *labels_in(self._image)}:
            for path in (each, *(f"{each}/{level}" for level in levels_of(self._place / each))):
                parts = path.split("/")
                yield from ("/".join(parts[:n]) for n in range(1, len(parts) + 1))


def image_holding(place: Place) -> Place | None:
    """Return the image in whose `labels` group a place lies directly, or None."""
    try:
        is_image = place.parent.name == "labels" and metadata_in(attributes_of(place.parent.parent)).get(
            "multiscales"
        )
    except OSError:  # what lies around an output may be out of reach
        return None
    return place.parent.parent if is_image else None


def _text(document: Any) -> bytes:
    return json.dumps(document, indent=2).encode()
