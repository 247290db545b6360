"""Chooses the shape of blocks within a memory budget."""
