"""Helpers for local paths, and the names of the markers that volmorph leaves in folders."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]

UNFINISHED = ".volmorph-unfinished"
"""The file that marks a folder as an output still being written."""
LOCK = "lock"
STARTED = ".volmorph-started"
"""The marker in an output under a URL which says that stray chunks there are ours to remove."""
SCRATCH = "volmorph-scratch-"
"""The prefix of the name of a folder of intermediate stores."""


def is_url(path: StrPath) -> bool:
    return "://" in (text := os.fspath(path)) or text[:6].lower() == "file:/"


def absolute(path: StrPath) -> Path:
    """Resolve `~` and links, so that the path means the same in any working directory."""
    return Path(os.path.realpath(os.path.expanduser(path)))
