"""Exact sums over a block: of each labelled object, each pair that touches, a mask, or each slice."""
