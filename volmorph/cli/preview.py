"""`volmorph preview`, which has the options of `show`."""

from typing import Annotated, Any

import typer

from volmorph.cli.options import ANY_FORMAT, Engine, Opener, Overwrite, option, with_engine, with_opener
from volmorph.cli.parameters import parse_pairs, parse_value
from volmorph.cli.report import save_preview
from volmorph.cli.terminal import say
from volmorph.pictures.files import check_dpi, check_format
from volmorph.storage.publish.destination import check_file_path
from volmorph.volume import open as open_volume


@with_engine
@with_opener
def preview(
    engine: Engine,
    opener: Opener,
    src: Annotated[str, typer.Argument(metavar="SRC", help=ANY_FORMAT)],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The .png, .svg or .pdf file to write.")],
    overlay: Annotated[str | None, option("PATH", "A mask, labels or distances to draw over it.")] = None,
    at: Annotated[str | None, option("AXIS=N[,...]", "Such as z=40,c=1.  [default: the middle]")] = None,
    limits: Annotated[
        list[str] | None, option("LOW,HIGH", "The values of black and white. Repeat it for each channel.")
    ] = None,
    planes: Annotated[str | None, option("PLANE[,...]", "Such as yx or yx,zx.  [default: all three]")] = None,
    project: Annotated[str | None, option("max|min|mean", "Draw projections in place of slices.")] = None,
    composite: Annotated[
        str | None,
        option("all|CHANNEL[,...]", "Add up these channels, by name or number, in their colours."),
    ] = None,
    outline: Annotated[bool, typer.Option("--outline", help="Draw a mask or labels as outlines.")] = False,
    opacity: Annotated[float | None, option("0..1", "The opacity of the overlay.")] = None,
    overlay_limits: Annotated[str | None, option("LOW,HIGH", "The ends of the overlay's colour bar.")] = None,
    classes: Annotated[
        str | None, option("NAME[,...]", "Names for a legend, from class 0 on, or as 1=pore,2=grain.")
    ] = None,
    points: Annotated[str | None, option("TABLE", "A .csv or .parquet file of peaks or objects.")] = None,
    point_depth: Annotated[
        str | None, option("SIZE", "How far from a slice a point may lie.  [default: 2 voxels]")
    ] = None,
    colors: Annotated[str | None, option("NAME=COLOR[,...]", "Such as overlay=cyan,points=red.")] = None,
    cmap: Annotated[str | None, option("NAME", "A colour map of matplotlib, such as viridis.")] = None,
    colorbar: Annotated[str | None, option("LABEL|true|false", "The colour bar, or its label.")] = None,
    ticks: Annotated[bool, typer.Option("--ticks", help="Show positions in place of a scale bar.")] = False,
    title: Annotated[str | None, option("TEXT", "A line above the panels.")] = None,
    width: Annotated[float | None, option("INCHES", "The width of the picture.")] = None,
    dpi: Annotated[float | None, option("N", "Pixels to the inch.  [default: 150 for PNG, else 300]")] = None,
    pyramid: Annotated[bool, typer.Option(help="Draw a large OME-Zarr from a coarser level.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Draw slices or projections of a volume, with a scale bar."""
    check_format(out)
    target, spans = check_file_path(out, overwrite), [parse_value("limits", each) for each in limits or ()]
    options: dict[str, Any] = {
        "at": {name: parse_value("at", text) for name, text in _pairs(at).items()},
        "limits": spans[0] if len(spans) == 1 else spans or None,
        "composite": True if composite == "all" else composite and parse_value("composite", composite),
        "overlay_limits": overlay_limits and parse_value("overlay_limits", overlay_limits),
        "classes": classes and (_pairs(classes) if "=" in classes else classes.split(",")),
        "point_depth": point_depth and parse_value("point_depth", point_depth),
        "colors": _pairs(colors),
        "colorbar": {"true": True, "false": False}.get(colorbar or "", colorbar),
    }
    options |= {
        "planes": planes,
        "project": project,
        "outline": outline,
        "opacity": opacity,
        "points": points,
    }
    options |= {"cmap": cmap, "ticks": ticks, "title": title, "width": width, "pyramid": pyramid}
    with engine():
        above = None if overlay is None else open_volume(overlay)
        save_preview(opener(src), above, target, check_dpi(dpi), **options)
    say(f"wrote {out}")


def _pairs(text: str | None) -> dict[str, str]:
    return parse_pairs(text.split(",") if text else [])
