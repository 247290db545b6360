"""The order of the frames of a DICOM series, and the even grid that they must lie on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, TIME, Calibration
from volmorph.storage.base.directions import placement
from volmorph.storage.base.opening import RefusalError
from volmorph.storage.formats.dicom.header import Frame, Header, normal_of

_UNIT = "millimeter"
_ROUNDING = 0.06
"""The millimetres by which a position may be off because it was written with few digits."""


class Slice(NamedTuple):
    header: Header
    frame: Frame

    def __str__(self) -> str:
        name = self.header.path.name
        return f"frame {self.frame.number} of {name}" if len(self.header.frames) > 1 else name


class Stack(NamedTuple):
    slices: list[Slice]
    calibration: Calibration
    """The calibration of the stack, which has a depth axis even for one slice."""
    caveats: tuple[str, ...]


def stacked(headers: Sequence[Header]) -> Stack:
    """Order the frames of one series. It raises RefusalError unless they make one volume."""
    slices = [Slice(header, frame) for header in headers for frame in header.frames]
    _require_alike(slices, "pixels", lambda each: each.header.pixels)
    _require_alike(slices, "pixel spacings", lambda each: each.frame.spacing, rtol=1e-3)
    _require_alike(slices, "orientations", lambda each: each.frame.orientation, atol=1e-4)
    header, frame = slices[0]
    caveats = tuple({caveat: None for each in headers for caveat in each.caveats})
    unplaced = [each for each in slices if not (each.frame.position and each.frame.orientation)]
    if unplaced and len(unplaced) < len(slices) and len(headers) > 1:
        raise RefusalError(
            f"has slices with a position, but {unplaced[0]} has none; leave it out with a glob"
        )

    names, units = ["z", "y", "x"], [_UNIT] * 3
    spacing: list[float | None] = [frame.depth and abs(frame.depth), *(frame.spacing or (None, None))]
    origin, directions, sides = [None] * 3, [1] * 3, ""
    if not unplaced:
        assert frame.orientation
        slices, step = _by_position(slices, np.array(normal_of(frame.orientation)))
        if len(slices) > 1:
            spacing[0] = float(f"{np.linalg.norm(step):.7g}")
        # A position without a pixel spacing would be in another unit than the steps from it.
        start = slices[0].frame.position if frame.spacing else None
        steps = [step, frame.orientation[3:], frame.orientation[:3]]
        origin, directions, more, sides = placement(steps, start or [None] * 3, "LPS")
        caveats += more
    elif len(headers) > 1:
        slices = _by_instance(slices)
        caveats += ("gives its slices no positions, so they are ordered by their instance numbers",)
    elif header.interval:
        names[0], spacing[0], units[0] = TIME, header.interval, "millisecond"
    colour = [None] * (header.pixels.samples > 1)
    calibration = Calibration.stated(
        names + [CHANNEL] * len(colour),
        [*spacing, *colour],
        [*units, *colour],
        [*origin, *colour],
        directions=[*directions, *colour],
        sides=dict(zip(names, sides, strict=False)),
    )
    return Stack(slices, calibration, caveats)


def _require_alike(
    slices: list[Slice], what: str, fact: Callable[[Slice], Any], rtol: float = 0, atol: float = 0
) -> None:
    first = fact(slices[0])
    for each in slices:
        own = fact(each)
        if own != first and not (own and first and np.allclose(own, first, rtol=rtol, atol=atol)):
            raise RefusalError(
                f"has slices with different {what}: {slices[0]} has {first or 'none'}, but {each} has "
                f"{own or 'none'}; leave a localizer out with a glob, or split the series with dcm2niix"
            )


def _by_position(slices: list[Slice], normal: NDArray[np.float64]) -> tuple[list[Slice], NDArray[np.float64]]:
    """Return the slices in the direction of their normal, and the vector from each to the next."""
    slices = sorted(slices, key=lambda each: np.dot(each.frame.position or (), normal))
    if len(slices) == 1:
        return slices, normal
    positions = np.array([each.frame.position for each in slices])
    gaps = np.diff(positions @ normal)
    if gaps[k := int(gaps.argmin())] <= 1e-3 * gaps.max():
        raise RefusalError(
            f"has several slices at one position, such as {slices[k]} and {slices[k + 1]}; remove copies, "
            "or split times and echoes with a glob or with dcm2niix"
        )
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    errors = np.linalg.norm(positions - positions[0] - np.outer(range(len(slices)), step), axis=1)
    length = float(np.linalg.norm(step))
    if errors.max() > np.clip(_ROUNDING, 0.01 * length, 0.1 * length):
        moves = np.diff(positions, axis=0)
        usual = moves[np.argsort(gaps)[(len(gaps) - 1) // 2]]
        k = int(np.linalg.norm(moves - usual, axis=1).argmax())
        raise RefusalError(
            f"has uneven steps: {np.linalg.norm(moves[k]):.6g} mm from {slices[k]} to {slices[k + 1]}, but "
            f"{np.linalg.norm(usual):.6g} mm elsewhere; restore any missing slice, open an even part with a "
            "glob, or resample the series with 3D Slicer or dcm2niix"
        )
    return slices, step


def _by_instance(slices: list[Slice]) -> list[Slice]:
    numbers: dict[Path, int | None] = {each.header.path: each.header.instance for each in slices}
    known = sorted({number for number in numbers.values() if number is not None})
    if len(known) < len(numbers) or len(set(np.diff(known))) > 1:
        raise RefusalError(
            "gives its slices no positions, and their instance numbers are absent, repeated or uneven, so "
            "their order is unknown; restore any missing slice, or export the series as numbered TIFF files"
        )
    return sorted(slices, key=lambda each: each.header.instance or 0)
