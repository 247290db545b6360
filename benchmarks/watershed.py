"""The watershed beside bioimage-cpp, and out of core beside itself in memory."""

import time
from functools import partial

import dask.array as da
import numpy as np

import volmorph
from benchmarks.data import CPU_SHAPE, GPU_SHAPE, grains, grey, porous, winding
from benchmarks.jobs import CHUNKS, in_new_process
from benchmarks.measure import Race, copy_of, duration, host, optional, report

_COUNTED = """
from volmorph.graph.passes.rounds.faces.state import State

chosen, next_round = [], State.next_round
State.next_round = lambda state: chosen.append(next_round(state)) or chosen[-1]
volumes, used = [volmorph.open(path) for path in paths[1:]], time.process_time()
with volmorph.config.set(memory="2GiB", device="cpu"):
    volmorph.save({call}, paths[0])
result = time.process_time() - used, len(chosen) - 1, sum(map(len, chosen)) / len(set().union(*chosen))
"""
_FLOOD = "volmorph.watershed(volumes[0], volumes[1], mask=volumes[2])"
_SIDE = 31
"""That of a cell of the lattice of grains. It does not divide the blocks."""


def depths(mask):
    return -volmorph.distance_transform_edt(mask, dtype=np.float32)


def mostly_equal(ours, peer):
    """bioimage-cpp leaves the order on a level open, which moves a few voxels of a distance map."""
    return np.array_equal(ours != 0, peer != 0) and np.mean(ours == peer) > 0.99


def cpu():
    peer = optional("bioimage_cpp.segmentation", "watershed")

    def of_grains():
        mask, markers = grains(CPU_SHAPE)
        image = depths(mask)
        ours, theirs = (partial(flood, image, markers, mask=mask) for flood in (volmorph.watershed, peer))
        return Race(ours, theirs, "bioimage-cpp", 1.3, copy_of(image), mostly_equal)

    def of_gradient():
        smooth = volmorph.gaussian_filter(grey(CPU_SHAPE), 1)
        image = (volmorph.morphological_gradient(smooth, 3) >> 6).clip(0, 255).astype(np.uint8)
        markers = volmorph.label(volmorph.extended_minima(image, 8))[0]
        theirs = partial(peer, image.astype(np.float32), markers)  # it takes floats only
        ours = partial(volmorph.watershed, image, markers)

        def agree(found, theirs):
            # On wide plateaus that order decides a fifth of the voxels, so ITK is the judge.
            import SimpleITK as itk

            exact = itk.MorphologicalWatershedFromMarkers(
                *map(itk.GetImageFromArray, (image, markers)), False
            )
            return np.array_equal(found, itk.GetArrayFromImage(exact)) and theirs.all()

        return Race(ours, theirs, "bioimage-cpp", 1.8, copy_of(image), agree)

    yield "watershed of grains", of_grains
    yield "watershed of a uint8 gradient", of_gradient


def gpu():
    def of_grains():
        import cupy

        mask, markers = grains(GPU_SHAPE)
        image = host(depths(mask))

        def on_host():
            with volmorph.config.set(device="cpu"):
                return volmorph.watershed(image, markers, mask=mask)

        there = [cupy.asarray(x) for x in (image, markers, mask)]
        return Race(
            partial(volmorph.watershed, *there[:2], mask=there[2]),
            on_host,
            "our CPU",
            None,
            copy_of(there[0]),
        )

    yield "watershed of grains (the target is 0.3 s)", of_grains


def tiled(tile, repeats, path):
    return volmorph.save(da.tile(da.from_array(tile, tile.shape), (repeats,) * 3), path, chunks=CHUNKS)


def counted(folder, call, *names):
    """The result, CPU seconds, peak bytes, and a text on the rounds."""
    paths = [folder / f"{name}.zarr" for name in ("out", *names)]
    seconds, peak, (cpu_time, rounds, solves) = in_new_process(_COUNTED.format(call=call), *paths)
    detail = f"{duration(seconds)}, {rounds} rounds, {solves:.2f} solves a block"
    return volmorph.open(paths[0]), cpu_time, peak, detail


