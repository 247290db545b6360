"""Fills boxes with values."""
