"""Three orthogonal slices in true proportions, with a scale bar."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volmorph.calibration import Axis, Calibration
from volmorph.ops.core.arguments import check_input, per_axis, real_number
from volmorph.pictures import colours
from volmorph.pictures.sections import Section, sections
from volmorph.units import is_length, ratio, symbol
from volmorph.volume import calibration_of, shared_calibration
from volmorph.warning import printable

# In inches.
_WIDTH, _HEIGHT, _MARGIN, _GAP, _TITLE, _LEAST_WIDTH, _COLOUR_BAR = 10.0, 5.0, 0.1, 0.15, 0.3, 1.3, 0.9
_OPACITY = 0.6


def show(
    volume: Any,
    overlay: Any = None,
    *,
    at: Mapping[str, int] | None = None,
    limits: Sequence[float] | None = None,
) -> Any:
    """Draw three orthogonal slices in true proportions, with a scale bar. An image has one.

    Only those slices are read or computed, but a global operator first runs its passes.

    Parameters
    ----------
    volume : array
        A `Volume`, or any other kind of array, with at least two axes.
    overlay : array, optional
        Drawn over it where it is not zero: a mask in red, integers as labels, and floats with a colour bar.
        It has the same shape, but may lack the time and channel axes.
    at : mapping, optional
        Indices by the name of an axis, such as ``{"z": 40, "c": 1}``. By default the middle of the volume, at
        the first time and channel.
    limits : (low, high), optional
        The values of black and white. By default they leave out half a percent of the slices at each end.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook draws it. In a script, call its ``savefig``, or ``matplotlib.pyplot.show``.
    """
    return draw_slices(volume, overlay, at, limits, with_pyplot=True)


def draw_slices(volume: Any, overlay: Any, at: Any, limits: Any, with_pyplot: bool) -> Any:
    from volmorph.pictures.figures import new_picture

    x, _ = check_input(volume, "volume")
    if x.ndim < 2 or x.size == 0:
        raise ValueError(f"a volume of shape {x.shape} has no slice to show; it needs two axes, and voxels")
    span = None if limits is None else _checked_limits(limits)
    arrays = [x] if overlay is None else [x, _aligned(check_input(overlay, "overlay")[0], x)]
    calibration = shared_calibration(arrays, x.shape) or calibration_of(x)
    found = sections(arrays, calibration, at)
    has_bar = overlay is not None and arrays[1].dtype.kind == "f"

    sizes = [_size(section, calibration) for section in found]
    inches = min(_WIDTH / sum(width for width, _ in sizes), _HEIGHT / max(height for _, height in sizes))
    places = [max(width * inches, _LEAST_WIDTH) + _GAP for width, _ in sizes]
    tallest = max(max(height for _, height in sizes) * inches, 1.0 if has_bar else 0.0)
    whole = (sum(places) - _GAP + 2 * _MARGIN + has_bar * _COLOUR_BAR, tallest + 2 * _TITLE + _MARGIN)
    picture = new_picture(whole, with_pyplot)

    def add(left: float, width: float, height: float) -> Any:
        box = (left / whole[0], 1 - (_TITLE + height) / whole[1], width / whole[0], height / whole[1])
        return picture.add_axes(box)

    panels = [add(_MARGIN + sum(places[:k]), w * inches, h * inches) for k, (w, h) in enumerate(sizes)]
    drawn = _draw_layers(panels, found, sizes, span, calibration_of(x).is_labels)
    if has_bar:
        picture.colorbar(drawn, cax=add(_MARGIN + sum(places), 0.15, tallest))
    _draw_scale(panels[0], found[0].across, sizes[0][0], inches)
    return picture


def _checked_limits(limits: Any) -> tuple[float, float]:
    low, high = (float(real_number(limit, "limits")) for limit in per_axis(limits, 2, "limits"))
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"limits={limits!r} must be two finite numbers, the lower first")
    return low, high


def _aligned(overlay: Any, x: Any) -> Any:
    """The overlay, checked, with the axes of `x`."""
    spatial = calibration_of(x).spatial
    kept = spatial if overlay.ndim == len(spatial) else range(max(x.ndim - overlay.ndim, 0), x.ndim)
    if len(kept) == overlay.ndim:
        aligned = overlay[tuple(slice(None) if k in kept else None for k in range(x.ndim))]
        if all(
            aligned.shape[k] == n or (aligned.shape[k] == 1 and not (k in spatial and k in kept))
            for k, n in enumerate(x.shape)
        ):
            return aligned
    raise ValueError(f"overlay has shape {overlay.shape}, but the volume has shape {x.shape}")


def _size(section: Section, calibration: Calibration) -> tuple[float, float]:
    """Width and height. Among axes with a unit, one without is drawn as if its voxels were cubes."""
    known = next((axis.spacing for axis in reversed(calibration.axes) if is_length(axis.unit)), None)
    height, width = (
        n * (known if known and not is_length(axis.unit) else axis.spacing)
        for n, axis in zip(section.lengths, (section.down, section.across), strict=True)
    )
    return width, height


def _draw_layers(
    panels: list[Any],
    found: list[Section],
    sizes: list[tuple[float, float]],
    span: tuple[float, float] | None,
    is_labels: bool,
) -> Any:
    """Gives the last image that it drew."""
    black, white = span or colours.contrast([section.layers[0] for section in found])
    tops = [layer[np.isfinite(layer)] for section in found for layer in section.layers[1:]]
    least, most = (float(pick(np.concatenate([[0], *tops]))) for pick in (np.min, np.max))
    for panel, section, (width, height) in zip(panels, found, sizes, strict=True):
        frame = {"extent": (0, width, height, 0), "aspect": "auto", "interpolation": "nearest"}
        base, *above = section.layers
        if is_labels and span is None:
            drawn = panel.imshow(colours.of_ids(base, 1), **frame)
        else:
            grey = np.clip(base.astype(np.float64), black, white)
            drawn = panel.imshow(
                grey, cmap="gray", vmin=black, vmax=white, **frame | {"interpolation": "antialiased"}
            )
        for layer in above:
            if layer.dtype.kind == "f":
                values = np.ma.masked_equal(np.clip(layer.astype(np.float64), least, most), 0)
                drawn = panel.imshow(values, cmap="plasma", vmin=least, vmax=most, alpha=0.9, **frame)
            else:
                drawn = panel.imshow(colours.of_ids(layer, _OPACITY), **frame)
        title = f"{section.across.name} → {section.down.name} ↓" + (
            f"   {section.fixed}" * bool(section.fixed)
        )
        panel.set_title(printable(title), loc="left", fontsize=9, parse_math=False)
        panel.set(xticks=[], yticks=[], facecolor="black")
    return drawn


def _draw_scale(panel: Any, axis: Axis, width: float, inches: float) -> None:
    """Below the first panel, where it hides nothing. All panels have its scale."""
    from matplotlib.lines import Line2D
    from matplotlib.transforms import ScaledTranslation

    most = max(width / 4, 0.5 / inches)
    power = 10.0 ** math.floor(math.log10(most))
    length = next((step * power for step in (5, 2) if step * power <= most), power)
    below = panel.get_xaxis_transform() + ScaledTranslation(0, -_TITLE / 2, panel.figure.dpi_scale_trans)
    panel.add_artist(
        Line2D(
            [0, length], [0, 0], lw=3, color="black", solid_capstyle="butt", transform=below, clip_on=False
        )
    )
    panel.text(
        length + 0.08 / inches, 0, _length_text(length, axis), va="center", fontsize=9, transform=below
    )


def _length_text(length: float, axis: Axis) -> str:
    if axis.unit is None or not is_length(axis.unit):
        return f"{length:g} voxel{'s' * (length != 1)}" if axis.spacing == 1 else f"{length:g}"
    unit = axis.unit
    if not 1 <= length < 1000 and unit != "inch":
        usual = ("meter", "millimeter", "micrometer", "nanometer")
        unit = next((other for other in usual if length * ratio(axis.unit, other) >= 0.999), unit)
    return f"{length * ratio(axis.unit, unit):g} {symbol(unit)}"
