"""Histograms, thresholds and classes."""
