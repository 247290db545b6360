"""Reductions to sorted tables, which may be too large for any one process."""
