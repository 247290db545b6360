"""Writing a report, a picture or another file that is made in memory and has no provenance."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from volmorph.storage.files.places import Place, put, read
from volmorph.storage.publish import publisher_for, working_beside

_PATIENCE = 120.0
"""The seconds for which a change waits for those of others. Each holds the lock for a few requests."""


@contextmanager
def holding_file(target: Place) -> Iterator[Callable[[bytes], None]]:
    """Lock a file and yield a function that replaces it. The next holder removes what a kill has left."""
    with working_beside(target) as workspace:
        yield lambda data: put(target, data, durable=True, drafts=workspace / "drafts")


def publish_file(target: Place, data: bytes) -> None:
    with holding_file(target) as write:
        write(data)


def change_file(target: Place, change: Callable[[bytes | None], bytes | None]) -> None:
    """Replace a file with what `change` makes of it, unless that is None. Writers take turns."""
    if change(read(target)) is None and not publisher_for(target).has_leftovers():
        return
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            with holding_file(target) as write:
                if (data := change(read(target))) is not None:
                    write(data)
            return
        # The last holder removes the lock's folder, perhaps just as it is being made.
        except (BlockingIOError, FileNotFoundError, FileExistsError):
            if time.monotonic() > deadline:
                raise
            time.sleep(random.uniform(0.01, 0.1))
