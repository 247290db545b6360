"""Sums the size, position and intensity of each labelled object."""
