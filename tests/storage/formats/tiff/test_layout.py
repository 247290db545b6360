import numpy as np
import pytest
import tifffile

from volmorph.storage import open_source

VOXELS = np.random.default_rng(0).integers(0, 60000, (6, 20, 30)).astype("u2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.tif"


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize("compressions", [[None] * 6, ["zlib"] * 6, [None, "zlib"] * 3])
def test_stack_written_page_by_page(path, assert_holds, metadata, compressions):
    with tifffile.TiffWriter(path) as tiff:
        for page, compression in zip(VOXELS, compressions, strict=True):
            tiff.write(page, metadata=metadata, compression=compression)
    assert_holds(open_source(path), VOXELS)


def test_equal_stacks_gain_an_axis_and_unequal_ones_are_refused(path, assert_holds):
    for voxels in (VOXELS, VOXELS + 1):
        tifffile.imwrite(path, voxels, append=True)
    assert_holds(open_source(path), np.stack([VOXELS, VOXELS + 1]))
    tifffile.imwrite(path, VOXELS[:5], append=True)
    with pytest.raises(ValueError, match="stacks of different shapes"):
        open_source(path)


@pytest.mark.parametrize("subifds", [0, 1])
def test_thumbnails_and_pyramid_levels_are_skipped(path, assert_holds, subifds):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(VOXELS, subifds=subifds)
        tiff.write(VOXELS[:, ::2, ::2], subfiletype=1)
    assert_holds(open_source(path), VOXELS)


@pytest.mark.parametrize("odd_page", [VOXELS[0, :9], VOXELS[0].astype("i2")])
def test_pages_that_differ(path, odd_page):
    with tifffile.TiffWriter(path) as tiff:
        for number in range(20):
            tiff.write(odd_page if number == 3 else VOXELS[0], metadata=None)
    with pytest.raises(ValueError, match=r"scan\.tif has pages of different shapes.*page 3"):
        open_source(path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"truncate": True},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {"compression": "zlib", "rowsperstrip": 8},
        {"bigtiff": True, "tile": (16, 16), "metadata": None},
    ],
)
def test_truncated_file(path, caplog, options):
    tifffile.imwrite(path, VOXELS, **options)
    content = path.read_bytes()
    # The last bytes may hold only metadata that the voxels do not need.
    for length in [0, 4, 8, *range(20, len(content) - 800, 211)]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"scan\.tif is truncated"):
            open_source(path)
    assert not caplog.records


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_fewer_pages_than_the_metadata_promises(path, options, compression):
    tifffile.imwrite(path, VOXELS, compression=compression, **options)
    description = tifffile.tiffcomment(path)
    with tifffile.TiffWriter(path) as tiff:
        for page in VOXELS[:5]:
            tiff.write(page, description=description, metadata=None, compression=compression)
            description = None
    with pytest.raises(ValueError, match="truncated"):
        open_source(path)


def test_codec_that_needs_imagecodecs(tmp_path, python):
    for codec in ("zlib", "lzw", "jpeg"):
        tifffile.imwrite(tmp_path / codec, VOXELS.astype("u1"), compression=codec)
    script = """
        import sys
        sys.modules["imagecodecs"] = None
        from volmorph.storage import open_source
        for codec in ("zlib", "lzw", "jpeg"):
            try:
                print(open_source(f"{sys.argv[1]}/{codec}").shape)
            except ValueError as error:
                print(error)
    """
    zlib, lzw, jpeg = python(script, tmp_path).stdout
    assert zlib == "(6, 20, 30)\n"
    assert "tiff extra" in lzw
    assert "tiff extra" in jpeg
