"""Inputs away from the main rows. None may be slower than SciPy on the CPU, or than CuPy on the GPU."""

import shutil
from functools import partial

import numpy as np
import zarr
from scipy import ndimage

import volmorph
from benchmarks.data import grey, modules, porous, sized, speckled
from benchmarks.filters import close
from benchmarks.measure import Race, copy_of, cpu_seconds, duration, report

# Each is one change from 96³ uint16, 60% full, at radius 2. On a GPU every length over 8 is four times that.
CASES = {
    "uint8": {"dtype": np.uint8},
    "float32": {"dtype": np.float32},
    "float64": {"dtype": np.float64},
    "odd shape": {"shape": (97, 101, 83)},
    "slab, thin in z": {"shape": (3, 500, 500)},
    "slab, thin in x": {"shape": (500, 500, 3)},
    "2-D": {"shape": (1000, 1000)},
    "4-D": {"shape": (8, 8, 100, 100)},
    "4-D, short rows": {"shape": (100, 100, 8, 8)},
    "radius 1": {"radius": 1},
    "radius 30": {"radius": 30},
    "radius 30, 2-D": {"radius": 30, "shape": (300, 300)},
    "nearly empty": {"share": 0.001},
    "nearly full": {"share": 0.999},
    "speckled": {"share": 0.5},
}
MOST_CELLS = 5000
"""The peers keep a table of the square of an element's cells."""


def calls(radius, ndim):
    """For each row: the function, whether it takes the mask, and its arguments."""
    found = {
        "box erosion": ("grey_erosion", False, {"size": 2 * radius + 1}),
        "Gaussian": ("gaussian_filter", False, {"sigma": radius / 4}),
        "iterated erosion": ("binary_erosion", True, {"iterations": radius}),
        "EDT": ("distance_transform_edt", True, {}),
        "label": ("label", True, {}),
        "fill holes": ("binary_fill_holes", True, {}),
    }
    if (2 * radius + 1) ** ndim <= MOST_CELLS:
        ball = volmorph.ball(radius, ndim)
        found["ball erosion"] = "grey_erosion", False, {"footprint": ball}
        found["ball median"] = "median_filter", False, {"footprint": ball}
        found["binary erosion"] = "binary_erosion", True, {"structure": ball}
        found["binary dilation"] = "binary_dilation", True, {"structure": ball}
    return found


def race(on_gpu, function, is_mask, arguments, shape=(96,) * 3, dtype=None, share=None, radius=None):
    xp, peers = modules(on_gpu)
    shape = sized(tuple(n * 4 if n > 8 else n for n in shape)) if on_gpu else shape
    if not is_mask:
        x = grey(shape, on_gpu) // (256 if dtype == np.uint8 else 1)
    else:
        x = porous(shape, on_gpu) if share is None else speckled(shape, on_gpu, share)
    x = x if dtype is None else x.astype(dtype)
    theirs = {key: xp.asarray(v) if isinstance(v, np.ndarray) else v for key, v in arguments.items()}
    if on_gpu and "iterations" in theirs:
        theirs["brute_force"] = True  # CuPy has no other way
    ours, peer = (
        partial(getattr(volmorph, function), x, **arguments),
        partial(getattr(peers, function), x, **theirs),
    )
    agree = None
    if function == "label":
        # CuPy numbers objects in an order of its own.
        agree = lambda a, b: a[1] == b[1] and (on_gpu or np.array_equal(a[0], b[0]))  # noqa: E731
    elif on_gpu and function == "gaussian_filter" and x.dtype.kind != "f":
        # CuPy sums in single precision, so each axis may cut to another integer.
        agree = lambda a, b: float(abs(a.astype("f4") - b).max()) <= x.ndim  # noqa: E731
    elif on_gpu and function in ("gaussian_filter", "distance_transform_edt"):
        agree = close
    return Race(ours, peer, "CuPy" if on_gpu else "SciPy", 1, copy_of(x), agree)


def rows(on_gpu):
    for case, changes in CASES.items():
        for name, call in calls(changes.get("radius", 2), len(changes.get("shape", "zyx"))).items():
            ignores_radius = not call[2]
            if not (("share" in changes and not call[1]) or ("radius" in changes and ignores_radius)):
                yield f"cliff: {name}, {case}", partial(race, on_gpu, *call, **changes)


cpu, gpu = partial(rows, False), partial(rows, True)


def slice_chunks(folder):
    """From slices to slices, against SciPy on the whole array in memory."""
    x = grey((128, 512, 512))
    source, ours, theirs = (folder / f"{name}.zarr" for name in ("slices", "ours", "theirs"))
    volmorph.save(x, source, chunks=(1, *x.shape[1:]))
    codecs = zarr.open_array(source).compressors

    def by_volmorph(work):
        shutil.rmtree(ours, ignore_errors=True)
        volmorph.save(work(volmorph, volmorph.open(source)), ours)

    def by_scipy(work):
        result = work(ndimage, zarr.open_array(source)[:])
        zarr.create_array(theirs, data=result, chunks=(1, *x.shape[1:]), compressors=codecs, overwrite=True)

    for name, work in {
        "box erosion": lambda module, v: module.grey_erosion(v, 7),
        "label": lambda module, v: module.label(v > 27000)[0],
        "EDT": lambda module, v: module.distance_transform_edt(v > 27000),
    }.items():
        by_volmorph(work)
        own, peer = (cpu_seconds(partial(job, work)) for job in (by_volmorph, by_scipy))
        if not np.array_equal(zarr.open_array(ours)[:], zarr.open_array(theirs)[:]):
            raise SystemExit(f"{name} of slices: volmorph and SciPy disagree")
        detail = f"{duration(own)} against SciPy {duration(peer)}"
        report(f"cliff: {name}, zarr in slices", peer / own, 1, detail)


JOBS = {"cliff: zarr in slices": slice_chunks}
