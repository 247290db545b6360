"""From a cost matrix to the panels of its Gibbs kernel, a strip at a time."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, host_block
from volmorph.kernels.transport.cpu.sinkhorn import PANEL
from volmorph.kernels.transport.gibbs import STRIP, Form, Gibbs
from volmorph.windows import ceil_div


def survey(cost: Block) -> tuple[float, bool]:
    return float(cost.min()), cost.shape[0] == cost.shape[1] and bool((cost == cost.T).all())


def lay_out(gibbs: Gibbs, term: Block, form: Form, priced: bool) -> Block:
    (depth, width), columns = term.shape, PANEL // form.dtype.itemsize
    # A panel's rows should not straddle cache lines.
    panels = host_block((ceil_div(width, columns), depth, columns), form.dtype)
    panels[-1] = form.zero
    whole, step = width // columns, ceil_div(STRIP, width)
    for start in range(0, depth, step):
        strip = _entries(gibbs.exponents(term[start : start + step]), form, priced)
        place = panels[:, start : start + len(strip)]
        place[:whole] = strip[:, : whole * columns].reshape(len(strip), whole, columns).transpose(1, 0, 2)
        if width % columns:
            place[whole, :, : width % columns] = strip[:, whole * columns :]
    return panels


def _entries(exponents: Block, form: Form, priced: bool) -> Block:
    entries = exponents
    if priced:
        entries = np.where(np.isinf(exponents), -math.inf, exponents + np.log(-exponents))
    if form.log_space:
        return entries
    kept: Block = np.exp(np.maximum(entries, form.cutoff))
    kept *= entries > form.cutoff
    return kept
