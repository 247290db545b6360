"""Launches `gibbs.cu`."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, contiguous
from volmorph.kernels.core.cuda.launch import THREADS, WARP, resident_blocks, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.transport.gibbs import Form, Gibbs
from volmorph.windows import ceil_div

_CONVERSION = np.dtype([("reals", "f8", 3), ("sides", "i4", 2), ("flags", "i4", 4)])


def survey(cost: Block) -> tuple[float, bool]:
    gpu, (costs, _) = runtime(), _in_rows(cost)
    blocks = resident_blocks(THREADS * math.prod(ceil_div(n, WARP) for n in costs.shape))
    found = gpu.xp.empty((blocks, 2), np.float64)
    arguments = costs, *map(np.int32, costs.shape), found
    gpu.launch(specialise("gibbs.cu", "survey", costs.dtype), blocks, (THREADS,), arguments)
    least, differs = gpu.download(found).T
    return float(least.min()), not differs.any()


def lay_out(gibbs: Gibbs, term: Block, form: Form, priced: bool) -> Block:
    gpu, (costs, transposed) = runtime(), _in_rows(term)
    down, across = (ceil_div(n, WARP) for n in term.shape)
    panels: Block = gpu.xp.empty((across, down * WARP, WARP), form.dtype)
    reals = gibbs.least, gibbs.epsilon, form.cutoff
    job = struct(_CONVERSION, reals, term.shape, (transposed, form.log_space, priced, 0))
    kernel = specialise("gibbs.cu", "lay_out", costs.dtype, form.dtype)
    gpu.launch(kernel, down * across, (THREADS,), (costs, panels, job))
    return panels


def _in_rows(term: Block) -> tuple[Block, bool]:
    """Return a matrix or its transpose in C order, and whether it is the transpose."""
    transposed = not term.flags.c_contiguous and term.flags.f_contiguous
    return cast(contiguous(term.T if transposed else term), kernel_dtype(term.dtype)), transposed
