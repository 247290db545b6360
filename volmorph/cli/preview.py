"""`volmorph preview`, which has the options of `show`."""

from typing import Annotated, Any

import typer

from volmorph.cli.options import Engine, Opener, Overwrite, with_engine, with_opener
from volmorph.cli.parameters import parse_pairs, parse_value
from volmorph.cli.report import save_preview
from volmorph.cli.terminal import say
from volmorph.pictures.files import check_dpi, check_format
from volmorph.storage.publish.destination import check_file_path
from volmorph.volume import open as open_volume


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@with_engine
@with_opener
def preview(
    engine: Engine,
    opener: Opener,
    src: Annotated[
        str,
        typer.Argument(metavar="SRC", help="A volume in any format, or a folder or quoted glob of slices."),
    ],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The .png, .svg or .pdf file to write.")],
    overlay: Annotated[str | None, _option("PATH", "A mask, labels or distances to draw over it.")] = None,
    at: Annotated[str | None, _option("AXIS=N[,...]", "Such as z=40,c=1.  [default: the middle]")] = None,
    limits: Annotated[
        list[str] | None, _option("LOW,HIGH", "The values of black and white. Repeat it for each channel.")
    ] = None,
    planes: Annotated[
        str | None, _option("PLANE[,...]", "Such as yx or yx,zx.  [default: all three]")
    ] = None,
    project: Annotated[str | None, _option("max|min|mean", "Draw projections in place of slices.")] = None,
    composite: Annotated[
        str | None,
        _option("all|CHANNEL[,...]", "Add up these channels, by name or number, in their colours."),
    ] = None,
    outline: Annotated[bool, typer.Option("--outline", help="Draw a mask or labels as outlines.")] = False,
    opacity: Annotated[float | None, _option("0..1", "That of the overlay.")] = None,
    overlay_limits: Annotated[
        str | None, _option("LOW,HIGH", "The ends of the overlay's colour bar.")
    ] = None,
    classes: Annotated[
        str | None, _option("NAME[,...]", "Names for a legend, from class 0 on, or as 1=pore,2=grain.")
    ] = None,
    points: Annotated[str | None, _option("TABLE", "A .csv or .parquet file of peaks or objects.")] = None,
    point_depth: Annotated[
        str | None, _option("SIZE", "How far from a slice a point may lie.  [default: 2 voxels]")
    ] = None,
    colors: Annotated[str | None, _option("NAME=COLOR[,...]", "Such as overlay=cyan,points=red.")] = None,
    cmap: Annotated[str | None, _option("NAME", "A colour map of matplotlib, such as viridis.")] = None,
    colorbar: Annotated[str | None, _option("LABEL|true|false", "The colour bar, or its label.")] = None,
    ticks: Annotated[bool, typer.Option("--ticks", help="Show positions in place of a scale bar.")] = False,
    title: Annotated[str | None, _option("TEXT", "A line above the panels.")] = None,
    width: Annotated[float | None, _option("INCHES", "That of the picture.")] = None,
    dpi: Annotated[
        float | None, _option("N", "Pixels to the inch.  [default: 150 for PNG, else 300]")
    ] = None,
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
