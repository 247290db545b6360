"""What a job can make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Need, Node, Setting
from volmorph.kernels.core.blocks import Block
from volmorph.storage.files.paths import StrPath
from volmorph.storage.formats.tiff.writer import Stack
from volmorph.storage.formats.zarr.ome_writer import Pyramid
from volmorph.windows import Shape, Window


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
    """How levels are made: "mean", "mode", or None if the voxels decide."""


@dataclass(frozen=True)
class Tiff:
    path: StrPath
    node: Node
    stack: Stack


@dataclass(frozen=True)
class Table:
    path: StrPath
    node: Node
    """A `bundle` of what `make` takes."""
    make: Callable[..., Any]
    """From the run and the nodes to a DataFrame, by reductions."""
    finds: tuple[str, ...]
    """As for a `Deferred`."""


Output = Array | Image | Tiff | Table


@dataclass(frozen=True, eq=False)
class Transposed(Node):
    """A volume with its axes in the order that a format wants."""

    order: Shape

    @classmethod
    def of(cls, node: Node, order: Shape) -> Node:
        if list(order) == sorted(order):
            return node
        shape, chunks = (
            lengths and tuple(lengths[k] for k in order) for lengths in (node.shape, node.chunks)
        )
        return cls(shape or (), node.dtype, chunks, (node,), order, label=node.label)

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], tuple(window[self.order.index(k)] for k in range(len(window))))]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return parts[0].transpose(self.order)
