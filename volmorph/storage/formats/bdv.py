"""BigDataViewer images: an XML file that describes the views, and their voxels in HDF5 or N5."""

from pathlib import Path
from xml.etree import ElementTree

from volmorph.storage.base.opening import parsing
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.formats.hdf5 import open_hdf5
from volmorph.storage.formats.n5 import open_n5


def open_bdv(path: Path, choice: Choice) -> Source:
    """Open the container that a BigDataViewer XML file names."""
    with parsing(path, "BigDataViewer XML"):
        (link,) = ElementTree.parse(path).iterfind("SequenceDescription/ImageLoader/*[@type]")
    return (open_n5 if link.tag == "n5" else open_hdf5)(path.parent / (link.text or ""), choice)
