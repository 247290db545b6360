"""The `volmorph` command."""

from volmorph.cli.app import main

__all__ = ["main"]
