"""Launches `brute.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.distance.metric import Kind
from volmorph.windows import ceil_div


def brute_force(
    mask: Block,
    sites: Block,
    columns: Block,
    kind: Kind,
    spacing: tuple[float, ...],
    distances: Block,
    found: Block,
) -> None:
    grid = struct(
        np.dtype([("shape", "i8", (mask.ndim,)), ("spacing", "f8", (mask.ndim,))]), mask.shape, spacing
    )
    arguments = mask, np.int64(mask.size), sites, columns, np.int64(len(sites)), grid, distances, found
    kernel = specialise("brute.cu", "nearest", f"Kind::{kind.name}", mask.ndim)
    runtime().launch(kernel, ceil_div(mask.size, THREADS), (THREADS,), arguments)
