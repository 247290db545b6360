"""Tables of objects: in memory, and from zarr with over a million of them."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd

import volmorph
from benchmarks.data import CPU_SHAPE, GPU_SHAPE, cells, grey, modules, noise, porous
from benchmarks.jobs import in_new_process
from benchmarks.measure import Race, copy_of, duration, host, optional, report, serial_diplib
from volmorph.ops.measure.table import measure

_MEASURE = """
table = volmorph.measure(*map(volmorph.open, paths))
result = len(table), int(table.voxels.sum())
"""
_WRITE = """
inputs = dict(labels=paths[0], scan=paths[1])
steps = dict(t=dict(op="measure", input="labels", intensity="scan"))
volmorph.run(dict(inputs=inputs, steps=steps, outputs=dict(t=paths[2])), memory="700MiB")
"""
_SHAPES = """
steps = dict(t=dict(op="measure", shape=True))
volmorph.run(dict(inputs=dict(labels=paths[0]), steps=steps, outputs=dict(t=paths[1])), memory="2GiB")
"""


def grains(shape, gpu=False):
    """The int32 labels of smoothed noise, cut so that a tenth is foreground, in many separate objects."""
    ndimage = modules(gpu)[1]
    field = ndimage.gaussian_filter(noise(shape, gpu, 0), 1.5, mode="wrap")
    return ndimage.label(field / field.std() > 1.28)[0]


def against_cc3d():
    import cc3d

    labels = grains(CPU_SHAPE).view(np.uint32)

    def agree(ours, peer):
        return np.array_equal(ours.voxels, peer["voxel_counts"][1:]) and np.allclose(
            ours.filter(like="centroid"), peer["centroids"][1:]
        )

    peer = partial(cc3d.statistics, labels, no_slice_conversion=True)
    return Race(partial(measure, labels), peer, "cc3d", None, copy_of(labels), agree)


def against_diplib():
    diplib = serial_diplib()
    labels, values = grains(CPU_SHAPE).view(np.uint32), grey(CPU_SHAPE)
    features = ["Size", "Minimum", "Maximum", "Center", "Mean", "MinVal", "MaxVal", "StandardDeviation"]
    images = [diplib.Image(x, None) for x in (labels, values)]

    def agree(ours, peer):
        same = {"voxels": "Size", "intensity_mean": "Mean", "intensity_max": "MaxVal"}
        order = np.argsort(peer.Objects())
        return all(np.allclose(ours[a], np.asarray(peer[b])[order, 0]) for a, b in same.items())

    peer = partial(diplib.MeasurementTool.Measure, *images, features)
    return Race(partial(measure, labels, values), peer, "DIPlib", None, copy_of(labels), agree)


def shapes_against_diplib():
    """DIPlib's areas come from patterns of voxels, and count about half of a surface between two objects.

    So they are compared for some cells that are each measured alone.
    """
    diplib = serial_diplib()
    labels = cells(CPU_SHAPE)
    image, features = diplib.Image(labels, None), ["Size", "SurfaceArea", "Center", "Mu"]
    boxes = modules(False)[1].find_objects(labels)

    def area_alone(label):
        alone = diplib.Image(np.pad(labels[boxes[label - 1]] == label, 2).view(np.uint8), None)
        return np.asarray(diplib.MeasurementTool.Measure(alone, features=["SurfaceArea"])).item()

    def agree(ours, peer):
        order, some = np.argsort(peer.Objects()), ours[::100]
        size, inertia = (np.asarray(peer[name])[order] for name in ("Size", "Mu"))
        # The trace of the inertia tensor is twice the sum of the variances.
        variances = (ours.filter(like="axis_length") ** 2).sum(axis=1) / 20
        return (
            np.array_equal(ours.voxels, size[:, 0])
            and np.allclose(2 * variances, inertia[:, :3].sum(axis=1))
            and np.allclose(some.surface_area, list(map(area_alone, some.label)), rtol=0.05)
        )

    peer = partial(diplib.MeasurementTool.Measure, image, features=features)
    return Race(partial(measure, labels, shape=True), peer, "DIPlib", 3, copy_of(labels), agree)


def moments_against_cucim():
    """cuCIM has no surface areas, so it does less."""
    labels, names = cells(GPU_SHAPE, True), ["label", "axis_major_length", "axis_minor_length"]
    regionprops_table = optional("cucim.skimage.measure", "regionprops_table")

    def peer():
        return {name: host(column) for name, column in regionprops_table(labels, None, names).items()}

    def agree(ours, theirs):
        return np.allclose(ours.axis_length_0, theirs["axis_major_length"], rtol=1e-3)

    return Race(partial(measure, labels, shape=True), peer, "cuCIM", None, copy_of(labels), agree)


def against_cucim():
    labels, values = grains(GPU_SHAPE, True), grey(GPU_SHAPE, True)
    names = ["label", "num_pixels", "bbox", "centroid"]
    names += [f"intensity_{name}" for name in ("mean", "min", "max", "std")]
    regionprops_table = optional("cucim.skimage.measure", "regionprops_table")

    def peer():
        return {name: host(column) for name, column in regionprops_table(labels, values, names).items()}

    def agree(ours, theirs):
        return np.array_equal(ours.voxels, theirs["num_pixels"]) and np.allclose(
            ours.intensity_mean, theirs["intensity_mean"], rtol=1e-3
        )

    return Race(partial(measure, labels, values), peer, "cuCIM", None, copy_of(labels), agree)


def points_in_cells(gpu=False):
    """100,000 points. The peer measures the cells too, since the table of `count_points` does."""
    labels = cells(GPU_SHAPE if gpu else CPU_SHAPE, gpu)
    points = np.random.default_rng(0).integers(0, labels.shape, (100_000, 3))
    if gpu:
        names = ["label", "num_pixels", "bbox", "centroid"]
        measured = partial(optional("cucim.skimage.measure", "regionprops_table"), labels, None, names)
    else:
        measured = partial(optional("cc3d", "statistics"), labels, no_slice_conversion=True)
    xp = modules(gpu)[0]

    def peer():
        measured()
        return host(xp.bincount(labels[tuple(xp.asarray(points).T)], minlength=int(labels.max()) + 1))

    def agree(ours, theirs):
        return np.array_equal(ours.points, theirs[ours.label])

    ours = partial(volmorph.count_points, labels, points)
    return Race(ours, peer, "cuCIM" if gpu else "cc3d", None, copy_of(labels), agree)


def sizes_against_histogram(gpu=False):
    """The peer is told the range of the sizes, which `size_distribution` finds for itself."""
    sizes = volmorph.distance_transform_edt(porous(GPU_SHAPE if gpu else CPU_SHAPE, gpu), dtype=np.float32)
    xp, bins = modules(gpu)[0], int(sizes.max()) + 1

    def peer():
        return host(xp.histogram(sizes[sizes > 0], bins, (0, bins))[0])

    def agree(ours, theirs):
        return np.array_equal(ours.voxels, theirs)

    ours = partial(volmorph.size_distribution, sizes, 1)
    return Race(ours, peer, "CuPy" if gpu else "NumPy", None, copy_of(sizes), agree)


def numbered_copies(tile, copies):
    """A dask array of so many copies of some labels along each axis, each with ids of its own."""

    def numbered(block_id=None):
        return np.where(tile, tile + np.int32(np.ravel_multi_index(block_id, copies) << 24), 0)

    chunks = tuple((side,) * count for side, count in zip(tile.shape, copies, strict=True))
    return da.map_blocks(numbered, chunks=chunks, meta=tile[:0, :0, :0])


def million_objects(folder):
    """64 copies of the grains, each with ids of its own, with intensity."""
    tile = grains((256,) * 3)
    labels = numbered_copies(tile, (4, 4, 4))
    paths = folder / "labels.zarr", folder / "scan.zarr"
    volmorph.save(labels, paths[0], chunks=128)
    volmorph.save(da.tile(da.from_array(grey(tile.shape), 256), (4, 4, 4)), paths[1], chunks=128)
    seconds, peak, (objects, voxels) = in_new_process(_MEASURE, *paths)
    if (objects, voxels) != (64 * tile.max(), 64 * np.count_nonzero(tile)):
        raise SystemExit("measure from zarr: the table is wrong")
    detail = f"{objects:,.0f} objects in {duration(seconds)}"
    report("measure 1024³ from zarr, peak memory", peak / 2**30, 2, detail, True, " GiB")


def table_within_budget(folder):
    """An object in each of 3.7 million voxels, with float intensity, written by a recipe."""
    shape, paths = (56, 256, 256), [folder / name for name in ("labels.zarr", "scan.zarr", "table.parquet")]
    labels = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    for x, path in zip((labels, noise(shape, False, 0)), paths, strict=False):
        volmorph.save(x, path, chunks=(28, 64, 64))
    seconds, peak, _ = in_new_process(_WRITE, *paths)
    if not np.array_equal(pd.read_parquet(paths[2], columns=["label"]).label, labels.ravel()):
        raise SystemExit("a table within its budget: the table is wrong")
    detail = f"{labels.size:,} objects in {duration(seconds)}"
    report("a table as Parquet under 700 MiB, peak memory", peak / 2**20, 700, detail, True, " MiB")


def shapes_within_budget(folder, copies=(5, 5, 5)):
    """Copies of the grains, each with ids of its own: by default 1280³, with over 2 million objects."""
    tile, paths = grains((256,) * 3), [folder / name for name in ("labels.zarr", "table.parquet")]
    volmorph.save(numbered_copies(tile, copies), paths[0], chunks=128)
    seconds, peak, _ = in_new_process(_SHAPES, *paths)
    names = ["voxels", "surface_area", "euler_number", "axis_length_0", "feret_max"]
    found, expected = pd.read_parquet(paths[1], columns=names), measure(tile, shape=True)[names]
    if not np.array_equal(found, np.tile(expected, (np.prod(copies), 1))):
        raise SystemExit("shapes within a budget: the table is wrong")
    detail = f"{len(found):,} objects in {duration(seconds)}"
    report("shapes as Parquet under 2 GiB, peak memory", peak / 2**30, 2, detail, True, " GiB")


def cpu():
    yield "measure, int32 grains", against_cc3d
    yield "measure, int32 grains, uint16 intensity", against_diplib
    yield "surface areas and moments of cells", shapes_against_diplib
    yield "count points in cells", points_in_cells
    yield "size distribution, float32", sizes_against_histogram


def gpu():
    yield "measure, int32 grains, uint16 intensity", against_cucim
    yield "moments of cells", moments_against_cucim
    yield "count points in cells", partial(points_in_cells, True)
    yield "size distribution, float32", partial(sizes_against_histogram, True)


JOBS = {
    "measure from zarr": million_objects,
    "a table within its budget": table_within_budget,
    "shapes within a budget": shapes_within_budget,
}
