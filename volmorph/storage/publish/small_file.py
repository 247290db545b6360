"""Writing a report, a picture or another file that is made in memory and has no provenance."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from volmorph.storage.files.places import Place, put
from volmorph.storage.publish import working_beside


@contextmanager
def holding_file(target: Place) -> Iterator[Callable[[bytes], None]]:
    """Lock a file and yield a function that replaces it. The next holder removes what a kill has left."""
    with working_beside(target) as workspace:
        yield lambda data: put(target, data, durable=True, drafts=workspace / "drafts")


def publish_file(target: Place, data: bytes) -> None:
    with holding_file(target) as write:
        write(data)
