"""Masks from geometry, and logic on masks."""
