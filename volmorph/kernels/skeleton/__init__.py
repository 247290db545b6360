"""Thinning of one block, and the sums from which the graph of its skeleton follows."""
