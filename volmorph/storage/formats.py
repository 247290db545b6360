"""Finding the reader for a path."""

from volmorph.storage.destination import workspace_of
from volmorph.storage.paths import UNFINISHED, StrPath
from volmorph.storage.places import Url, place_of
from volmorph.storage.publish import recover
from volmorph.storage.source import Choice, Source
from volmorph.storage.tiff_reader import TiffSource, is_tiff
from volmorph.storage.zarr_reader import is_zarr_folder, open_zarr


def open_source(name: StrPath | Url, choice: Choice | None = None) -> Source:
    """Open a zarr array or a TIFF file for reading by window.

    Raises FileNotFoundError if nothing is there, and ValueError if what is there is no whole volume.
    """
    path = place_of(name)
    if isinstance(path, Url):
        return open_zarr(path)
    recover(path)
    if (path.is_dir() and (path / UNFINISHED).exists()) or (
        not path.exists() and workspace_of(path).exists()
    ):
        raise ValueError(f"{path} is an unfinished output: the save is still running, or has stopped")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if is_zarr_folder(path):
        return open_zarr(path)
    if is_tiff(path):
        return TiffSource(path)
    raise ValueError(f"{path} is not a volume: expected the folder of a zarr array, or a TIFF file")
