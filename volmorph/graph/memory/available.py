"""The memory that this process may use, by the rules of dask.distributed, which is slow to import."""

import contextlib
import functools
import sys
from pathlib import Path

_CONTROL_GROUP_LIMITS = (
    "memory/memory.limit_in_bytes",
    "memory/memory.soft_limit_in_bytes",
    "memory.max",
    "memory.high",
    "memory.low",
)


@functools.cache
def memory_limit(groups: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the least of the machine's memory, the control group's limits, and that on resident size."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for name in _CONTROL_GROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int((groups / name).read_text()))
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_RSS)[1])
    return int(min(limit for limit in limits if limit > 0))
