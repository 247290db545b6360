"""Counts voxels by value, by bin and by class."""
