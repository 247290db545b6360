from volmorph.storage.formats.zarr.kinds import ARRAY
from volmorph.storage.publish import publisher_for
from volmorph.storage.publish.destination import destination


def publishing(path, overwrite):
    """The folder of a plain array that has no key."""
    return publisher_for(destination(path)).folder(ARRAY, overwrite, None)
