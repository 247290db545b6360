"""The Gibbs kernel, exp(-cost / epsilon), in the layout and the arithmetic in which back ends apply it.

A cost is a sum of *terms*, one for each axis of the histograms; a dense cost has one axis. Applying a term
sums over the first axis and puts the new one last, so the axes are back in order after the last term (Solomon
et al., "Convolutional Wasserstein distances", 2015).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.transport.backend import kernels_for

STRIP = 2**21
"""Entries of a matrix that are converted at a time."""


class Form(NamedTuple):
    """The arithmetic of an iteration: the scaling or the log domain, in single or double precision."""

    log_space: bool
    single: bool
    """Whether float32's accuracy will do. Logarithms stay float64, since large ones would lose digits."""

    @property
    def dtype(self) -> DType:
        return np.dtype(np.float32 if self.single and not self.log_space else np.float64)

    @property
    def zero(self) -> float:
        return -math.inf if self.log_space else 0.0

    @property
    def cutoff(self) -> float:
        """The exponent at which an entry of the kernel becomes 0 in the scaling form.

        Subnormal numbers would slow a CPU many times over, and the floor allows for their loss.
        """
        return math.log(np.finfo(self.dtype).tiny)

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

    everyone: Block
    """Stands for `running` where all pairs are meant."""
    running: Block
    faults: Block
    """Three rows of flags, which one copy brings to the host: `stuck`, and then `low` for each side."""
    iterations: Block
    error: Block
    stuck: Block
    """A bin that has mass met a sum at or below the floor."""
    low: Block
    """Some bin, with mass or without, ended with such a sum."""

    @classmethod
    def of(
        cls, everyone: Block, running: Block, faults: Block, iterations: Block, error: Block
    ) -> "Progress":
        return cls(everyone, running, faults, iterations, error, faults[0], faults[1:])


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
        depth, width = term.shape
        return Matrix(kernels_for(term).lay_out(self, term, form, priced), depth, width, form)
