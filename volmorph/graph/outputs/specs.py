"""What a job can make."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Node, Reshaped
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block
from volmorph.reshapes import Transposition
from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import Place
from volmorph.storage.formats.tables import InParts
from volmorph.storage.formats.tiff.writer import Stack
from volmorph.storage.formats.zarr.ome_writer import Pyramid
from volmorph.windows import Reach, Shape


@dataclass(frozen=True)
class Array:
    """A plain zarr array."""

    path: StrPath
    node: Node
    chunks: Shape
    shards: Shape | None
    calibration: Calibration


@dataclass(frozen=True)
class Image:
    """An OME-Zarr image."""

    path: StrPath
    node: Node
    pyramid: Pyramid
    method: str | None
    """How levels are made, as its key has it: "mean", "mode", or None if nobody has asked for either."""

    @property
    def known_method(self) -> str | None:
        """How levels are made, or None if the voxels decide."""
        return self.method or ("mean" if self.pyramid.calibration.is_grey else None)


@dataclass(frozen=True)
class LabelImage(Image):
    """An OME-Zarr image in the `labels` group of another, whose frame its pyramid has."""

    image: Place
    series: int | None
    """Which of the "multiscales" of that group has the frame."""
    name: str


@dataclass(frozen=True)
class Tiff:
    """A TIFF file."""

    path: StrPath
    node: Node
    stack: Stack


@dataclass(frozen=True)
class Slices(Tiff):
    """A folder with a TIFF file for each entry along the first axis."""


@dataclass(frozen=True)
class Table:
    """A CSV or Parquet file."""

    path: StrPath
    node: Node
    """A `bundle` of what `make` takes."""
    make: Callable[..., Passes[InParts]]
    """A generator from the run and the nodes to the table, which can be read until the run ends."""
    finds: tuple[str, ...]
    """The steps whose thresholds it depends on."""
    has_sidecar: bool = True
    """Whether its provenance lies beside it. If not, it is never found to be up to date."""
    guard: Callable[[str | None], None] | None = None
    """A check that gets the key before any work, and may refuse it. Only a table that is kept for a later run
    has one, and it replaces any other without `overwrite`."""


Output = Array | Image | Tiff | Table


def transposed(node: Node, order: Shape) -> Node:
    """Return a node with its axes in the order that a format wants."""
    if list(order) == sorted(order):
        return node
    view = Stencil(
        "transposing", functools.partial(_view, order), node.dtype, Reach.none(len(order)), runs_on=None
    )
    result = replace(Reshaped.of(Transposition(order), view, node), label=node.label)
    return result.made_by("transpose", x=node, order=order)


def _view(order: Shape, block: Block) -> Block:
    return block.transpose(order)
