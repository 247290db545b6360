"""Small facts about paths that the readers and the writer share."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]

UNFINISHED = ".volmorph-unfinished"
"""The file that marks a folder as an output still being written."""
LOCK = "lock"
STARTED = ".volmorph-started"
"""In an output under a URL, it says that chunks which are not the array's own are ours to remove."""
SCRATCH = "volmorph-scratch-"
"""Starts the name of a folder of intermediate stores."""


def is_url(path: StrPath) -> bool:
    return "://" in os.fspath(path)


def absolute(path: StrPath) -> Path:
    """`path` with `~` and links resolved, so that it means the same in any working directory."""
    return Path(os.path.realpath(os.path.expanduser(path)))
