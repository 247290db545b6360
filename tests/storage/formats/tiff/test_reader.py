import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from volmorph.storage import open_source
from volmorph.windows import tiles


def noise(shape, dtype="u2"):
    return np.random.default_rng(0).integers(0, 2 if dtype == "?" else 250, shape).astype(dtype)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.tif"


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "chunks"),
    [
        ((5, 37, 41), "u2", {}, (1, 1, 41)),
        ((5, 37, 41), "f4", {"bigtiff": True, "byteorder": ">"}, (1, 1, 41)),
        ((5, 37, 41), "i8", {"metadata": None}, (1, 1, 41)),
        ((5, 37, 41), "f2", {"truncate": True}, (1, 1, 41)),
        ((2, 5, 2, 7, 9), "u2", {"imagej": True, "byteorder": ">"}, (1, 1, 1, 1, 9)),
        ((5, 37, 41), "u2", {"imagej": True, "truncate": True}, (1, 1, 41)),
        ((2, 5, 7, 9), "u2", {"ome": True}, (1, 1, 1, 9)),
        ((5, 37, 41), "u2", {"compression": "zlib"}, (1, 37, 41)),
        ((5, 37, 41), "u2", {"compression": "lzw", "predictor": True, "rowsperstrip": 8}, (1, 8, 41)),
        ((5, 37, 41), "f4", {"compression": "zstd", "byteorder": ">", "tile": (16, 32)}, (1, 16, 32)),
        ((5, 37, 41), "u1", {"tile": (16, 48)}, (1, 16, 41)),
        ((5, 37, 41), "u1", {"tile": (2, 16, 16), "volumetric": True}, (2, 16, 16)),
        ((5, 37, 41), "u1", {"volumetric": True}, (1, 1, 41)),
        ((5, 37, 41), "?", {}, (1, 37, 41)),
        ((5, 7, 9, 3), "u1", {"photometric": "rgb"}, (1, 1, 9, 3)),
        ((5, 7, 9, 3), "u1", {"photometric": "rgb", "compression": "zlib"}, (1, 7, 9, 3)),
        ((5, 3, 7, 9), "u1", {"photometric": "rgb", "planarconfig": "separate"}, (1, 1, 1, 9)),
        (
            (3, 7, 9),
            "u1",
            {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"},
            (1, 7, 9),
        ),
        ((7, 9), "u2", {}, (1, 9)),
        ((9,), "u2", {}, (9,)),
        ((1, 5, 1, 7, 9, 1), "u2", {}, (1, 1, 1, 1, 9, 1)),
        ((5, 1, 9), "u2", {}, (1, 1, 9)),
        ((5, 1, 1), "u2", {}, (1, 1, 1)),
    ],
)
def test_kinds_of_file(path, assert_holds, shape, dtype, options, chunks):
    tifffile.imwrite(path, noise(shape, dtype), **options)
    source = open_source(path)
    assert (source.chunks, source.gridded) == (chunks, False)
    assert len(pickle.dumps(source)) < 1000
    assert_holds(pickle.loads(pickle.dumps(source)), noise(shape, dtype))


def test_jpeg(path, assert_holds):
    tifffile.imwrite(path, noise((2, 40, 50, 3), "u1"), compression="jpeg", rowsperstrip=16)
    assert_holds(open_source(path), tifffile.imread(path))


def test_tiles_left_out_are_zero(path, read):
    tile = np.ones((16, 16), "u1")
    tifffile.imwrite(path, iter([tile, None]), shape=(16, 32), dtype="u1", tile=(16, 16), compression="zlib")
    np.testing.assert_array_equal(read(open_source(path)), np.hstack([tile, 0 * tile]))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_threads(path, read, compression):
    voxels = noise((6, 20, 20))
    tifffile.imwrite(path, voxels, compression=compression)
    source, windows = open_source(path), list(tiles(voxels.shape, (2, 7, 7)))
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda window: read(source, window), windows))
    for window, block in zip(windows, blocks, strict=True):
        np.testing.assert_array_equal(block, voxels[window])


def test_single_directory_imagej_stack_over_4_gb(path, read):
    shape = (70, 8192, 8192)
    stack = tifffile.memmap(path, shape=shape, dtype="u1", imagej=True, truncate=True)  # A sparse file.
    stack[-1, -1, -2:] = 5, 6
    stack.flush()
    del stack
    source = open_source(path)
    tracemalloc.start()
    columns = read(source, (slice(69, 70), slice(0, 8192), slice(8190, 8192)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert source.shape == shape
    assert (columns[0, -1].tolist(), columns.sum()) == ([5, 6], 11)
    assert peak < 4 << 20


def test_corrupt_strip_fails_only_the_windows_that_need_it(path, read):
    voxels = noise((5, 16, 16))
    tifffile.imwrite(path, voxels, compression="zlib", rowsperstrip=8)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[2].dataoffsets[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"damage")
    source = open_source(path)
    np.testing.assert_array_equal(read(source, (slice(0, 5), slice(0, 8), slice(0, 16))), voxels[:, :8])
    with pytest.raises(OSError, match=r"page 2 of .*scan\.tif"):
        read(source)


def test_file_changed_after_opening(path, read):
    tifffile.imwrite(path, noise((5, 7, 9)))
    source = open_source(path)
    tifffile.imwrite(path, noise((5, 7, 9)) + 1, compression="zlib")
    np.testing.assert_array_equal(read(source), noise((5, 7, 9)) + 1)
    tifffile.imwrite(path, noise((6, 7, 9)))
    with pytest.raises(OSError, match="changed since it was opened"):
        read(source)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="deleted"):
        read(source)
