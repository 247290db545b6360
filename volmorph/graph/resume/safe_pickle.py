"""Arrays and plain records as bytes, for scratch.

Not `.npy`: NumPy reads its header with `ast`, which fails among threads in some CPython releases.
"""

import io
import pickle
from dataclasses import is_dataclass
from typing import Any

_ARRAYS = {"dtype", "ndarray", "_reconstruct", "scalar", "_frombuffer"}
_RECORDS = (
    "volmorph.kernels.",
    "volmorph.ops.",
    "volmorph.graph.passes.rounds.faces",
    "volmorph.graph.passes.ledger",
    "volmorph.graph.passes.rounds.until_stable",
    "volmorph.graph.passes.tables.keyed",
    "volmorph.graph.resume.segments",
    "volmorph.graph.resume.parcels",
    "volmorph.graph.passes.stitches.tree_stitch",
)


def pickled(value: Any) -> bytes:
    return pickle.dumps(value, 5)


def unpickled(data: bytes) -> Any:
    return _DataOnly(io.BytesIO(data)).load()


class _DataOnly(pickle.Unpickler):
    """Makes arrays and the kernels' plain records. Whoever can write to scratch cannot run code by it."""

    def find_class(self, module: str, name: str) -> Any:
        is_array = module.partition(".")[0] == "numpy" and name in _ARRAYS
        if is_array or (module, name) == ("builtins", "slice"):
            return super().find_class(module, name)
        if module.startswith(_RECORDS) and "." not in name:
            found = super().find_class(module, name)
            if (
                isinstance(found, type)
                and found.__module__ == module
                and (is_dataclass(found) or issubclass(found, tuple))
            ):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")
