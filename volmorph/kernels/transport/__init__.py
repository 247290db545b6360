"""Sinkhorn's iterations for entropic optimal transport."""
