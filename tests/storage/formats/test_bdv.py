"""BigDataViewer images, in HDF5 and in N5."""

import json
import pickle

import h5py
import numpy as np
import pytest
import tensorstore as ts

import volmorph
from volmorph.storage import Choice, open_source

VOXELS = np.random.default_rng(0).integers(1, 65536, (2, 4, 4, 6, 8)).astype("u2")
"""By time and setup."""
FACTORS = [[1, 1, 1], [2, 2, 1]]
UM = ("micrometer",) * 3
CALIBRATION = "1 0 0 0  0 1 0 0  0 0 4 0"
TWO_CHANNELS = [{"channel": 0}, {"channel": 1}]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
containers = pytest.mark.parametrize("suffix", [".h5", ".n5"])


def container(path, setups, times=(0, 1)):
    views = [(t, s, VOXELS[k, s]) for k, t in enumerate(times) for s in range(setups)]
    levels = [(t, s, n, v[::z, ::y, ::x]) for t, s, v in views for n, (x, y, z) in enumerate(FACTORS)]
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            for s in range(setups):
                file[f"s{s:02}/resolutions"], file[f"s{s:02}/subdivisions"] = (
                    np.double(FACTORS),
                    [[4, 3, 2]] * 2,
                )
            for t, s, n, voxels in levels:
                file.create_dataset(f"t{t:05}/s{s:02}/{n}/cells", data=voxels.astype("i2"), chunks=(2, 3, 4))
        return path
    for t, s, n, voxels in levels:
        spec = {"driver": "n5", "kvstore": f"file://{path}/setup{s}/timepoint{t}/s{n}"}
        store = ts.open(spec, create=True, dtype="uint16", shape=voxels.T.shape).result()
        store.write(voxels.T).result()
        attributes = {"downsamplingFactors": FACTORS, "dataType": "uint16"}
        (path / f"setup{s}/attributes.json").write_text(json.dumps(attributes))
    return path


def header(data, setups=TWO_CHANNELS, moves=lambda t, s: [], times="0-1", missing="", name=None):
    """`moves` gives the transforms that follow a view's calibration, outermost first."""
    kind = "hdf5" if data.suffix == ".h5" else "n5"
    listed = "".join(
        f"<ViewSetup><id>{s}</id><name>{s}</name><size>8 6 4</size>"
        "<voxelSize><unit>\N{MICRO SIGN}m</unit><size>0.5 0.5 2.0</size></voxelSize><attributes>"
        + "".join(f"<{key}>{value}</{key}>" for key, value in attributes.items())
        + "</attributes></ViewSetup>"
        for s, attributes in enumerate(setups)
    )
    registrations = "".join(
        f'<ViewRegistration timepoint="{t}" setup="{s}">'
        + "".join(
            f'<ViewTransform type="affine"><affine>{affine}</affine></ViewTransform>'
            for affine in (*moves(t, s), CALIBRATION)
        )
        + "</ViewRegistration>"
        for t in range(21)
        for s in range(len(setups))
    )
    if not times.startswith("type"):
        times = f'type="pattern"><integerpattern>{times}</integerpattern>'
    path = data.with_name(name or f"{data.stem}.xml")
    path.write_text(
        f"""<?xml version="1.0" encoding="UTF-8"?>
        <SpimData version="0.2"><BasePath type="relative">.</BasePath><SequenceDescription>
        <ImageLoader format="bdv.{kind}"><{kind} type="relative">{data.name}</{kind}></ImageLoader>
        <ViewSetups>{listed}<Attributes name="channel"><Channel><id>0</id><name>488</name></Channel>
        <Channel><id>1</id><name>561</name></Channel></Attributes></ViewSetups>
        <Timepoints {times}</Timepoints><MissingViews>{missing}</MissingViews>
        </SequenceDescription><ViewRegistrations>{registrations}</ViewRegistrations></SpimData>""",
        encoding="utf-8",
    )
    return path


