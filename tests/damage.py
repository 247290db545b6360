"""The ways in which a file goes bad. Rot keeps the file's time."""

import os

import numpy as np


def _rewritten(path, data):
    facts = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def flip(path, at=0.5):
    """Flip the lowest bit of one byte, which mostly leaves a digit a digit and a letter a letter."""
    data = np.fromfile(path, np.uint8)
    data[int(at * len(data)) :][:1] ^= 1
    _rewritten(path, data.tobytes())


def empty(path):
    _rewritten(path, b"")


def halve(path):
    _rewritten(path, path.read_bytes()[: path.stat().st_size // 2])


def zero(path):
    _rewritten(path, bytes(path.stat().st_size))


def delete(path):
    path.unlink()


DAMAGES = flip, empty, halve, zero, delete
