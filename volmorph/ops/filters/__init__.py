"""Filters of grey values: smoothing, denoising, derivatives, ranks, ridges and radial correction."""
