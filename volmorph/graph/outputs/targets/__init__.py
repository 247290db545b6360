"""For each kind of output, the target that builds and publishes it."""

from typing import Any

from volmorph.graph.outputs.specs import Array, Image, LabelImage, Output, Slices, Table, Tiff
from volmorph.graph.outputs.targets.base import Target
from volmorph.graph.outputs.targets.table import TableTarget
from volmorph.graph.outputs.targets.tiff import SlicesTarget, TiffTarget
from volmorph.graph.outputs.targets.zarr import ArrayTarget, ImageTarget, LabelImageTarget

_TARGETS: dict[type, Any] = {
    Array: ArrayTarget,
    Image: ImageTarget,
    LabelImage: LabelImageTarget,
    Tiff: TiffTarget,
    Slices: SlicesTarget,
    Table: TableTarget,
}


def target_for(output: Output) -> Target[Any]:
    target: Target[Any] = _TARGETS[type(output)](output)
    return target
