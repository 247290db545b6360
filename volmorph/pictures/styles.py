"""Chooses how a volume and its overlay are painted, from what they hold and from the options of `show`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL
from volmorph.channels import Channel
from volmorph.ops.core.arguments import real_number, whole_number
from volmorph.pictures import colours
from volmorph.pictures.colours import Colour, check_colour
from volmorph.pictures.layers import ChannelStyle, Composite, Span
from volmorph.pictures.sections import channel_axis, channel_number
from volmorph.pictures.wording import check_limits, check_text
from volmorph.volume import Volume, calibration_of, node_of

_MOST_NAMES = 32
_LENGTHS = {
    "distance_transform_edt": "distance",
    "signed_distance": "distance",
    "geodesic_distance": "geodesic distance",
    "local_thickness": "thickness",
}


class Palette:
    """The colours that the user has chosen by name. A name that nothing asks for is an error."""

    def __init__(self, given: Any) -> None:
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f'colors must map names to colours, as in {{"overlay": "cyan"}}, not {given!r}')
        self._given = {str(k): check_colour(v, f"colors[{k!r}]") for k, v in (given or {}).items()}
        self._asked: list[str] = []

    def get(self, name: str, usual: Any = None) -> Any:
        self._asked.append(name)
        return self._given.get(name) or (usual and check_colour(usual, name))

    def require_used(self) -> None:
        for name in self._given.keys() - set(self._asked):
            there = ", ".join(map(repr, self._asked)) or "nothing with a colour of its own; use cmap"
            raise ValueError(f"colors names {name!r}, but this picture has {there}")


def holds_ids(overlay: Any) -> bool:
    """Tell whether an overlay is a mask or labels. Unless it says what it holds, its dtype decides."""
    calibration = calibration_of(overlay)
    if overlay.dtype == bool or calibration.is_labels:
        return True
    return overlay.dtype.kind != "f" and not calibration.is_grey


def quantity_of(x: Any) -> tuple[str, str | None]:
    """Return the name and the unit of a volume's values, if it is a distance in the unit of its spacing."""
    lineage = node_of(x).lineage if isinstance(x, Volume) else None
    if lineage is None or lineage.name not in _LENGTHS:
        return "", None
    axes = [axis for axis in calibration_of(x).axes if not axis.is_batch]
    sampling = lineage.arguments.get("sampling", (1,) * len(axes))
    is_own = np.array_equal(sampling, [axis.spacing for axis in axes])
    unit = axes[-1].unit or ("pixel" if all(axis.spacing == 1 for axis in axes) else None)
    return _LENGTHS[lineage.name], unit if is_own else None


def check_cmap(cmap: Any) -> str | None:
    from matplotlib import colormaps

    if cmap is not None and (not isinstance(cmap, str) or cmap not in colormaps):
        raise ValueError(f"cmap={cmap!r} is not among matplotlib's colour maps; try 'viridis' or 'magma'")
    return cmap


def check_opacity(opacity: Any, usual: float) -> float:
    if opacity is not None and not 0 <= real_number(opacity, "opacity") <= 1:
        raise ValueError(f"opacity={opacity!r} must be from 0 to 1")
    return usual if opacity is None else float(opacity)


def classes_of(classes: Any, palette: Palette, is_overlay: bool) -> dict[int, tuple[str, Colour | None]]:
    """Return the name and the colour of each class. An overlay leaves class 0 clear."""
    if classes is None:
        return {}
    if not isinstance(classes, Mapping | list | tuple) or not 0 < len(classes) <= _MOST_NAMES:
        raise ValueError(
            f"classes={classes!r} must be a list of up to {_MOST_NAMES} names, from that of class 0 on, or a "
            'mapping such as {1: "pore"}'
        )
    pairs = classes.items() if isinstance(classes, Mapping) else enumerate(classes)
    # The keys of JSON are always text.
    numbered = ((int(k) if isinstance(k, str) and k.isdecimal() else k, name) for k, name in pairs)
    names = {
        whole_number(k, "a key of classes"): str(check_text(n, "a name in classes")) for k, n in numbered
    }
    usual = iter(colours.distinct(len(names.keys() - {0})))
    zero = None if is_overlay else "black"
    chosen = {k: palette.get(name, next(usual) if k else zero) for k, name in names.items()}
    return {k: (name if chosen[k] else f"{name} (clear)", chosen[k]) for k, name in names.items()}


def composite_of(x: Any, channels: Any, limits: Any, palette: Palette, clipped: float) -> Composite:
    calibration = calibration_of(x)
    if (axis := channel_axis(calibration)) is None:
        raise ValueError(
            f"composite={channels!r} needs an axis c, but the volume has {', '.join(calibration.names)}; "
            'name its axes, as in axes="czyx"'
        )
    chosen = range(x.shape[axis]) if channels is True else channels
    chosen = chosen if isinstance(chosen, list | tuple | range) else [chosen]
    if not 0 < len(chosen) <= _MOST_NAMES:
        raise ValueError(
            f"composite takes 1 to {_MOST_NAMES} channels, not {len(chosen)}; list those to draw"
        )
    numbers = [channel_number(which, calibration, x.shape) for which in chosen]
    known = calibration.channels if CHANNEL in calibration.names else ()
    records = [known[k] if known else Channel() for k in numbers]
    names = [each.name or f"channel {k}" for k, each in zip(numbers, records, strict=True)]
    usual = colours.of_channels([each.color for each in records])
    windows = _windows(limits, len(numbers)) or [_useful(each.window, x.dtype) for each in records]
    styles = zip(numbers, names, usual, windows, strict=True)
    return Composite(
        [ChannelStyle(k, n, palette.get(n, colour), span) for k, n, colour, span in styles], clipped
    )


def _windows(limits: Any, count: int) -> list[Span | None]:
    """Check the `limits` of a composite, and return a window for each channel. One pair serves all."""
    if limits is None:
        return []
    if not np.iterable(limits) or not any(each is None or np.iterable(each) for each in limits):
        return [check_limits(limits)] * count
    if len(limits := list(limits)) != count:
        raise ValueError(f"limits={limits!r} must be one pair, or a pair for each of the {count} channels")
    return [None if pair is None else check_limits(pair) for pair in limits]


def _useful(window: Span | None, dtype: np.dtype[Any]) -> Span | None:
    """Drop a window that spans the whole dtype. Writers state that by default, and it shows mostly black."""
    top = np.iinfo(dtype).max if dtype.kind in "iu" and dtype.itemsize > 1 else math.inf
    return window if window and window[1] < top else None
