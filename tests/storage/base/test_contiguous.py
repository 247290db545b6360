"""Raw, npy, NIfTI, MRC and NRRD: a header, and voxels in one order."""

import bz2
import gzip
import pickle
import struct
import tracemalloc

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest

import volmorph
from volmorph.storage import Choice, open_source
from volmorph.storage.base import contiguous

VOXELS = np.random.default_rng(0).integers(0, 30000, (5, 6, 7)).astype("i2")


def facts(volume):
    return "".join(volume.axes), volume.spacing, volume.units, volume.origin


def write(path, voxels=VOXELS):
    name = path.name.lower()
    if ".nii" in name or ".img" in name:
        nibabel.save(nibabel.Nifti1Image(voxels.T, np.eye(4)), path)
    elif ".mrc" in name:
        with mrcfile.new(
            path, voxels, {"gz": "gzip", "bz2": "bzip2"}.get(path.suffix[1:]), overwrite=True
        ) as file:
            file.set_extended_header(np.zeros(3, "V7"))
    elif name.endswith(".npy"):
        np.save(path, np.asfortranarray(voxels) if name[0] == "f" else voxels.astype(">i2"))
    else:
        nrrd.write(str(path), voxels, {"encoding": path.stem}, index_order="C")
    return path


PLAIN = ["a.nii", "a.img", "a.mrc", "c.npy", "f.npy", "raw.nrrd", "raw.nhdr"]
STREAMS = [
    "a.nii.gz",
    "a.img.gz",
    "a.mrc.gz",
    "a.mrc.bz2",
    "gzip.nrrd",
    "bzip2.nrrd",
    "ascii.nrrd",
    "gzip.nhdr",
]


@pytest.mark.parametrize("name", PLAIN + STREAMS)
@pytest.mark.parametrize(("band", "gap"), [(1 << 20, 1 << 15), (30, 8), (8, 6)])
def test_any_window(tmp_path, monkeypatch, assert_holds, name, band, gap):
    monkeypatch.setattr(contiguous, "_BAND_BYTES", band)
    monkeypatch.setattr(contiguous, "_GAP_BYTES", gap)
    source = pickle.loads(pickle.dumps(open_source(write(tmp_path / name))))
    assert source.is_stream == (name in STREAMS)
    assert_holds(source, VOXELS)
    np.testing.assert_array_equal(volmorph.open(tmp_path / name), VOXELS)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mrc", "a.mrc.gz", "c.npy", "gzip.nrrd"])
@pytest.mark.parametrize("other", ["blob", "{}"])
def test_known_by_content(tmp_path, assert_holds, name, other):
    assert_holds(open_source(write(tmp_path / name).rename(tmp_path / other.format(name.upper()))), VOXELS)


@pytest.mark.parametrize("name", [n for n in PLAIN + STREAMS if "nhdr" not in n])
def test_truncated(tmp_path, name):
    content = write(path := tmp_path / name).read_bytes()
    for length in (10, len(content) // 2, len(content) - 7):
        path.write_bytes(content[:length])
        with pytest.raises((ValueError, OSError), match=rf"{name}.*truncated"):
            np.asarray(volmorph.open(path))


def test_wrong_checksum(tmp_path):
    content = bytearray(write(path := tmp_path / "gzip.nrrd").read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(OSError, match=r"gzip\.nrrd: CRC"):
        np.asarray(volmorph.open(path))


@pytest.mark.parametrize("name", ["a.nii", "c.npy", "raw.nhdr", "a.mrc.gz"])
def test_changed_after_opening(tmp_path, read, name):
    source = open_source(path := write(tmp_path / name))
    before = source.fingerprint()
    write(path, VOXELS + 1)
    assert source.fingerprint() != before
    np.testing.assert_array_equal(read(source), VOXELS + 1)
    write(path, VOXELS.reshape(7, 6, 5))
    with pytest.raises(OSError, match="changed since it was opened"):
        read(source)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="deleted"):
        read(source)


@pytest.mark.parametrize("voxels", [np.float32(3), np.zeros((0, 3)), np.arange(9), np.eye(3, dtype=bool)])
def test_npy_of_any_shape(tmp_path, voxels):
    np.save(tmp_path / "a.npy", voxels)
    np.testing.assert_array_equal(np.asarray(volmorph.open(tmp_path / "a.npy")), voxels, strict=True)


def test_npy_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, 1]))
    with pytest.raises(ValueError, match="not numbers"):
        open_source(tmp_path / "a.npy")


