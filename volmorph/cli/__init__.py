"""The `volmorph` command."""

import atexit
import gc

__all__ = ["main"]

_ROUNDS_BEFORE_FULL = 100
"""Imports make so many lasting objects that Python's 10 would have it search all of them several times."""


def main() -> None:
    """Run the command. Its process is its own, so it spares the garbage collector work that frees nothing."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _ROUNDS_BEFORE_FULL)
    atexit.register(gc.freeze)

    from volmorph.cli import app

    app.main()
