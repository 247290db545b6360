"""A volume that is computed once into scratch, and lies there for as long as anything reads it."""

import os
import weakref

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.graph.outputs.job import Job
from volmorph.graph.outputs.specs import Array
from volmorph.graph.passes.run import scratch_folder
from volmorph.storage import Source, open_source
from volmorph.storage.files.litter import remove_orphans
from volmorph.storage.files.places import Place, remove_tree
from volmorph.warning import printable_errors
from volmorph.windows import Shape

_PERSISTED: weakref.WeakSet[Source] = weakref.WeakSet()


def persisted(node: Node, chunks: Shape) -> Node:
    """Compute a node into scratch, and return one that reads it from there."""
    if isinstance(node, Stored) and node.source in _PERSISTED:
        return node
    folder = scratch_folder()
    remove_orphans(folder.parent)
    place, chunks = folder / "volume.zarr", tuple(max(n, 1) for n in chunks)
    try:
        with printable_errors():
            job = Job([Array(str(place), node, chunks, None, Calibration.plain(len(chunks)))], False)
            job.perform()
            source = open_source(place)
    except BaseException:
        remove_tree(folder)
        raise
    _PERSISTED.add(source)
    weakref.finalize(source, _remove, folder, os.getpid())
    # Its path differs from run to run, but its key names the inputs as they were when they were read.
    key = job.targets[0].key
    return Stored.of(source).made_by("persist", key=key) if key else Stored.of(source)


def _remove(folder: Place, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        remove_tree(folder)
