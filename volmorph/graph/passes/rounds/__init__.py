"""Operators that visit blocks again and again, until none can change."""
