"""Arrays on disk: one reader for each format, the zarr writer, and the safe replacement of an output.

zarr, tensorstore and tifffile are slow to import, so each is imported by the function that needs it.
"""

from volmorph.storage.base.cache import drop_cache
from volmorph.storage.base.source import Choice, ChunkCache, Source
from volmorph.storage.formats.zarr.reader import is_zarr_array, zarr_source
from volmorph.storage.formats.zarr.writer import Layout, ZarrWriter
from volmorph.storage.open import open_source

__all__ = [
    "Choice",
    "ChunkCache",
    "Layout",
    "Source",
    "ZarrWriter",
    "drop_cache",
    "is_zarr_array",
    "open_source",
    "zarr_source",
]
