import pickle
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, encaps, uid

import volmorph
from volmorph.storage import Choice, open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STORED = np.random.default_rng(0).integers(0, 4096, (5, 6, 7)).astype("u2")
VALUES = STORED.astype("i2") - 1024
AXIAL = [1, 0, 0, 0, 1, 0]
NAMES = ["IM3", "IM10", "IM1", "a.DCM", "IM2"]  # in no order


def item(**fields):
    data = Dataset()
    data.update(fields)
    return [data]


def write(path, pixels, syntax=uid.ExplicitVRLittleEndian, has_preamble=True, **fields):
    data = Dataset()
    data.set_pixel_data(
        pixels, "RGB" if pixels.dtype == "u1" else "MONOCHROME2", min(12, 8 * pixels.itemsize)
    )
    data.SOPClassUID, data.SeriesInstanceUID, data.Modality = uid.CTImageStorage, "1.2.3", "CT"
    data.update({key: value for key, value in fields.items() if value is not None})
    if syntax == uid.RLELossless:
        data.compress(syntax)
    elif syntax.is_compressed:
        data.PixelData = encaps.encapsulate([b"\xff\xd8\xff\xd9"])
    data.file_meta.TransferSyntaxUID = syntax
    if not has_preamble:
        del data.file_meta
    data.save_as(path, enforce_file_format=has_preamble, implicit_vr=syntax.is_implicit_VR)
    return path


def write_series(folder, changes=None, **common):
    for k, name in enumerate(NAMES):
        fields = {"ImagePositionPatient": [10, -20, 30 + 2.5 * k], "ImageOrientationPatient": AXIAL}
        fields |= {"PixelSpacing": [0.7, 0.3], "RescaleSlope": 1, "RescaleIntercept": -1024}
        fields |= {"InstanceNumber": 5 - k, "SliceThickness": 9, "pixels": STORED[k], **common}
        write(folder / name, **fields | (changes or {}).get(k, {}))
    return folder


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
@pytest.mark.parametrize("pattern", ["", "*"])
def test_series_is_ordered_by_position_and_rescaled(tmp_path, assert_holds, syntax, pattern):
    write_series(tmp_path, syntax=syntax)
    (tmp_path / "README").write_text("words")
    (tmp_path / "._a.dcm").write_text("left by macOS")
    Image.new("L", (3, 3)).save(tmp_path / "preview.png")
    (report,) = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    report.save_as(tmp_path / "report", enforce_file_format=True, implicit_vr=True)
    assert_holds(pickle.loads(pickle.dumps(open_source(tmp_path / pattern))), VALUES)
    volume = volmorph.open(tmp_path / pattern)
    assert (volume.axes, volume.spacing, volume.origin) == (tuple("zyx"), (2.5, 0.7, 0.3), (30, -20, 10))
    assert volume.units == ("millimeter",) * 3


def test_one_slice_is_a_plane(tmp_path, assert_holds):
    volume = volmorph.open(write_series(tmp_path) / NAMES[1])
    assert (volume.axes, volume.spacing, volume.origin) == (("y", "x"), (0.7, 0.3), (-20, 10))
    assert_holds(open_source(tmp_path / NAMES[1]), VALUES[1])
    old = write(tmp_path / "old.dcm", STORED[0], uid.ImplicitVRLittleEndian, has_preamble=False)
    assert_holds(open_source(old), STORED[0])


def test_preamble_that_begins_as_a_tiff(tmp_path, assert_holds):
    path = write(tmp_path / "IM1", STORED)
    path.write_bytes(b"II*\0" + path.read_bytes()[4:])
    assert_holds(open_source(path), STORED)


def test_each_slice_has_its_own_slope(tmp_path, assert_holds):
    expected = np.stack([*VALUES[:4], STORED[4] * 0.25 - 1024])
    assert_holds(open_source(write_series(tmp_path, {4: {"RescaleSlope": 0.25}})), expected)


def test_sagittal_series_keeps_its_positions(tmp_path):
    places = {k: {"ImagePositionPatient": [10 + 2 * k, -20, 30]} for k in range(5)}
    volume = volmorph.open(write_series(tmp_path, places, ImageOrientationPatient=[0, 1, 0, 0, 0, -1]))
    np.testing.assert_array_equal(volume, VALUES[::-1])
    assert volume[1:, 2:, 3:].origin == (16, 28.6, -19.1)


