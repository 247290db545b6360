"""Erosion and dilation of grey values and of packed masks."""