def test_raw(tmp_path, assert_holds, read):
    (path := tmp_path / "a.raw").write_bytes(b"II*\0" + VOXELS.astype(">i2").tobytes() + b"end")
    assert_holds(open_source(path, Choice(shape=[5, 6, 7], dtype=">i2", offset=4)), VOXELS)
    assert read(open_source(path, Choice(shape=4, dtype=bool, offset=0))).view("u1").tolist() == [1, 1, 1, 0]
    (path := tmp_path / "a.raw.gz").write_bytes(gzip.compress(VOXELS.tobytes()))
    np.testing.assert_array_equal(volmorph.open(path, shape=VOXELS.shape, dtype="i2"), VOXELS)
    with pytest.raises(OSError, match="holds more than"):
        np.asarray(volmorph.open(path, shape=VOXELS.shape, dtype="u1"))


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({}, "give both its shape and its dtype"),
        ({"shape": (5, 6, 7)}, "give both its shape and its dtype"),
        ({"shape": (5, 6, 7), "dtype": "u1"}, "420 bytes.*end at 210.*offset="),
        ({"shape": (5, 6, 7), "dtype": "f4"}, "truncated, or not as described"),
        ({"shape": (5, -6, 7), "dtype": "i2"}, "must be positive whole numbers"),
        ({"shape": "567", "dtype": "i2"}, "must be positive whole numbers"),
        ({"shape": (5, 6, 7), "dtype": "word"}, "dtype='word' must be"),
        ({"shape": (5, 6, 7), "dtype": object}, "must be a type of number"),
    ],
)
def test_raw_described_wrongly(tmp_path, choice, words):
    VOXELS.tofile(tmp_path / "a.vol")
    with pytest.raises(ValueError, match=words):
        volmorph.open(tmp_path / "a.vol", **choice)


def test_each_reading_of_a_raw_file_is_other_work(tmp_path):
    VOXELS.tofile(path := tmp_path / "a.raw")
    for dtype, offset in [("<i2", 0), (">i2", 0), (">i2", 2), (">u2", 2)]:
        volume = volmorph.open(path, shape=(4, 6, 7), dtype=dtype, offset=offset)
        saved = volmorph.save(volume, tmp_path / "out.zarr", overwrite=True)
        np.testing.assert_array_equal(saved, np.fromfile(path, dtype, 168, offset=offset).reshape(4, 6, 7))


def test_a_window_of_a_file_over_4_gb_takes_little_memory(tmp_path, read):
    with (path := tmp_path / "a.raw").open("wb") as file:  # A sparse file.
        file.seek(70 * 8192 * 8192 - 2)
        file.write(b"\5\6")
    source = open_source(path, Choice(shape=(70, 8192, 8192), dtype="u1"))
    tracemalloc.start()
    columns = read(source, (slice(69, 70), slice(0, 8192), slice(8190, 8192)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert (columns[0, -1].tolist(), columns.sum(), peak < 4 << 20) == ([5, 6], 11, True)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_calibration(tmp_path, kind):
    affine = nibabel.affines.from_matvec(np.diag([-0.3, 0.7, 11.4]), [1.1, -2, 3])
    image = kind(VOXELS.T.reshape(7, 3, 2, 5), affine)
    image.header.set_zooms((0.3, 0.7, 11.4, 2.2))
    image.header.set_xyzt_units("micron", "msec")
    nibabel.save(image, tmp_path / "a.nii")
    units = ("millisecond", *["micrometer"] * 3)
    assert facts(volmorph.open(tmp_path / "a.nii")) == ("tzyx", (2.2, 11.4, 0.7, 0.3), units, (0, 3, -2, 1.1))


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4"])
def test_nifti_is_scaled_as_by_nibabel(tmp_path, assert_holds, dtype):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(dtype)
    image = nibabel.Nifti1Image((VOXELS % 200).astype(dtype), np.eye(4), header)
    image.header.set_slope_inter(0.1, -1024.3)
    nibabel.save(image, tmp_path / "a.nii")
    expected = np.asarray(nibabel.load(tmp_path / "a.nii").dataobj).T
    assert expected.max() < 0
    assert_holds(open_source(tmp_path / "a.nii"), expected)


def test_nifti_in_colour(tmp_path):
    colours = np.random.default_rng(0).integers(0, 255, (2, 4, 5, 3), "u1")
    nibabel.save(
        nibabel.Nifti1Image(colours.view([(c, "u1") for c in "RGB"])[..., 0].T, np.eye(4)), tmp_path / "a.nii"
    )
    assert volmorph.open(tmp_path / "a.nii").axes == tuple("zyxc")
    np.testing.assert_array_equal(volmorph.open(tmp_path / "a.nii"), colours)


def test_mrc_calibration(tmp_path):
    with mrcfile.new(path := tmp_path / "a.map", VOXELS) as file:
        file.voxel_size = (1.1, 11.4, 0.83)
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
        file.header.nxstart = -10
    assert facts(volmorph.open(path)) == ("yxz", (11.4, 1.1, 0.83), ("angstrom",) * 3, (0, 0, -8.3))
    with mrcfile.open(path, "r+") as file:
        file.header.origin = (1.1, 2, 3)
    assert volmorph.open(path).origin == (2, 1.1, 3)


def test_mrc_without_signature_or_cell(tmp_path, assert_holds):
    content = bytearray(write(path := tmp_path / "a.mrc").read_bytes())
    content[208:216] = bytes(8)
    path.write_bytes(content)
    assert_holds(open_source(path), VOXELS)
    assert open_source(path).calibration is None


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            {
                "space": "RAS",
                "space directions": [[0, -0.3, 0], [np.float32(11.4), 0, 0], [0, 0, 2]],
                "space units": ["mm"] * 3,
                "space origin": [1, 2, 3],
            },
            ("zyx", (2, 11.4, 0.3), ("millimeter",) * 3, (3, 1, 2)),
        ),
        (
            {
                "space dimension": 2,
                "space directions": [[np.nan] * 2, [5, 0], [0, 2]],
                "kinds": ["vector", "domain", "domain"],
                "space origin": [1, 2],
            },
            ("yxc", (2, 5, 1), (None,) * 3, (2, 1, 0)),
        ),
        (
            {"spacings": [0.5, -2, 3], "units": ["um", "um", "s"], "kinds": ["space", "space", "time"]},
            ("tyx", (3, 2, 0.5), ("second", "micrometer", "micrometer"), (0, 0, 0)),
        ),
    ],
)
def test_nrrd_calibration(tmp_path, header, expected):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS, header, index_order="C")
    assert facts(volmorph.open(tmp_path / "a.nrrd")) == expected


