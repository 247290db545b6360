"""`show`: slices or projections of a volume in true proportions, with what was found in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from volmorph.calibration import CHANNEL
from volmorph.ops.core.arguments import check_input, flag
from volmorph.pictures import colours, styles
from volmorph.pictures.drawing import Need, drawn
from volmorph.pictures.layers import PIXELS_PER_INCH, Composite, Layer, Legend, Objects, Values
from volmorph.pictures.levels import at_resolution_of
from volmorph.pictures.page import Page
from volmorph.pictures.points import Points
from volmorph.pictures.sections import Plane, View, aligned, channel_axis
from volmorph.pictures.wording import check_limits, check_text, check_width, with_unit
from volmorph.volume import calibration_of, shared_calibration

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from volmorph.pictures.figures import Picture


def show(
    volume: Any,
    overlay: Any = None,
    *,
    at: Mapping[str, int | str] | None = None,
    limits: Sequence[Any] | None = None,
    planes: str | Sequence[str] | None = None,
    project: str | None = None,
    composite: bool | int | str | Sequence[int | str] | None = None,
    outline: bool = False,
    opacity: float | None = None,
    overlay_limits: Sequence[float] | None = None,
    classes: Sequence[str] | Mapping[int, str] | None = None,
    points: Any = None,
    point_depth: float | str | None = None,
    colors: Mapping[str, Any] | None = None,
    cmap: str | None = None,
    colorbar: bool | str | None = None,
    ticks: bool = False,
    title: str | None = None,
    width: float | None = None,
    pyramid: bool = True,
) -> "Figure":
    """Draw three orthogonal slices in true proportions, with a scale bar. An image has one.

    Only those slices are read or computed, at the call, but a global operator first runs its passes. A
    projection reads the whole volume, block by block.

    Parameters
    ----------
    volume : array
        A `Volume`, or any other kind of array, with at least two axes.
    overlay : array, optional
        An array that is drawn on top where it is not zero: a mask in red, labels in a colour for each id, and
        other values with a colour bar. It has the same shape, but may lack the time and channel axes.
    at : mapping, optional
        Indices by the name of an axis, such as ``{"z": 40, "c": 1}``. A channel may be named. By default the
        middle of the volume, at the first time and channel.
    limits : (low, high), optional
        The values of black and white. By default they leave out half a percent of the slices at each end, or
        a tenth as much of a projection. A composite takes one pair or a pair for each channel, and by default
        the windows that the file states.
    planes : str or sequence of str, optional
        The planes to draw, such as ``"yx"`` or ``["yx", "zx"]``. By default all three.
    project : {"max", "min", "mean"}, optional
        Draw this projection through the whole depth in place of each slice. Of labels and of an overlay, the
        maximum is drawn.
    composite : bool, int, str or a sequence of them, optional
        The names or numbers of the channels to add up in their colours, with a legend. True stands for all.
    outline : bool
        Whether masks and labels are drawn as thin outlines, which leave the grey values visible.
    opacity : float, optional
        The opacity of the overlay, from 0 to 1.
    overlay_limits : (low, high), optional
        The ends of the overlay's colour bar. With them, even integers are drawn as values.
    classes : sequence of str or mapping, optional
        The names of the classes from 0 on, or a mapping such as ``{1: "pore"}``, for a legend. They are those
        of the overlay if there is one, and else of the volume.
    points : table, optional
        Points to mark with rings: a table of `find_peaks` or `measure`, the junctions of `skeleton_graph`,
        the path of such a table, or an array with a row of indices for each point. They count from the first
        voxel of `volume`, so those of a crop belong over that crop.
    point_depth : number or str, optional
        How far from a slice a point may lie, in voxels or with a unit; by default 2. A projection shows all.
    colors : mapping, optional
        Colours by the name of a class or a channel, or for ``"overlay"`` or ``"points"``, as in
        ``{"overlay": "cyan"}``.
    cmap : str, optional
        The name of a colour map of matplotlib, for an overlay of values, or else for the volume.
    colorbar : bool or str, optional
        Whether those values have a colour bar, or its label. By default there is one for an overlay of
        values, for distances and with `cmap`. A distance that an operator gave is labelled with its unit.
    ticks : bool
        Whether the axes show positions with their unit, in place of the scale bar.
    title : str, optional
        A line above the panels.
    width : float, optional
        The width of the figure in inches, such as 3.5 for a column of a paper. The text keeps its size.
    pyramid : bool
        Whether a large OME-Zarr is drawn from the coarsest of its levels that fills the panels.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook draws it. In a script, call its ``savefig``, or ``matplotlib.pyplot.show``.

    See Also
    --------
    plot_histogram, plot_distribution, plot_profile, project

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.arange(512).reshape(8, 8, 8) % 7, spacing="2um")
    >>> figure = volmorph.show(scan, scan > 3, outline=True, planes="yx", ticks=True)
    >>> figure.axes[0].get_xlabel()
    'x (µm)'
    """
    return drawn(Scene(**locals()), with_pyplot=True)


class Scene:
    """The `Drawing` of `show`, which takes all of its arguments."""

    def __init__(self, **arguments: Any) -> None:
        given = self._given = SimpleNamespace(**arguments)
        x = check_input(given.volume, "volume")[0]
        if x.ndim < 2 or x.size == 0:
            raise ValueError(
                f"a volume of shape {x.shape} has no slice to show; it needs two axes, and voxels"
            )
        self._arrays = {"volume": x}
        self._palette, self._cmap = styles.Palette(given.colors), styles.check_cmap(given.cmap)
        self._is_outline, self._may_be_coarse = flag(given.outline, "outline"), flag(given.pyramid, "pyramid")
        self._layers: dict[str, Layer] = {}
        quantities = {"volume": styles.quantity_of(x)}
        if given.overlay is not None:
            overlay = check_input(given.overlay, "overlay")[0]
            quantities["overlay"] = styles.quantity_of(overlay)
            self._arrays["overlay"] = aligned(at_resolution_of(overlay, x), x)
            self._layers["overlay"] = self._upper_layer(overlay)
        elif given.opacity is not None or given.overlay_limits is not None:
            raise ValueError(
                "opacity and overlay_limits are those of an overlay; pass one, or leave them out"
            )
        self._layers = {"volume": self._lower_layer(x), **self._layers}
        self._view = view = self._viewed(x)
        self._points = None
        if given.points is not None:
            self._points = Points.of(
                given.points, given.point_depth, view, self._palette.get("points", "yellow")
            )
        self._palette.require_used()

        self._scaled = next((k for k in reversed(self._layers) if isinstance(self._layers[k], Values)), "")
        names = [name for layer in self._layers.values() for name in layer.names()]
        names += [self._points.name] if self._points else []
        has_ticks, bar = flag(given.ticks, "ticks"), self._bar(*quantities.get(self._scaled, ("", None)))
        captions = [self._caption(plane, has_ticks) for plane in view.planes]
        title, width = check_text(given.title, "title"), check_width(given.width)
        self._page = Page(view, captions, title, has_ticks, bar, names, width)

    def needs(self) -> dict[str, Need]:
        pixel = 1 / (self._page.inches * PIXELS_PER_INCH) if self._may_be_coarse else None
        found = {}
        for name, layer in self._layers.items():
            method = self._view.projection
            method = "max" if method and (name == "overlay" or isinstance(layer, Objects)) else method
            channels = [channel.number for channel in layer.channels] if isinstance(layer, Composite) else []
            found[name] = self._view.need(self._arrays[name], pixel, method, channels)
        return found

    def draw(self, found: Mapping[str, Any], with_pyplot: bool) -> "Picture":
        picture, canvases = self._page.start(with_pyplot)
        legends = {name: layer.paint(canvases, found[name]) for name, layer in self._layers.items()}
        entries = [entry for legend in legends.values() for entry in legend.entries]
        entries += [self._points.paint(canvases)] if self._points else []
        levels = sorted({found[name][0].level for name in self._layers} - {None})
        note = f"from pyramid level {' and '.join(map(str, levels))}" * bool(levels)
        self._page.finish(picture, canvases, legends.get(self._scaled, Legend()), entries, note)
        return picture

    def _upper_layer(self, overlay: Any) -> Layer:
        given = self._given
        is_named = given.classes is not None or self._is_outline
        if given.overlay_limits is None and (
            styles.holds_ids(overlay) or (is_named and overlay.dtype.kind != "f")
        ):
            classes = styles.classes_of(given.classes, self._palette, is_overlay=True)
            colour = None if classes else self._palette.get("overlay", colours.MASK * (overlay.dtype == bool))
            opacity = styles.check_opacity(given.opacity, 1 if self._is_outline else 0.6)
            return Objects(opacity, self._is_outline, colour, classes)
        if is_named:
            raise ValueError(
                "outline and classes need a mask or labels, but the overlay is drawn as values; pass one "
                "such as overlay > 0, without overlay_limits"
            )
        limits = (
            None if given.overlay_limits is None else check_limits(given.overlay_limits, "overlay_limits")
        )
        return Values(self._cmap, limits, opacity=styles.check_opacity(given.opacity, 0.9))

    def _lower_layer(self, x: Any) -> Layer:
        given, is_alone = self._given, not self._layers
        # A projection is mostly looked at for its few bright spots, and no distance is an outlier.
        clipped = 0 if styles.quantity_of(x)[0] else 0.5 if given.project is None else 0.05
        is_named = is_alone and (given.classes is not None or self._is_outline)
        if given.composite is not None and given.composite is not False and not is_named:
            return styles.composite_of(x, given.composite, given.limits, self._palette, clipped)
        if is_named and (x.dtype.kind == "f" or given.composite or given.limits is not None):
            raise ValueError("outline and classes need a mask or labels; pass them as the overlay")
        cmap = None if isinstance(self._layers.get("overlay"), Values) else self._cmap
        if is_named or (calibration_of(x).is_labels and given.limits is None and cmap is None):
            classes = styles.classes_of(given.classes if is_alone else None, self._palette, is_overlay=False)
            return Objects(
                1, is_alone and self._is_outline, colours.MASK if x.dtype == bool else None, classes
            )
        return Values(cmap, None if given.limits is None else check_limits(given.limits), clipped)

    def _viewed(self, x: Any) -> View:
        given, own = self._given, calibration_of(x)
        # A plain array is drawn with the spacing of its overlay.
        shared = shared_calibration(list(self._arrays.values()), x.shape)
        calibration = shared if shared and (shared.names == own.names or own.is_plain) else own
        view = View.of(x.shape, calibration, given.at, given.planes, given.project)
        axis = channel_axis(calibration)
        if axis is None or not isinstance(self._layers["volume"], Composite):
            return view
        if any(axis in plane for plane in view.planes):
            raise ValueError(f"composite needs two axes of space, but the volume has {', '.join(own.names)}")
        return replace(view, merged=(axis,))

    def _bar(self, name: str, unit: str | None) -> str | None:
        """Return the label of the colour bar, or None if there is to be none."""
        asked = self._given.colorbar
        if not self._scaled and (asked or self._cmap):
            raise ValueError("colorbar and cmap need values, but this picture has only labels or a composite")
        if isinstance(asked, str):
            return asked if asked.endswith((")", "]")) else with_unit(asked, unit)
        is_usual = self._scaled == "overlay" or bool(self._cmap or name)
        return with_unit(name, unit) if (is_usual if asked is None else flag(asked, "colorbar")) else None

    def _caption(self, plane: Plane, has_ticks: bool) -> str:
        view, names = self._view, self._view.calibration.names
        channels, overlay = calibration_of(self._arrays["volume"]).channels, self._arrays.get("overlay")
        places = []
        for k, index in enumerate(view.point):
            is_whole = k in view.merged and (overlay is None or overlay.shape[k] == 1)
            if k == plane.depth and view.projection:
                places.append(f"{view.projection} along {names[k]}")
            elif k not in plane[:2] and view.shape[k] > 1 and not is_whole:
                name = channels[index].name if channels and names[k] == CHANNEL else None
                places.append(f"{names[k]} = {name or index}")
        arrows = "" if has_ticks else f"{names[plane.across]} → {names[plane.down]} ↓   "
        return (arrows + ", ".join(places)).rstrip()
