"""A job of six steps from zarr to zarr, and its result on the CPU."""

import numpy as np

import volmorph
from benchmarks.data import SMALL
from volmorph.ops.core import examples

SIDE, CHUNK = (32, 16) if SMALL else (512, 64)


class Workflow:
    def __init__(self, folder):
        self.folder, self.runs = folder, 0
        scan = examples.sample((SIDE,) * 3)
        with volmorph.config.set(device="cpu"):
            volmorph.save(scan, folder / "scan.zarr", chunks=CHUNK)
            self.expected = steps(scan)

    def run(self):
        """Save both outputs under the current settings, and check them."""
        self.runs += 1
        results = steps(volmorph.open(self.folder / "scan.zarr"))
        for index, (result, expected) in enumerate(zip(results, self.expected, strict=True)):
            saved = volmorph.save(result, self.folder / f"{self.runs}-{index}.zarr")
            with volmorph.config.set(device="cpu"):
                assert np.array_equal(np.asarray(saved), expected), f"output {index} differs from the CPU's"


def steps(scan):
    solid = volmorph.binarize(volmorph.gaussian_filter(scan, 1), "otsu")
    filled = volmorph.binary_fill_holes(volmorph.binary_opening(solid, volmorph.ball(2)))
    return volmorph.label(filled)[0], volmorph.distance_transform_edt(filled, dtype=np.float32)
