"""The arguments that the passes of a field share. Mirrors `lines.cuh`."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.cuda.launch import struct
from volmorph.kernels.core.cuda.source import Kernel, specialise
from volmorph.kernels.distance.metric import Metric
from volmorph.windows import Shape, ceil_div

_LINES = np.dtype([("count", "i8"), ("inner", "i8"), ("sizes", "i4", 4)])


def cut(shape: Shape, segment: int) -> tuple[Any, int]:
    """Return the `Lines` along the middle one of three axes, and how many segments they have in all."""
    outer, length, inner = shape
    segments = ceil_div(length, segment)
    return struct(_LINES, outer * inner, inner, (length, segment, segments, 0)), outer * inner * segments


def kernel_of(file: str, name: str, metric: Metric, *arguments: DType | int | str) -> Kernel:
    return specialise(file, name, f"Kind::{metric.kind.name}", metric.dtype, *arguments)


def weight_and_far(metric: Metric, axis: int) -> tuple[Any, Any]:
    return metric.dtype.type(metric.weight(axis)), metric.dtype.type(metric.far)


def offset_type(offsets: Block | None) -> DType | str:
    return "NoOffset" if offsets is None else offsets.dtype


def or_unused(block: Block | None) -> Any:
    """Return a block as an argument, or a null pointer for one that the kernel does not touch."""
    return np.uintp(0) if block is None else block
