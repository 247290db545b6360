"""`volmorph demo`: a synthetic CT scan of a porous core, and the main job on it."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import volmorph
from volmorph.cli.report import timed_save

_AIR, _SOLID, _SPECK = 12_000, 35_000, 65_000
_CHUNK = 128


def run(folder: Path, size: int, overwrite: bool) -> None:
    import dask.array as da

    scan_path, opened_path = folder / "scan.zarr", folder / "opened.zarr"
    chunks = da.core.normalize_chunks(_CHUNK, (size,) * 3)
    blocks = da.map_blocks(functools.partial(_scan, size), chunks=chunks, meta=np.empty((0, 0, 0), np.uint16))
    scan = volmorph.save(blocks, scan_path, overwrite=overwrite)
    print(f"made {scan_path}: a porous core with noise and bright specks, {scan.shape} {scan.dtype}")
    print(f"volmorph apply grey_opening {scan_path} {opened_path} footprint=ball:3")
    print(timed_save(volmorph.grey_opening(scan, footprint="ball:3"), opened_path, overwrite))
    before, after = da.compute(*((v == _SPECK).data.sum() for v in (scan, volmorph.open(opened_path))))
    print(f"bright specks: {before:,} in the scan, {after:,} after the opening")


def _scan(size: int, block_info: Any = None) -> NDArray[np.uint16]:
    """Pores are where a sum of plane waves is low, which needs no neighbouring block."""
    spans = block_info[None]["array-location"]
    z, y, x = np.meshgrid(*(np.arange(*span, dtype=np.float32) for span in spans), indexing="ij", sparse=True)
    waves = np.random.default_rng(0).normal(0, 0.09, (12, 4)).astype(np.float32)
    field = sum(np.sin(a * z + b * y + c * x + 70 * phase) for a, b, c, phase in waves)
    solid = (field > -1) & (np.hypot(y - size / 2, x - size / 2) < 0.46 * size)
    random = np.random.default_rng([start for start, _ in spans])
    grey = np.where(solid, _SOLID, _AIR) + 1500 * random.standard_normal(solid.shape, np.float32)
    return np.where(random.random(solid.shape, np.float32) < 1e-3, _SPECK, grey.clip(0)).astype(np.uint16)