def dataset(data, t, s, level):
    return data / (
        f"t{t:05}/s{s:02}/{level}/cells" if data.suffix == ".h5" else f"setup{s}/timepoint{t}/s{level}"
    )


def shifted(x):
    return f"1 0 0 {x}  0 1 0 0  0 0 1 8"


@containers
def test_image_by_its_xml_its_container_or_a_dataset(tmp_path, assert_holds, suffix):
    xml = header(data := container(tmp_path / f"a{suffix}", 2))
    for path in (xml, data):
        source = pickle.loads(pickle.dumps(open_source(path)))
        assert_holds(source, VOXELS[:, :2])
        found = source.calibration
        assert (found.names, found.spacing, found.units[2:]) == (tuple("tczyx"), (1, 1, 2, 0.5, 0.5), UM)
        assert source.describe()["channels"] == "488, 561"
        assert_holds(open_source(path, Choice(level=1)), VOXELS[:, :2, :, ::2, ::2])
    assert_holds(source := open_source(dataset(data, 1, 1, 1)), VOXELS[1, 1, :, ::2, ::2])
    assert (source.calibration.spacing, source.calibration.origin) == ((2, 1, 1), (0, 0.25, 0.25))
    before = source.fingerprint()
    xml.write_bytes(xml.read_bytes() + b"\n")
    assert source.fingerprint() != before


def test_int16_is_uint16_unless_the_setup_says_otherwise(tmp_path):
    voxels = np.full((8, 8, 8), 100, "u2")
    voxels[2:4, 2:4, 2:4] = 40000
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["s00/resolutions"], file["t00000/s00/0/cells"] = np.ones((1, 3)), voxels.view("i2")
    volume = volmorph.open(dataset(path, 0, 0, 0))
    np.testing.assert_array_equal(volume, voxels, strict=True)
    np.testing.assert_array_equal(volmorph.binarize(volume), voxels > 100)
    with h5py.File(path, "a") as file:
        file["s00"].attrs["dataType"] = "int16"
    np.testing.assert_array_equal(volmorph.open(path), voxels.view("i2"), strict=True)


@containers
def test_tiles_are_series_with_their_own_origins(tmp_path, assert_holds, suffix):
    setups = [{"channel": c, "tile": tile} for c in range(2) for tile in range(2)]
    xml = header(container(tmp_path / f"a{suffix}", 4), setups, lambda t, s: [shifted(s % 2 * 7)])
    with pytest.raises(ValueError, match=r"series=0 to 1.*0 \(setup 0 and 2: tile 0\), 1 \(setup 1 and 3"):
        open_source(xml)
    for path, choice in [(xml, Choice(series=1)), (xml / "1/0", None), (xml.with_suffix(suffix) / "1", None)]:
        source = open_source(path, choice)
        assert_holds(source, VOXELS[:, 1::2])
        assert source.calibration.origin == (0, 0, 4, 0, 3.5)


@pytest.mark.parametrize(
    ("setups", "moves"),
    [
        (TWO_CHANNELS, lambda t, s: [shifted(s)]),
        ([{"channel": 0, "angle": 0}, {"channel": 1, "angle": 1}], lambda t, s: []),
        ([{"channel": 0}] * 2, lambda t, s: []),
        ([{}] * 2, lambda t, s: []),
    ],
)
def test_only_channels_on_one_grid_are_stacked(tmp_path, setups, moves):
    with pytest.raises(ValueError, match="2 series"):
        open_source(header(container(tmp_path / "a.h5", 2), setups, moves))