@pytest.mark.parametrize("before", [b"", b"a header of another kind"])
@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("bzip2", bz2.compress)])
def test_compressed_nrrd_whose_voxels_end_it(tmp_path, encoding, compress, before):
    text = f"NRRD0004\ntype: short\ndimension: 3\nsizes: 7 6 5\nendian: little\nencoding: {encoding}\n"
    stream = compress(before) + compress(VOXELS.tobytes())
    (tmp_path / "a.nrrd").write_bytes(f"{text}byte skip: -1\n\n".encode() + stream)
    np.testing.assert_array_equal(volmorph.open(tmp_path / "a.nrrd"), VOXELS)


def test_quantized_nrrd_names_its_old_range(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS, {"old min": -0.5, "old max": 2}, index_order="C")
    with pytest.warns(UserWarning, match=r"a\.nrrd was quantized from the range -0.5 to 2"):
        np.testing.assert_array_equal(volmorph.open(tmp_path / "a.nrrd"), VOXELS)


def test_voxels_open_through_the_header_beside_them(tmp_path, assert_holds):
    write(tmp_path / "raw.nhdr")
    assert_holds(open_source(tmp_path / "raw.raw"), VOXELS)
    (tmp_path / "raw.bin").write_bytes(VOXELS.tobytes())
    with pytest.raises(ValueError, match="give both its shape and its dtype"):
        open_source(tmp_path / "raw.bin")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.img.gz"])
def test_analyze(tmp_path, name, order):
    header = nibabel.Spm99AnalyzeHeader(endianness=order)
    header.set_data_shape((7, 6, 5, 1))
    header.set_data_dtype("i2")
    header.set_zooms((0.3, 0.7, 11.4, 0))
    header.set_slope_inter(0.5)
    (tmp_path / "a.hdr").write_bytes(header.binaryblock)
    voxels = VOXELS.astype(f"{order}i2").tobytes()
    is_packed = name.endswith(".gz")
    (tmp_path / (name if is_packed else "a.img")).write_bytes(gzip.compress(voxels) if is_packed else voxels)
    volume = volmorph.open(tmp_path / name)
    np.testing.assert_array_equal(volume, VOXELS * 0.5)
    assert facts(volume) == ("zyx", (11.4, 0.7, 0.3), ("millimeter",) * 3, (0, 0, 0))
    (tmp_path / "a.mat").touch()
    with pytest.warns(UserWarning, match=r"directions in a\.mat"):
        volmorph.open(tmp_path / name)


IMOD = 1146047817
BYTES = (VOXELS % 256).astype("u1")


