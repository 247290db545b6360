"""The Gibbs kernel, exp(-cost / epsilon), in the layout and the arithmetic in which back ends apply it.

A cost is a sum of *terms*, one for each axis of the histograms; a dense cost has one axis. Applying a term
sums over the first axis and puts the new one last, so the axes are back in order after the last term (Solomon
et al., "Convolutional Wasserstein distances", 2015).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, array_module
from volmorph.kernels.transport.backend import kernels_for
from volmorph.windows import ceil_div

STRIP = 2**21
"""Entries of a matrix that are converted at a time."""


class Form(NamedTuple):
    """The arithmetic of an iteration: the scaling or the log domain, in single or double precision."""

    log_space: bool
    single: bool
    """Whether float32's accuracy will do. Logarithms are float64 even so: their size eats their digits."""

    @property
    def dtype(self) -> DType:
        return np.dtype(np.float32 if self.single and not self.log_space else np.float64)

    @property
    def zero(self) -> float:
        return -math.inf if self.log_space else 0.0

    def floor(self, bins: int) -> float:
        """Return the bound above which a sum is right, whatever has underflowed.

        Weights and the kernel are at most 1. While all sums exceed the floor, no scaling exceeds 1 / floor,
        so a sum has lost at most bins * tiny / floor, which is one rounding of the floor.
        """
        limits = np.finfo(self.dtype)
        return -math.inf if self.log_space else math.sqrt(bins * float(limits.tiny) / float(limits.eps))


class Matrix(NamedTuple):
    """A (depth, width) matrix, cut into panels of a few columns that are padded with the form's zero."""

    panels: Block
    depth: int
    width: int
    form: Form


class Marginal(NamedTuple):
    """One marginal of each pair. All are (pairs, bins), and logarithms in the log domain."""

    weights: Block
    """Always float64, so that a faint bin is not taken for an empty one."""
    sums: Block
    """The kernel applied to the other side's scalings."""
    scalings: Block
    """Weights over sums."""
    floor: float


class Progress(NamedTuple):
    """Where each pair stands. Kernels leave alone the pairs that are not running."""

    running: Block
    stuck: Block
    """A bin that has mass met a sum at or below the floor."""
    iterations: Block
    error: Block


class Gibbs(NamedTuple):
    terms: Sequence[Block]
    """The cost along each axis, with the source's bins as rows."""
    least: float
    """The least entry of each term. It is taken off, so that the kernel is at most 1."""
    epsilon: float
    symmetric: bool

    def exponents(self, costs: Block) -> Block:
        exponents = costs.astype(np.float64)
        exponents -= self.least
        exponents /= -self.epsilon
        return exponents

    def both_ways(self, form: Form) -> tuple[list[Matrix], list[Matrix]]:
        """Return the matrices that take the source's scalings to the target's sums, and those back."""
        forth = [self.matrix(term, form) for term in self.terms]
        return forth, forth if self.symmetric else [self.matrix(term.T, form) for term in self.terms]

    def matrix(self, term: Block, form: Form, priced: bool = False) -> Matrix:
        """Return a term's kernel. If `priced`, each entry is times its cost, in epsilons above the least."""
        kernels, (depth, width) = kernels_for(term), term.shape
        rows, columns = kernels.panel_shape(depth, form.dtype)
        panels = kernels.empty((ceil_div(width, columns), rows, columns), form.dtype)
        panels[-1], panels[:, depth:] = form.zero, form.zero
        whole, step = width // columns, ceil_div(STRIP, width)
        for start in range(0, depth, step):
            strip = _entries(self.exponents(term[start : start + step]), form, priced)
            place = panels[:, start : start + len(strip)]
            place[:whole] = strip[:, : whole * columns].reshape(len(strip), whole, columns).transpose(1, 0, 2)
            if width % columns:
                place[whole, :, : width % columns] = strip[:, whole * columns :]
        return Matrix(panels, depth, width, form)


def _entries(exponents: Block, form: Form, priced: bool) -> Block:
    xp, entries = array_module(exponents), exponents
    if priced:
        entries = xp.where(xp.isinf(exponents), -math.inf, exponents + xp.log(-exponents))
    if form.log_space:
        return entries
    # Subnormal numbers would slow a CPU many times over, and the floor allows for their loss.
    least = math.log(np.finfo(form.dtype).tiny)
    kept: Block = xp.exp(xp.maximum(entries, least))
    kept *= entries > least
    return kept
