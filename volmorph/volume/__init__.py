"""`Volume`, the lazy array, and the ways to make one."""

from volmorph.volume.array import (
    Volume,
    as_array,
    calibration_of,
    facts_of,
    is_dask_array,
    is_volume,
    marked,
    node_of,
    require_known_shape,
    shared_calibration,
)
from volmorph.volume.opening import asvolume, open

__all__ = [
    "Volume",
    "as_array",
    "asvolume",
    "calibration_of",
    "facts_of",
    "is_dask_array",
    "is_volume",
    "marked",
    "node_of",
    "open",
    "require_known_shape",
    "shared_calibration",
]
