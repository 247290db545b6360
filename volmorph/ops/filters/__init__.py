"""Smoothing filters."""
