"""`volmorph demo`: a synthetic CT scan of a porous core, and the whole workflow on it."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import volmorph
from volmorph.calibration import Calibration
from volmorph.cli.plans import describe_run
from volmorph.cli.report import save_preview
from volmorph.cli.terminal import say
from volmorph.storage.publish.destination import check_file_path
from volmorph.storage.publish.small_file import publish_file
from volmorph.volume import Volume, node_of

_AIR, _SOLID, _SPECK = 12_000, 35_000, 65_000
_CHUNK = 128
_VOXEL, _CORE = 2, 0.47
"""A voxel's side in micrometres, and the core's radius over the side of the scan."""

_RECIPE = """\
inputs:
  scan: scan.zarr
steps:
  opened: {{op: grey_opening, footprint: "ball:6um"}}  # removes the bright specks
  solid: {{op: binarize, threshold: otsu}}
  void: {{op: invert}}
  core: {{op: cylinder_mask, input: scan, radius: {radius}um}}
  inside: {{op: and, input: void, other: core}}
  clean: {{op: binary_opening, structure: "ball:4um"}}
  pores: {{op: label}}
  depth: {{op: distance_transform_edt, input: clean, dtype: float32}}
  table: {{op: measure, input: pores}}
outputs:
  opened: opened.zarr
  pores: pores.zarr
  depth: depth.zarr
  table: pores.csv
"""


def run(folder: Path, size: int, overwrite: bool) -> None:
    import pandas

    recipe, picture = (check_file_path(folder / name, overwrite) for name in ("pores.yaml", "pores.png"))
    scan = make_scan(folder / "scan.zarr", size, overwrite)
    say(f"made {folder / 'scan.zarr'}: a noisy porous core, {scan.shape} voxels of {_VOXEL} µm")
    publish_file(recipe, _RECIPE.format(radius=int(_CORE * size - 2) * _VOXEL).encode())
    say(f"volmorph run {folder / 'pores.yaml'}")
    say(*describe_run(volmorph.run(str(recipe), overwrite=overwrite)))
    diameters = pandas.read_csv(folder / "pores.csv")["equivalent_diameter"]
    say(
        f"{len(diameters):,} pores"
        + f", with a median diameter of {diameters.median():.1f} µm" * bool(len(diameters))
    )
    save_preview(scan, volmorph.open(folder / "pores.zarr"), picture)
    say(f"wrote {folder / 'pores.png'}")


def make_scan(path: Path, size: int, overwrite: bool) -> Volume:
    import dask.array as da

    chunks = da.core.normalize_chunks(_CHUNK, (size,) * 3)
    blocks = da.map_blocks(functools.partial(_scan, size), chunks=chunks, meta=np.empty((0, 0, 0), np.uint16))
    calibration = Calibration.stated("zyx", [_VOXEL] * 3, ["um"] * 3)
    return volmorph.save(Volume(node_of(blocks), calibration), path, overwrite=overwrite)


def _scan(size: int, block_info: Any = None) -> NDArray[np.uint16]:
    """Pores are where a sum of plane waves is low, which needs no neighbouring block."""
    spans = block_info[None]["array-location"]
    z, y, x = (np.arange(*span) for span in spans)
    a, b, c, phase = np.random.default_rng(0).normal(0, 0.16, (4, 48, 1))
    # A wave is a product of one factor for each axis, so their sum is a product of two matrices.
    rows = np.exp(1j * (a * z + 70 * phase))[:, :, None] * np.exp(1j * b * y)[:, None, :]
    field = np.tensordot(rows.astype(np.complex64), np.exp(1j * c * x).astype(np.complex64), (0, 0)).real
    solid = (field > -6.5) & (np.hypot(y[:, None] - (size - 1) / 2, x - (size - 1) / 2) < _CORE * size)
    random = np.random.default_rng([start for start, _ in spans])
    grey = np.where(solid, _SOLID, _AIR) + 2500 * random.standard_normal(solid.shape, np.float32)
    return np.where(random.random(solid.shape, np.float32) < 1e-3, _SPECK, grey.clip(0)).astype(np.uint16)