def test_tilted_gantry(tmp_path):
    with pytest.warns(UserWarning, match="skewed grid"):
        volmorph.open(write_series(tmp_path, ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6]))


def test_positions_with_few_digits(tmp_path):
    places = {k: {"ImagePositionPatient": [0, 0, round(0.625 * k, 2)]} for k in range(5)}
    assert volmorph.open(write_series(tmp_path, places)).spacing[0] == 0.625


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ImagePositionPatient": [10, -20, 42.5]}, r"uneven steps: 5 mm from a\.DCM to IM2, but 2\.5 mm"),
        ({"ImagePositionPatient": [13, -20, 40]}, "uneven steps"),
        ({"ImagePositionPatient": [10, -20, 30]}, "several slices at one position, such as IM2 and IM3"),
        ({"ImagePositionPatient": None}, "IM2 has none"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "different orientations.*IM2"),
        ({"PixelSpacing": [1, 1]}, "different pixel spacings.*IM2"),
        ({"pixels": STORED[0, :4]}, "different pixels.*6 x 7 unsigned 16-bit.*IM2 has 4 x 7"),
        ({"SeriesInstanceUID": "1.2.4"}, "2 DICOM series; choose one with series=0 to 1.*4 files"),
        ({"ImageType": ["ORIGINAL", "MOSAIC"]}, "IM2 is a Siemens mosaic.*dcm2niix"),
        ({"syntax": uid.JPEGLosslessSV1}, "codec 'JPEG Lossless.*gdcmconv"),
        ({"syntax": uid.MPEG2MPML}, "codec 'MPEG2.*gdcmconv"),
    ],
)
def test_what_is_no_volume_is_refused_with_the_cause(tmp_path, change, words):
    with pytest.raises(ValueError, match=words) as caught:
        open_source(write_series(tmp_path, {4: change}))
    assert "damaged" not in str(caught.value)


def test_choosing_a_series(tmp_path, assert_holds):
    write_series(tmp_path, {k: {"SeriesInstanceUID": "1.2.2", "SeriesNumber": 7} for k in (3, 4)})
    first, second = (open_source(tmp_path, Choice(series=k)) for k in range(2))
    assert_holds(first, VALUES[:3])
    assert_holds(second, VALUES[3:])
    assert first.fingerprint() != second.fingerprint()


def test_slices_without_positions(tmp_path, assert_holds):
    with pytest.warns(UserWarning, match="ordered by their instance numbers"):
        assert_holds(open_source(write_series(tmp_path, ImagePositionPatient=None)), VALUES[::-1])
    (tmp_path / NAMES[2]).unlink()
    with pytest.raises(ValueError, match="their order is unknown"):
        open_source(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_truncated_slice_is_never_left_out(tmp_path, syntax):
    content = (path := write_series(tmp_path, syntax=syntax) / NAMES[4]).read_bytes()
    for length in range(132, len(content) - 8, 13):
        path.write_bytes(content[:length])
        with pytest.raises((ValueError, OSError), match=NAMES[4]):
            np.asarray(volmorph.open(tmp_path))


def test_changed_after_opening(tmp_path, read):
    source = open_source(write_series(tmp_path))
    before = source.fingerprint()
    write_series(tmp_path, {2: {"pixels": STORED[0]}})
    assert source.fingerprint() != before
    np.testing.assert_array_equal(read(source)[2], VALUES[0])
    write_series(tmp_path, {2: {"RescaleIntercept": 0}})
    with pytest.raises(OSError, match="IM1 has changed since it was opened"):
        read(source)
    (tmp_path / NAMES[0]).unlink()
    with pytest.raises(FileNotFoundError, match="IM3 was deleted"):
        read(source)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_enhanced_file(tmp_path, assert_holds, syntax):
    order = [3, 0, 4, 1, 2]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL),
        PixelMeasuresSequence=item(PixelSpacing=[0.7, 0.3]),
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1024),
    )
    own = [item(PlanePositionSequence=item(ImagePositionPatient=[1, 2, 3 + 4 * k]))[0] for k in order]
    groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": own}
    volume = volmorph.open(path := write(tmp_path / "scan", STORED[order], syntax, **groups))
    assert (volume.spacing, volume.origin) == ((4, 0.7, 0.3), (3, 2, 1))
    assert_holds(open_source(path), VALUES)


