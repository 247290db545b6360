"""Grey reconstruction: in memory beside its peers, and from zarr to zarr on a path that winds."""

from functools import partial

import numpy as np

import volmorph
from benchmarks.data import grey, modules, sized, winding
from benchmarks.jobs import seconds
from benchmarks.measure import Race, copy_of, duration, optional, report, serial_diplib
from volmorph.ops.reconstruction.operators import reconstruction

ROW = "grey reconstruction, float32, from x - 3000"


def cpu():
    def domes():
        diplib = serial_diplib()
        x = grey((128,) * 3).astype(np.float32)
        seed = x - 3000
        peer = partial(diplib.MorphologicalReconstruction, seed, x, connectivity=3)
        return Race(partial(reconstruction, seed, x), peer, "DIPlib", 1.5, copy_of(x))

    yield ROW, domes


def gpu():
    def domes():
        x = grey(sized((256,) * 3), gpu=True).astype(np.float32)
        seed = x - 3000
        peer = partial(optional("cucim.skimage.morphology", "reconstruction"), seed, x)
        return Race(partial(reconstruction, seed, x), peer, "cuCIM", 2, copy_of(x))

    def batched():
        x = grey(sized((4, 256, 256, 256)), gpu=True)

        def each():
            return modules(True)[0].stack([volmorph.h_maxima(entry, 3000) for entry in x])

        ours = partial(volmorph.h_maxima, x, 3000, axes=(1, 2, 3))
        return Race(ours, each, "one call an entry", None, copy_of(x))

    yield ROW, domes
    yield "h-maxima, a batch of 4", batched


def winding_path(folder, side=512):
    """One seed at the start of a path of noisy values, against the porous scan from `x - 3000`."""
    scan = np.tile(grey((side // 2,) * 3), (2, 2, 2))
    path, start = np.maximum(scan, 9000) * winding(scan.shape), np.zeros_like(scan)
    start[0, 0, 0] = 9000
    cases = {"porous": (np.maximum(scan, 3000) - 3000, scan), "winding": (start, path)}

    def job(source, target):
        seed, mask = (volmorph.open(source / name) for name in ("seed.zarr", "mask.zarr"))
        volmorph.save(reconstruction(seed, mask), target)

    times, target = {}, folder / "result.zarr"
    for name, (seed, mask) in cases.items():
        (folder / name).mkdir()
        volmorph.save(seed, folder / name / "seed.zarr", chunks=(128,) * 3)
        volmorph.save(mask, folder / name / "mask.zarr", chunks=(128,) * 3)
        expected = np.minimum(mask, 9000) if name == "winding" else reconstruction(seed, mask)
        times[name] = seconds(job, folder / name, target, 3)
        if not np.array_equal(np.asarray(volmorph.open(target)), expected):
            raise SystemExit(f"reconstruction of the {name} volume: the result is wrong")
    detail = f"{duration(times['winding'])} against {duration(times['porous'])}"
    report("reconstruction, winding path over porous", times["winding"] / times["porous"], 5, detail, True)


JOBS = {"reconstruction, winding path": winding_path}
