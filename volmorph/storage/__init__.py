"""Arrays on disk: one reader for each format, the zarr writer, and the safe replacement of an output.

zarr, tensorstore and tifffile are slow to import, so each is imported by the function that needs it.
"""

from volmorph.storage.cache import drop_cache
from volmorph.storage.formats import open_source
from volmorph.storage.publish import publishing
from volmorph.storage.source import Choice, ChunkCache, Source
from volmorph.storage.zarr_reader import is_zarr_array, zarr_source
from volmorph.storage.zarr_writer import Layout, ZarrWriter

__all__ = [
    "Choice",
    "ChunkCache",
    "Layout",
    "Source",
    "ZarrWriter",
    "drop_cache",
    "is_zarr_array",
    "open_source",
    "publishing",
    "zarr_source",
]