def out_of_core(folder):
    """Tiles of 256³. Each inner one must equal the middle of a periodic volume that is flooded in memory."""
    mask, markers = (np.roll(x, 100, (0, 1, 2)) for x in grains(CPU_SHAPE))
    middle = (slice(128, 384),) * 3
    wide = [np.pad(x, 128, "wrap") for x in (mask, markers)]
    image = depths(wide[0])[middle]
    wide_image, times = np.pad(image, 128, "wrap"), []
    for _ in range(2):
        started = time.process_time()
        expected = volmorph.watershed(wide_image, wide[1], mask=wide[0])[middle].copy()
        times.append(8 * (time.process_time() - started))
    del wide, wide_image
    for name, tile in (("image", image), ("markers", markers), ("mask", mask)):
        tiled(tile, 4, folder / f"{name}.zarr")
    found, cpu_time, peak, detail = counted(folder, _FLOOD, "image", "markers", "mask")
    for index in np.ndindex(2, 2, 2):
        if not np.array_equal(found[tuple(slice(256 * i + 256, 256 * i + 512) for i in index)], expected):
            raise SystemExit(f"the watershed out of core differs in the inner tile {index}")
    detail = f"{duration(cpu_time)} against {duration(min(times))} for 8 of 512³; {detail}"
    report("watershed of 1024³, CPU time over that in memory", cpu_time / min(times), 4, detail, True)
    report("watershed of 1024³, peak memory", peak / 2**30, 2, "", True, " GiB")


def lattice(block_info=None):
    """A ball in each cell, cut by it. The larger ones meet their neighbours in necks."""
    spans = block_info[None]["array-location"]
    cells, offsets = zip(
        *(np.divmod(i, _SIDE) for i in np.ogrid[tuple(slice(*s) for s in spans)]), strict=True
    )
    radii = np.random.default_rng(0).uniform(14, 17, (34,) * 3)[cells]
    is_whole = (cells[0] < 33) & (cells[1] < 33) & (cells[2] < 33)
    return (sum((offset - _SIDE // 2) ** 2 for offset in offsets) <= radii**2) & is_whole


def splitting(folder):
    """Each grain must have a label of its own, in all its voxels that are not within 3 of a neck."""
    blocks = da.map_blocks(lattice, chunks=((256,) * 4,) * 3, dtype=bool, meta=np.empty((0,) * 3, bool))
    mask = volmorph.save(blocks, folder / "mask.zarr", chunks=CHUNKS)
    found, _, peak, detail = counted(folder, "volmorph.split_objects(volumes[0], 2)", "mask")
    ids = []
    for start in range(0, 33 * _SIDE, _SIDE):
        labels, inside = (
            np.asarray(x[start : start + _SIDE, :-1, :-1]).reshape(_SIDE, 33, _SIDE, 33, _SIDE)
            for x in (found, mask)
        )
        centres = labels[15:16, :, 15:16, :, 15:16]
        is_right = (labels == centres * inside)[3:-3, :, 3:-3, :, 3:-3].all()
        if not is_right or not np.array_equal(labels != 0, inside):
            raise SystemExit(f"the grains from slice {start} on are split wrongly")
        ids += centres.ravel().tolist()
    if sorted(ids) != list(range(1, 33**3 + 1)) or len(volmorph.measure(found)) != len(ids):
        raise SystemExit("the grains do not have a label each")
    report(
        "split 1024³ of grains, peak memory", peak / 2**30, 2, f"{len(ids):,} grains; {detail}", True, " GiB"
    )


def from_two_ends(name, image, mask, folder):
    """Checked against the flood in memory."""
    markers = np.zeros(mask.shape, np.int32)
    markers.flat[np.flatnonzero(volmorph.keep_largest(mask))[[0, -1]]] = 1, 2
    for part, x in (("image", image), ("markers", markers), ("mask", mask)):
        volmorph.save(x, folder / f"{part}.zarr", chunks=CHUNKS)
    volmorph.watershed(image[:9], markers[:9], mask=mask[:9])
    started = time.process_time()
    expected = volmorph.watershed(image, markers, mask=mask)
    in_memory = time.process_time() - started
    found, cpu_time, _, detail = counted(folder, _FLOOD, "image", "markers", "mask")
    if not np.array_equal(found, expected):
        raise SystemExit(f"the watershed of {name} differs out of core")
    report(f"watershed of {name}, CPU time over that in memory", cpu_time / in_memory, None, detail)


def two_markers(folder):
    pores = np.tile(porous(CPU_SHAPE), (2, 2, 2))
    from_two_ends("two markers", depths(pores), pores, folder)


def maze(folder):
    """One flat corridor of 64 rows in 512³, which enters a block about 200 times."""
    corridor = winding((16,) * 3).repeat(32, 0).repeat(32, 1).repeat(32, 2)
    from_two_ends("a maze", np.zeros(corridor.shape, np.uint8), corridor, folder)


JOBS = {
    "watershed out of core": out_of_core,
    "watershed, splitting grains": splitting,
    "watershed, two markers": two_markers,
    "watershed, a maze": maze,
}