@pytest.mark.parametrize(
    ("moves", "words"),
    [
        (lambda t, s: ["0 0 1 5  0 1 0 0  -1 0 0 0"], "turns"),
        (lambda t, s: ["1 0 0 0  0 1 0.7 0  0 0 1 0"], "shears"),
        (lambda t, s: ["1 0 0 0  0 1 0 0  0 0 1.3 0"], "scales"),
        (lambda t, s: [f"1 0 0 {t}  0 1 0 0  0 0 1 0"], "from time to time"),
    ],
)
def test_registration_that_is_not_applied(tmp_path, moves, words):
    with pytest.warns(UserWarning, match=f"{words}.*does not apply"):
        found = open_source(header(container(tmp_path / "a.h5", 2), moves=moves)).calibration
    assert (found.spacing[2:], found.origin[2:]) == ((2, 0.5, 0.5), (0, 0, 0))


@pytest.mark.parametrize(
    ("times", "stored"),
    [
        ("10-20:10", (10, 20)),
        ("10, 2", (2, 10)),
        ('type="range"><first>3</first><last>4</last>', (3, 4)),
        ('type="list"><TimePoint><id>5</id></TimePoint><TimePoint><id>1</id></TimePoint>', (1, 5)),
    ],
)
def test_times(tmp_path, assert_holds, times, stored):
    assert_holds(open_source(header(container(tmp_path / "a.h5", 2, stored), times=times)), VOXELS[:, :2])


@containers
def test_missing_views(tmp_path, assert_holds, suffix):
    data = container(tmp_path / f"a{suffix}", 1, (0, 2))
    with pytest.raises(FileNotFoundError, match=r"(t00001|timepoint1)/.* does not exist"):
        open_source(header(data, [{}], times="0-2"))
    with pytest.warns(UserWarning, match="lacks setup 0 at the times 1,"):
        source = open_source(
            header(data, [{}], times="0-2", missing='<MissingView timepoint="1" setup="0"/>')
        )
    assert_holds(source, VOXELS[:, 0])


@containers
def test_finding_the_xml(tmp_path, assert_holds, suffix):
    data = container(tmp_path / f"a{suffix}", 2)
    with pytest.raises(ValueError, match="2 series"):
        open_source(data)
    assert_holds(source := open_source(data, Choice(series=1, level=1)), VOXELS[:, 1, :, ::2, ::2])
    assert source.calibration.spacing == (1, 1, 2, 2)
    header(data, name="stitched.xml")
    header(data.with_stem("other"))
    assert open_source(data).calibration.units[2:] == UM
    header(data, name="fused.xml")
    with pytest.warns(UserWarning, match="several files give one.*fused.xml, stitched.xml"):
        open_source(dataset(data, 0, 0, 0))
    xml = header(data)
    assert open_source(data).calibration.units[2:] == UM
    xml.write_bytes(xml.read_bytes()[:300])
    with pytest.warns(UserWarning, match="without its voxel size"):
        assert_holds(open_source(dataset(data, 0, 0, 0)), VOXELS[0, 0])


def test_partitions(tmp_path, assert_holds):
    part = container(tmp_path / "a-01.h5", 2)
    with h5py.File(data := container(tmp_path / "a.h5", 2), "a") as file:
        for s in range(2):
            del file[name := f"t00001/s0{s}/0/cells"]
            file[name] = h5py.ExternalLink(part.name, name)
    assert_holds(source := open_source(xml := header(data)), VOXELS[:, :2])
    before = source.fingerprint()
    with h5py.File(part, "a") as file:
        file["more"] = np.arange(1000)
    assert source.fingerprint() != before
    part.unlink()
    with pytest.raises(ValueError, match=r"to a-01\.h5/t00001/s00/0/cells, which does not exist"):
        open_source(xml)


def test_xml_that_cannot_be_followed(tmp_path):
    xml = header(tmp_path / "a.h5")
    with pytest.raises(FileNotFoundError, match=r"keeps its voxels in .*a\.h5, which does not exist"):
        open_source(xml)
    xml.write_bytes(xml.read_bytes().replace(b"bdv.hdf5", b"spimreconstruction.filemap2"))
    with pytest.raises(ValueError, match=r"xml keeps .* 'spimreconstruction\.filemap2'.*resave it"):
        open_source(xml)
