"""Entropic optimal transport between histograms, images or volumes."""

from volmorph.transport.costs import GridCost, build_cost_matrix
from volmorph.transport.entropic import sinkhorn
from volmorph.transport.problem import Transport

__all__ = ["GridCost", "Transport", "build_cost_matrix", "sinkhorn"]