def write_mrc(path, *, mode=0, version=0, stamp=0, flags=0, extremes=(0, 0), origin=(0, 0, 0)):
    mrcfile.write(path, BYTES.view("i1"), voxel_size=2)
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, 12, mode)
    struct.pack_into("<2f", content, 76, *extremes)
    struct.pack_into("<i", content, 108, version)
    struct.pack_into("<2i", content, 152, stamp, flags)
    struct.pack_into("<3f", content, 196, *origin)
    path.write_bytes(content)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("header", "dtype"),
    [
        ({"stamp": IMOD}, "u1"),
        ({"stamp": IMOD, "flags": 12}, "u1"),
        ({"stamp": IMOD, "flags": 1, "version": 20140}, "i1"),
        ({"extremes": (0, 255)}, "u1"),
        ({"extremes": (-128, 127)}, "i1"),
        ({"version": 20141}, "i1"),
        ({"version": 20140, "extremes": (10, 200)}, "u1"),
    ],
)
def test_sign_of_mrc_bytes(tmp_path, assert_holds, header, dtype):
    assert_holds(open_source(write_mrc(tmp_path / "a.mrc", **header)), BYTES.view(dtype))


def test_mrc_bytes_of_unknown_sign(tmp_path):
    with pytest.warns(UserWarning, match="does not say whether its bytes"):
        volume = volmorph.open(write_mrc(tmp_path / "a.mrc"))
    np.testing.assert_array_equal(np.asarray(volume.astype("uint8")), BYTES, strict=True)


@pytest.mark.parametrize(("header", "sign"), [({}, -1), ({"flags": 4}, 1), ({"version": 20140}, 1)])
def test_imods_own_origin_has_the_opposite_sign(tmp_path, header, sign):
    path = write_mrc(tmp_path / "a.mrc", stamp=IMOD, origin=(1, 2, 3), **header)
    assert volmorph.open(path).origin == (3 * sign, 2 * sign, sign)


@pytest.mark.parametrize("header", [{"mode": 101}, {"mode": 3}, {"stamp": IMOD, "flags": 16}])
def test_mrc_modes_that_are_not_read(tmp_path, header):
    with pytest.raises(ValueError, match=r"a\.mrc holds .*(4-bit|complex).*newstack"):
        open_source(write_mrc(tmp_path / "a.mrc", **header))


def test_mrc_in_colour(tmp_path):
    path = write_mrc(tmp_path / "a.mrc", mode=16)
    colours = np.stack([BYTES, BYTES // 2, BYTES // 3], axis=-1)
    path.write_bytes(path.read_bytes()[:1024] + colours.tobytes())
    assert volmorph.open(path).axes == tuple("zyxc")
    np.testing.assert_array_equal(volmorph.open(path), colours)


@pytest.mark.parametrize("skip", ["byte skip: -1", "byteskip: 8", "line skip: 1\nbyte skip: 3"])
def test_nrrd_header_for_another_file(tmp_path, assert_holds, skip):
    text = "NRRD0004\ntype: short\ndimension: 3\nsizes: 7 6 5\nendian: big\nencoding: raw"
    (tmp_path / "a.nhdr").write_text(f"{text}\n{skip}\ndata file: b\n")
    with pytest.raises(ValueError, match="/b, which does not exist"):
        open_source(tmp_path / "a.nhdr")
    (tmp_path / "b").write_bytes(b"line\nabc" + VOXELS.astype(">i2").tobytes())
    assert_holds(open_source(tmp_path / "a.nhdr"), VOXELS)


NRRD_START = "NRRD0004\ntype: short\ndimension: 3\nsizes: 7 6 5\nendian: little\nencoding: raw\n"


def test_nrrd_header_that_is_not_ascii(tmp_path):
    space = (
        'space dimension: 3\nspace directions: (1, 0, 0) (0, 2, 0) (0, 0, 3)\nspace units: "µm" "µm" "µm"\n'
    )
    (tmp_path / "a.nrrd").write_bytes(f"{NRRD_START}{space}\n".encode() + VOXELS.tobytes())
    (tmp_path / "a.nhdr").write_bytes(f"{NRRD_START}{space}data file: käfer.raw\n".encode())
    VOXELS.tofile(tmp_path / "käfer.raw")
    for volume in map(volmorph.open, (tmp_path / "a.nrrd", tmp_path / "a.nhdr")):
        assert (volume.spacing, volume.units) == ((3, 2, 1), ("micrometer",) * 3)
        np.testing.assert_array_equal(volume, VOXELS)


def test_nrrd_with_a_list_of_files_is_not_called_damaged(tmp_path):
    (tmp_path / "a.nhdr").write_text(f"{NRRD_START}data file: LIST\na.raw\nb.raw\n")
    with pytest.raises(ValueError, match=r"a\.nhdr spreads its voxels over several files"):
        open_source(tmp_path / "a.nhdr")
