"""A volume's facts for a person to read, as `volmorph info` and notebooks show them."""

import html
import math
from collections.abc import Mapping

from volmorph.calibration import Calibration
from volmorph.channels import described
from volmorph.graph.nodes.nodes import Node, Stored, in_order


def facts(node: Node, calibration: Calibration) -> dict[str, str]:
    from rich import filesize

    size = filesize.decimal(math.prod(node.shape) * node.dtype.itemsize)
    found = {"shape": str(node.shape), "dtype": str(node.dtype), "size": size}
    if node.chunks:
        found["chunks"] = str(node.chunks)
    found["axes"] = ", ".join(calibration.names)
    found["spacing"] = calibration.describe_spacing() if calibration.has_scale else "not known"
    if any(calibration.origin):
        found["origin"] = ", ".join(f"{position:.6g}" for position in calibration.origin)
    if calibration.reversed_names:
        found["reversed"] = ", ".join(calibration.reversed_names)
    if names := described(calibration.channels):
        found["channels"] = names
    if calibration.holds:
        found["values"] = calibration.holds
    if isinstance(node, Stored):
        return found | node.source.describe()
    places = {str(s.source.place): None for s in in_order(node) if isinstance(s, Stored) and s.source.place}
    return found | {"computed": "when it is needed" + f", from {', '.join(places)}" * bool(places)}


def as_html(table: Mapping[str, str]) -> str:
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    rows = "".join(
        f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(value))}</tr>"
        for name, value in table.items()
    )
    # The classes keep a notebook from setting text between dollar signs as mathematics.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>Volume</caption>{rows}</table>'
