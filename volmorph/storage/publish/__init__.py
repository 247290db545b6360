"""Puts an output in place only once it is whole."""
