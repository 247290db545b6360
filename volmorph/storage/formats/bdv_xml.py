"""What BigDataViewer's XML says: the setups and times, and where each view lies in space.

A *setup* is one channel of one tile, angle and illumination, and a *view* is a setup at one time.
"""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Calibration
from volmorph.storage.base.opening import RefusalError, listing, parsing
from volmorph.units import unit_named
from volmorph.warning import warn

_LOADERS = {"bdv.hdf5": "hdf5", "bdv.n5": "n5"}
_PLACES = ("tile", "angle", "illumination")
_HEAD_BYTES = 4096


class Setup(NamedTuple):
    number: int
    times: tuple[int, ...]
    """The times at which it has a view."""
    name: str = ""
    channel: str | None = None
    place: str = ""
    """Its tile, angle and illumination, in words."""
    size: tuple[float, ...] = ()
    voxel: tuple[float, ...] = ()
    """The size of a voxel along x, y and z, if it is given."""
    unit: str | None = None


class Header(NamedTuple):
    path: Path
    container: Path
    is_n5: bool
    times: list[int]
    setups: list[Setup]
    registrations: dict[tuple[int, int], NDArray[Any]]
    """By time and setup, the 4 x 4 matrix that takes a voxel's x, y and z to the world."""

    def registration(self, time: int, setup: Setup) -> NDArray[Any]:
        return self.registrations.get((time, setup.number), np.eye(4))


def read_header(path: Path) -> Header:
    with parsing(path, "BigDataViewer XML"):
        root = ElementTree.parse(path).getroot()
        sequence = _child(root, "SequenceDescription")
        loader = _child(sequence, "ImageLoader")
        if (kind := loader.get("format")) not in _LOADERS:
            raise RefusalError(
                f"keeps its voxels in the format {kind!r}, which volmorph does not read through the XML; "
                "open the files that it names, or resave it as HDF5 or N5 in BigStitcher"
            )
        base = _path(path.parent, root.find("BasePath"))
        container = _path(base, _child(loader, _LOADERS[kind]))
        times = _times(_child(sequence, "Timepoints"))
        missing = {_view(each) for each in sequence.iterfind("MissingViews/*")}
        names = {
            each.findtext("id"): each.findtext("name") or ""
            for each in sequence.iterfind("ViewSetups/Attributes[@name='channel']/*")
        }
        setups = [_setup(each, times, missing, names) for each in sequence.iterfind("ViewSetups/ViewSetup")]
        registrations = {
            _view(each): functools.reduce(np.matmul, map(_matrix, each.iter("affine")), np.eye(4))
            for each in root.iterfind("ViewRegistrations/ViewRegistration")
        }
    return Header(path, container, kind == "bdv.n5", times, sorted(setups), registrations)


def header_beside(container: Path) -> Header | None:
    """Find the XML of a container in its folder: the one of the same name, or else the only one."""
    namesake, headers = container.with_suffix(".xml"), []
    for path in dict.fromkeys([namesake, *sorted(container.parent.glob("*.xml"))]):
        try:
            with contextlib.suppress(OSError), path.open("rb") as file:
                if b"<SpimData" in file.read(_HEAD_BYTES):
                    if (header := read_header(path)).container.samefile(container):
                        headers.append(header)
                    elif path == namesake:
                        warn(f"{path} describes {header.container}, so {container} is read without it")
        except ValueError as error:
            if path == namesake:
                warn(f"{container} is read without its voxel size, because {error}")
        if headers and path == namesake:
            break
    if len(headers) > 1:
        names = listing([header.path.name for header in headers])
        warn(f"{container} is read without its voxel size, because several files give one; open one: {names}")
    return headers[0] if len(headers) == 1 else None


def space_of(header: Header, setup: Setup, times: list[int]) -> Calibration:
    """Return the calibration of a setup's finest level, and warn of a registration that it cannot hold.

    The world is measured in the unit of the voxel size, or in the least side of a voxel.
    """
    matrix, *later = (header.registration(time, setup) for time in times)
    scale, shift = matrix.diagonal()[:3], matrix[:3, 3]
    is_upright = (scale > 0).all() and np.allclose(matrix[:3, :3], np.diag(scale), atol=1e-6 * scale.max())
    voxel = np.array(setup.voxel or (1, 1, 1), float)
    if is_upright and not setup.unit and (voxel == 1).all():
        voxel = scale
    sides = {
        1,
        voxel.min(),
        voxel[0],
        min((side for each in header.setups for side in each.voxel), default=1),
    }
    is_applied = is_upright and (
        (scale == 1).all() or any(np.allclose(scale * side, voxel, rtol=1e-3, atol=0) for side in sides)
    )
    if not is_applied:
        warn(
            f"{header.path} turns, mirrors, shears or scales setup {setup.number} by a registration, which "
            "volmorph does not apply; the voxels keep their stored grid, and the origin is 0"
        )
    elif not all(np.allclose(matrix, other) for other in later):
        warn(
            f"{header.path} has registrations that move setup {setup.number} from time to time, which "
            "volmorph does not apply; the origin is that of the first time"
        )
    origin = shift / scale * voxel if is_applied else np.zeros(3)
    return Calibration.stated("zyx", voxel[::-1].tolist(), [setup.unit] * 3, origin[::-1].tolist())


def _child(parent: Element, tag: str) -> Element:
    if (child := parent.find(tag)) is None:
        raise ValueError(f"<{parent.tag}> has no <{tag}>")
    return child


def _path(base: Path, element: Element | None) -> Path:
    text = "" if element is None else (element.text or "").strip()
    return base / text.replace("\\", "/").removeprefix("file:")


def _view(element: Element) -> tuple[int, int]:
    return int(element.attrib["timepoint"]), int(element.attrib["setup"])


def _numbers(text: str | None) -> tuple[float, ...]:
    return tuple(map(float, (text or "").split()))


def _matrix(element: Element) -> NDArray[Any]:
    return np.reshape([*_numbers(element.text), 0, 0, 0, 1], (4, 4))


def _times(element: Element) -> list[int]:
    """Read a range, a list, or a pattern such as "0, 5-7, 10-30:10", which is time 0 if it is empty."""
    if element.get("type") == "range":
        first, last = (int(_child(element, tag).text or "") for tag in ("first", "last"))
        return list(range(first, last + 1))
    if element.get("type") == "list":
        return sorted(int(each.text or "") for each in element.iterfind("*/id"))
    times: set[int] = set()
    for entry in ("".join(element.findtext("integerpattern", "").split()) or "0").rstrip(",").split(","):
        if not (match := re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", entry)):
            raise ValueError(f"the times {entry!r} are no number or range")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        times.update(range(first, last + 1, step) if first < last else range(first, last - 1, -step))
    return sorted(times)


def _setup(
    element: Element, times: list[int], missing: set[tuple[int, int]], names: dict[str | None, str]
) -> Setup:
    number, channel = int(_child(element, "id").text or ""), element.findtext("attributes/channel")
    places = {key: element.findtext(f"attributes/{key}") for key in _PLACES}
    if len(voxel := _numbers(element.findtext("voxelSize/size"))) not in (0, 3):
        raise ValueError(f"the voxel size of setup {number} has {len(voxel)} numbers")
    return Setup(
        number,
        tuple(time for time in times if (time, number) not in missing),
        names.get(channel) or element.findtext("name") or "",
        channel,
        ", ".join(f"{key} {value.strip()}" for key, value in places.items() if value),
        _numbers(element.findtext("size")),
        voxel,
        unit_named(element.findtext("voxelSize/unit")),
    )
