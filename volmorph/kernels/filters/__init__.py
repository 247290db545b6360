"""Separable correlations, and medians."""
