"""What the commands say about volumes."""

import math
import os
import time

from rich import filesize

from volmorph.saving import save
from volmorph.storage import open_source
from volmorph.volume import Volume


def describe(path: str) -> str:
    source = open_source(path)
    facts = {
        "shape": str(source.shape),
        "dtype": str(source.dtype),
        "size": filesize.decimal(math.prod(source.shape) * source.dtype.itemsize),
        **({"chunks": str(source.chunks)} if source.gridded else {}),
        **source.describe(),
    }
    return "\n".join(f"{name + ':':8}{value}" for name, value in facts.items())


def timed_save(volume: Volume, path: str | os.PathLike[str], overwrite: bool) -> str:
    started = time.perf_counter()
    save(volume, path, overwrite=overwrite)
    return written(volume, path, time.perf_counter() - started)


def written(volume: Volume, path: str | os.PathLike[str], seconds: float) -> str:
    speed = filesize.decimal(int(volume.nbytes / max(seconds, 1e-3)))
    return f"wrote {os.fspath(path)}: {volume.shape} {volume.dtype} in {seconds:.1f} s ({speed}/s)"
