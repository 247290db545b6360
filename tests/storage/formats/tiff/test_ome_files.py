import json
import pickle
import shutil
import struct

import numpy as np
import pytest
import tifffile

import volmorph
from volmorph.storage import Choice, open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VOXELS = np.random.default_rng(0).integers(0, 60000, (2, 5, 20, 30)).astype("u2")
NAMES = ["b.ome.tif", "a.ome.tif"]
COMPANION = "s.companion.ome"


def ome(uuid, body):
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="{uuid}">{body}</OME>'


def image(names, planes=5):
    data = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="{planes}"><UUID FileName="{name}">{name}</UUID></TiffData>'
        for c, name in enumerate(names)
    )
    sizes = f'SizeX="30" SizeY="20" SizeZ="{planes}" SizeC="{len(names)}" SizeT="1" PhysicalSizeZ="2"'
    return f'<Image><Pixels DimensionOrder="XYZCT" Type="uint16" {sizes}>{data}</Pixels></Image>'


def write(folder, holder=None, body=None, voxels=VOXELS):
    """Write a file for each channel. The XML is in all of them, or else in `holder` alone."""
    body = body or image(NAMES)
    for name, pages, options in zip(
        NAMES, voxels, [{"compression": "zlib"}, {"byteorder": ">"}], strict=True
    ):
        own = body if holder in (None, name) else f'<BinaryOnly MetadataFile="{holder}" UUID="{holder}"/>'
        tifffile.imwrite(folder / name, pages, description=ome(name, own), metadata=None, **options)
    if holder == COMPANION:
        (folder / holder).write_text(ome(holder, body) + "\n")


@pytest.mark.parametrize("holder", [None, *NAMES, COMPANION])
def test_from_any_file(tmp_path, assert_holds, holder):
    write(tmp_path, holder)
    for path in (*tmp_path.iterdir(), tmp_path, tmp_path / "*.tif", tmp_path / NAMES[1] / "0"):
        assert_holds(pickle.loads(pickle.dumps(open_source(path))), VOXELS)
        volume = volmorph.open(path)
        assert (volume.axes, volume.spacing) == (tuple("czyx"), (1, 2, 1, 1))


@pytest.mark.parametrize("holder", [None, NAMES[0], COMPANION])
@pytest.mark.parametrize("length", [None, 0, 9, 3000, -600])
def test_missing_or_truncated_member(tmp_path, read, holder, length):
    write(tmp_path, holder)
    source, member = open_source(tmp_path / NAMES[0]), tmp_path / NAMES[1]
    member.unlink() if length is None else member.write_bytes(member.read_bytes()[:length])
    for path in (tmp_path / NAMES[0], tmp_path / (holder or NAMES[0]), tmp_path):
        with pytest.raises(
            ValueError, match="truncated" if length else r"lacks a\.ome|a\.ome\.tif is truncated"
        ):
            open_source(path)
    with pytest.raises(OSError, match="changed since it was opened"):
        read(source)


@pytest.mark.parametrize("changed", [NAMES[1], COMPANION])
def test_every_file_counts_as_the_input(tmp_path, read, changed):
    write(tmp_path, COMPANION)
    source = open_source(tmp_path / NAMES[0])
    before = source.fingerprint()
    (tmp_path / "new").mkdir()
    write(tmp_path / "new", COMPANION, image(NAMES[::-1]) + " ", VOXELS + 1)
    (tmp_path / "new" / changed).replace(tmp_path / changed)
    assert source.fingerprint() != before
    expected = VOXELS[::-1] if changed == COMPANION else [VOXELS[0], VOXELS[1] + 1]
    np.testing.assert_array_equal(read(source), expected)


def test_an_image_in_each_file(tmp_path, assert_holds):
    write(tmp_path, body=image(NAMES[:1]) + image(NAMES[1:]))
    assert_holds(open_source(tmp_path / NAMES[1]), VOXELS)
    assert_holds(open_source(tmp_path / NAMES[0], Choice(series=1)), VOXELS[1])
    (tmp_path / NAMES[0]).unlink()
    with pytest.warns(UserWarning, match=r"lacks b\.ome\.tif, so it is read by itself"):
        assert_holds(open_source(tmp_path / NAMES[1]), VOXELS[1])


def test_member_without_its_companion(tmp_path, assert_holds):
    write(tmp_path, COMPANION)
    (tmp_path / COMPANION).unlink()
    with pytest.warns(UserWarning, match=r"lacks s\.companion\.ome"):
        assert_holds(open_source(tmp_path / NAMES[0]), VOXELS[0])


def test_renamed_member_is_known_by_its_uuid(tmp_path, assert_holds):
    write(tmp_path)
    assert_holds(open_source(shutil.move(tmp_path / NAMES[0], tmp_path / "new.tif")), VOXELS)


def test_copied_metadata_does_not_lead_to_the_original(tmp_path):
    write(tmp_path)
    copied = ome("other", image(NAMES))
    tifffile.imwrite(tmp_path / "mask.tif", VOXELS[0] // 2, description=copied, metadata=None)
    with pytest.raises(ValueError, match=r"mask\.tif has metadata that describes a\.ome\.tif, not itself"):
        open_source(tmp_path / "mask.tif")


def test_micro_manager_is_read_by_its_index(tmp_path, assert_holds):
    """Its pages are in the order of acquisition, and a table in each file says what they show."""
    summary = {"MicroManagerVersion": "2", "Prefix": "s", "Frames": 1, "Slices": 5, "Channels": 2}
    text = json.dumps(summary).encode()
    taken = [(c, z) for c in range(2) for z in (4, 3, 2, 1, 0)]
    for name, part in (("s_MMStack.ome.tif", taken[:6]), ("s_MMStack_1.ome.tif", taken[6:])):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            tiff.filehandle.write(bytes(32) + text)
            for c, z in part:
                tiff.write(VOXELS[c, z], metadata=None, extratags=[(51123, "s", 0, '{"a": 1}', True)])
        with tifffile.TiffFile(tmp_path / name, is_mmstack=False) as tiff:
            rows = [(c, z, 0, 0, page.offset) for (c, z), page in zip(part, tiff.pages, strict=True)]
        content = bytearray((tmp_path / name).read_bytes())
        struct.pack_into("<8I", content, 8, 54773648, len(content), 0, 0, 0, 0, 2355492, len(text))
        index = struct.pack("<2I", 3453623, len(rows)) + np.array(rows, "<u4").tobytes()
        (tmp_path / name).write_bytes(content + index + bytes(2000))
    assert_holds(open_source(tmp_path / "s_MMStack_1.ome.tif"), VOXELS.swapaxes(0, 1))


def test_a_glob_picks_planes(tmp_path, assert_holds):
    names = [f"p{k}.ome.tif" for k in range(5)]
    for name, plane in zip(names, VOXELS[0], strict=True):
        tifffile.imwrite(tmp_path / name, plane, description=ome(name, image(names, 1)), metadata=None)
    assert volmorph.open(tmp_path).axes == tuple("cyx")
    assert_holds(open_source(tmp_path / "p[1-3].ome.tif"), VOXELS[0, 1:4])
    (tmp_path / names[4]).unlink()
    with pytest.raises(ValueError, match=r"lacks p4\.ome\.tif.*a glob"):
        open_source(tmp_path)
    assert_holds(open_source(tmp_path / "*.tif"), VOXELS[0, :4])
