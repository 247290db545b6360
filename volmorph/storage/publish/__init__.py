"""Puts an output in place only once it is whole, in a folder or in an object store."""

from contextlib import AbstractContextManager

from volmorph.storage.files.places import Place, Url
from volmorph.storage.publish.folder import FolderPublisher
from volmorph.storage.publish.publisher import Publisher
from volmorph.storage.publish.url import UrlPublisher


def publisher_for(target: Place) -> Publisher[Place]:
    return UrlPublisher(target) if isinstance(target, Url) else FolderPublisher(target)


def working_beside(target: Place, key: str | None = None) -> AbstractContextManager[Place]:
    """Lock an output, as `Publisher.working` does."""
    return publisher_for(target).working(key)


def tidy(target: Place) -> bool:
    """Remove any unfinished work beside an output, and tell whether there was some."""
    if found := publisher_for(target).has_leftovers():
        with working_beside(target):
            pass
    return found