def test_dose_grid(tmp_path):
    fields = {"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": AXIAL, "PixelSpacing": [1, 1]}
    fields |= {"GridFrameOffsetVector": [0, -2, -4, -6, -8], "DoseGridScaling": 0.5}
    volume = volmorph.open(write(tmp_path / "dose.dcm", STORED, **fields))
    assert (volume.spacing, volume.origin) == ((2, 1, 1), (-5, 2, 1))
    np.testing.assert_array_equal(volume, STORED[::-1] * 0.5)


def test_film_in_colour(tmp_path):
    colours = np.stack([STORED, STORED // 2, STORED // 3], axis=-1).astype("u1")
    volume = volmorph.open(write(tmp_path / "a.dcm", colours, FrameTime=40))
    assert (volume.axes, volume.spacing[0], volume.units[0]) == (tuple("tyxc"), 40, "millisecond")
    np.testing.assert_array_equal(volume, colours)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ModalityLUTSequence": item(ModalityLUTType="US")}, "Modality LUT"),
        ({"RealWorldValueMappingSequence": item(RealWorldValueSlope=2.0)}, "Real World Value Mapping"),
        ({"PhotometricInterpretation": "MONOCHROME1"}, "MONOCHROME1"),
    ],
)
def test_what_is_not_applied_is_named(tmp_path, assert_holds, fields, words):
    with pytest.warns(UserWarning, match=words):
        assert_holds(open_source(write(tmp_path / "a.dcm", STORED, **fields)), STORED)


def test_a_window_of_many_frames_takes_little_memory(tmp_path, read):
    path = write(tmp_path / "a.dcm", np.ones((200, 128, 128), "u2"))
    tracemalloc.start()
    window = read(open_source(path), (slice(150, 152), slice(0, 9), slice(0, 9)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert window.all()
    assert peak < path.stat().st_size / 5


@pytest.mark.parametrize("fault", ["mosaic", "truncated"])
def test_fault_of_another_series_is_no_obstacle(tmp_path, assert_holds, fault):
    kind = ["ORIGINAL", "MOSAIC"] if fault == "mosaic" else None
    other = write(write_series(tmp_path) / "other", STORED[0], SeriesNumber=2, ImageType=kind)
    other.write_bytes(other.read_bytes()[: -20 if fault == "truncated" else None])
    assert_holds(open_source(tmp_path, Choice(series=0)), VALUES)
    with pytest.raises(ValueError, match=f"other is .*{fault}"):
        open_source(tmp_path, Choice(series=1))


def test_small_pixels_of_another_size(tmp_path):
    write_series(tmp_path, {4: {"PixelSpacing": [0.00055, 0.00055]}}, PixelSpacing=[0.0005, 0.0005])
    with pytest.raises(ValueError, match="different pixel spacings"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "count", "left_out"),
    [("tif", 3, "5 DICOM files"), ("png", 5, "5 DICOM files"), ("png", 3, "3 pictures")],
)
def test_folder_of_both_kinds_says_what_it_leaves_out(tmp_path, assert_holds, suffix, count, left_out):
    for k in range(count):
        Image.fromarray(STORED[k]).save(tmp_path / f"s{k}.{suffix}")
    with pytest.warns(UserWarning, match=f"also holds {left_out}"):
        source = open_source(write_series(tmp_path))
    assert_holds(source, STORED[:count] if "DICOM" in left_out else VALUES)
    assert_holds(open_source(tmp_path / f"*.{suffix}"), STORED[:count])


def test_slide_that_is_a_tiff_too_opens_as_that(tmp_path, assert_holds):
    path = write(tmp_path / "slide.dcm", STORED, TotalPixelMatrixRows=30)
    with pytest.raises(ValueError, match="tiles of a slide"):
        open_source(path)
    # The TIFF's header lies in DICOM's preamble, and its pages after DICOM's pixels.
    dicom = path.read_bytes()[128:]
    with path.open("wb") as file, tifffile.TiffWriter(file) as tiff:
        tiff.filehandle.write(bytes(120) + dicom)
        tiff.write(STORED, photometric="minisblack")
    with pytest.warns(UserWarning, match="read as a TIFF, without its DICOM header.*tiles of a slide"):
        assert_holds(open_source(path), STORED)
