import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask.array as da
import fsspec
import jsonschema
import numpy as np
import ome_zarr.io
import ome_zarr.reader
import ome_zarr.writer
import ome_zarr_models.v04
import ome_zarr_models.v05
import pytest
import zarr
from typer.testing import CliRunner

import volmorph
from tests.cases import assert_same
from volmorph.cli.app import app
from volmorph.jobs.schema import recipe_schema
from volmorph.jobs.verify import verdicts_on
from volmorph.storage.files.places import files, place_of, read
from volmorph.storage.formats.zarr import ome_labels
from volmorph.storage.formats.zarr.ome_reader import labels_in
from volmorph.storage.publish import folder as folder_publisher
from volmorph.storage.publish import small_file
from volmorph.storage.publish import url as url_publisher

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 4, (7, 21, 26)).astype("u2") * 100
GREY = IDS + RNG.integers(0, 50, IDS.shape, "u2")
MODELS = {"0.4": ome_zarr_models.v04, "0.5": ome_zarr_models.v05}
KINDS = {"t": "time", "c": "channel"}

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


@pytest.fixture(params=["folder", "store"])
def home(request, tmp_path):
    yield str(tmp_path) if request.param == "folder" else f"memory://bucket/{tmp_path.name}"
    fsspec.filesystem("memory").store.clear()


def image_at(path, shapes, scales, names="zyx", version="0.5", **more):
    """An image as another program writes it, without voxels."""
    group = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2)
    for k, shape in enumerate(shapes):
        named = {"dimension_names": list(names)} if version == "0.5" else {}
        group.create_array(f"s{k}", shape=shape, dtype="u1", **named)
    datasets = [
        {"path": f"s{k}", "coordinateTransformations": [{"type": "scale", "scale": list(scale)}]}
        for k, scale in enumerate(scales)
    ]
    axes = [{"name": name, "type": KINDS.get(name[0], "space")} for name in names]
    image = {"axes": axes, "datasets": datasets, **more}
    group.attrs.update(
        {"ome": {"version": version, "multiscales": [image]}}
        if version == "0.5"
        else {"multiscales": [{"version": version, **image}]}
    )
    return path


def levels_by_others(path, name, version="0.5"):
    """Validate the image with one independent library, and read the labels' levels with another."""
    group = zarr.open_group(path, mode="r")
    model = MODELS[version].Image.from_zarr(group)
    MODELS[version].ImageLabel.from_zarr(group[f"labels/{name}"])
    assert name in (model.labels.label_paths if version == "0.5" else model.labels.attributes.labels)
    own, its = (node.attrs.asdict() for node in (group[f"labels/{name}"], group))
    own, its = own.get("ome", own), its.get("ome", its)
    assert own["image-label"]["source"] == {"image": "../../"}
    (own,), (its,) = own["multiscales"], its["multiscales"]
    for key in ("axes", "coordinateTransformations"):
        assert own.get(key) == its.get(key)
    assert [{**level, "path": 0} for level in own["datasets"]] == [{**d, "path": 0} for d in its["datasets"]]
    nodes = ome_zarr.reader.Reader(ome_zarr.io.parse_url(path))()
    node = next(node for node in nodes if node.zarr.basename() == name)
    assert any(isinstance(spec, ome_zarr.reader.Label) for spec in node.specs)
    return [level.compute() for level in node.data]


def modes(x, factors, shape):
    out = np.empty(shape, x.dtype)
    for index in np.ndindex(shape):
        cell = x[tuple(slice(i * f, (i + 1) * f) for i, f in zip(index, factors, strict=True))]
        ids, counts = np.unique(cell, return_counts=True)
        out[index] = ids[counts == counts.max()].max()
    return out


def stretched(x, shape):
    centres = ((2 * np.arange(m) + 1) * n // (2 * m) for n, m in zip(x.shape, shape, strict=True))
    return x[np.ix_(*centres)]


def contents(path):
    place = place_of(path)
    return {name: read(place / name) for name in files(place)}


def faults_in(path):
    return [verdict for verdict in verdicts_on(place_of(path), None) if verdict.findings]


@pytest.mark.parametrize("version", MODELS)
def test_labels_in_an_image_of_ours(tmp_path, version):
    path = tmp_path / "scan.ome.zarr"
    scan = volmorph.asvolume(GREY, spacing="2,1,1um", origin=(5, 0, -1))
    image = volmorph.save(scan, path, chunks=8, ome_version=version)
    before = contents(path)
    saved = volmorph.save_labels(IDS, path, "ids", chunks=8)
    volmorph.save_labels(image > 150, image, "a mask")
    assert (saved.spacing, saved.origin) == (image.spacing, image.origin)
    levels = levels_by_others(path, "ids", version)
    assert [level.shape for level in levels] == [(7, 21, 26), (7, 11, 13), (4, 6, 7)]
    assert_same(levels[0], IDS)
    assert_same(levels[1], modes(IDS, (1, 2, 2), (7, 11, 13)))
    assert_same(levels[2], modes(levels[1], (2, 2, 2), (4, 6, 7)))
    assert_same(levels_by_others(path, "a mask", version)[0], (GREY > 150).astype("u1"))
    assert before.items() <= contents(path).items()
    assert not [name for name in contents(path) if "partial" in name]
    assert not faults_in(path)
    with pytest.raises(FileExistsError, match="among its labels, which would be lost"):
        volmorph.save(scan + 1, path, overwrite=True)


@pytest.mark.parametrize("chunks", [(2, 3, 5), 32])
@pytest.mark.parametrize(
    ("shape", "scale", "factors"),
    [
        ((3, 10, 13), (2, 2, 2), (2, 2, 2)),  # rounded down
        ((7, 7, 9), (1, 3, 3), (1, 3, 3)),
        ((2, 5, 7), (4, 4, 4), (4, 4, 4)),
        ((4, 11, 13), (1, 1, 1), (2, 2, 2)),  # a scale that says nothing
        ((7, 10, 13), (1, 2.1, 2), None),  # stretched
        ((5, 14, 17), (1.4, 1.5, 26 / 17), None),
    ],
)
def test_the_levels_of_other_writers(tmp_path, shape, scale, factors, chunks):
    shared = [{"type": "scale", "scale": [3.0, 0.5, 0.5]}, {"type": "translation", "translation": [1, 2, 3]}]
    path = image_at(
        tmp_path / "x.zarr", [IDS.shape, shape], [(1, 1, 1), scale], coordinateTransformations=shared
    )
    with volmorph.config.set(block_memory="4kB" if chunks != 32 else "1MB"):
        volmorph.save_labels(IDS, path, "ids", chunks=chunks)
    assert_same(
        levels_by_others(path, "ids")[1], modes(IDS, factors, shape) if factors else stretched(IDS, shape)
    )


def test_an_image_and_labels_of_ome_zarr_py(tmp_path):
    group = zarr.create_group(path := tmp_path / "x.zarr")
    with warnings.catch_warnings(action="ignore"):
        ome_zarr.writer.write_image(GREY, group, axes="zyx", scale_factors=[2, 4])
        ome_zarr.writer.write_labels(IDS, group, "theirs", axes="zyx", scaler=None, scale_factors=[2, 4])
    theirs = contents(path / "labels/theirs")
    volmorph.save_labels(da.from_array(IDS, 9), path, "ours")
    assert labels_in(path) == ["theirs", "ours"]
    assert contents(path / "labels/theirs") == theirs
    assert [x.shape for x in levels_by_others(path, "ours")] == [group[f"s{k}"].shape for k in range(3)]
    volmorph.save_labels(IDS + 1, path, "theirs", overwrite=True)
    assert labels_in(path) == ["theirs", "ours"]
    assert_same(levels_by_others(path, "theirs")[0], IDS + 1)


@pytest.mark.parametrize(
    ("labels", "stored"),
    [
        (IDS, IDS[None, None]),
        (volmorph.asvolume(np.stack([IDS, IDS + 1]), axes="tzyx"), np.stack([IDS, IDS + 1])[:, None]),
        (volmorph.asvolume(np.stack([IDS, IDS + 1]), axes="czyx"), np.stack([IDS, IDS + 1])[None]),
        (volmorph.asvolume(IDS.T, axes="xyz"), IDS[None, None]),
    ],
)
def test_labels_may_lack_time_and_channels(tmp_path, labels, stored):
    shapes, names = [(2, 2, *IDS.shape), (2, 2, 7, 10, 13)], ["time", "channel", *"zyx"]
    path = image_at(tmp_path / "x.zarr", shapes, [(1,) * 5, (1, 1, 1, 2, 2)], names)
    assert volmorph.save_labels(labels, path, "ids").axes == tuple("tczyx")
    first, second = levels_by_others(path, "ids")
    assert_same(first, stored)
    assert_same(second, modes(stored, (1, 1, 1, 2, 2), (*stored.shape[:2], 7, 10, 13)))
    with pytest.raises(ValueError, match="fit in several ways"):
        volmorph.save_labels(np.stack([IDS, IDS]), path, "either")


@pytest.mark.parametrize("version", MODELS)
def test_a_series_with_consolidated_metadata(home, version):
    root = zarr.create_group(path := f"{home}/x.zarr", zarr_format=3 if version == "0.5" else 2)
    layout = {"bioformats2raw.layout": 3}
    root.attrs.update({"ome": {"version": version, **layout}} if version == "0.5" else layout)
    for series in "01":
        image_at(f"{path}/{series}", [IDS.shape, (7, 10, 13)], [(1, 1, 1), (1, 2, 2)], version=version)
    with warnings.catch_warnings(action="ignore"):
        for each in (f"{path}/1", path):
            zarr.consolidate_metadata(each)
    with pytest.raises(ValueError, match="series"):
        volmorph.save_labels(IDS, path, "a")
    volmorph.save_labels(IDS, path, "a", series=1)
    volmorph.save_labels(IDS + 1, volmorph.open(path, series=1, level=1), "b")
    volmorph.save_labels(IDS.astype("i8") + 2, f"{path}/1", "a", chunks=8, overwrite=True)
    for group in (zarr.open_consolidated(path, mode="r")["1"], zarr.open_consolidated(f"{path}/1", mode="r")):
        assert sorted(group) == ["labels", "s0", "s1"]
        assert sorted(group["labels"]) == ["a", "b"]
        for name, expected in [("a", IDS.astype("i8") + 2), ("b", IDS + 1)]:
            levels = sorted(group[f"labels/{name}"].arrays())
            assert len(levels) == 2
            assert_same(levels[0][1][:], expected)
        attributes = group["labels"].attrs.asdict()
        assert attributes.get("ome", attributes)["labels"] == ["a", "b"]
    assert labels_in(place_of(f"{path}/0")) == []


@pytest.mark.parametrize("version", MODELS)
def test_every_moment_of_adding_and_replacing_is_sound(home, version, monkeypatch):
    """Each file that is published is a moment at which the process could be killed."""
    image = volmorph.save(GREY, path := f"{home}/x.ome.zarr", chunks=16, ome_version=version)
    zarr.consolidate_metadata(path)
    seen, results = [], [GREY // 100, (GREY // 50).astype("u4")]

    def looking(function):
        def step(*arguments, **options):
            function(*arguments, **options)
            assert not faults_in(path)
            for use_consolidated in (True, False):
                group = zarr.open_group(path, mode="r", use_consolidated=use_consolidated)
                attributes = group["labels"].attrs.asdict() if "labels" in group else {"labels": []}
                for name in attributes.get("ome", attributes)["labels"]:
                    own = group[f"labels/{name}"].attrs.asdict()
                    level = own.get("ome", own)["multiscales"][0]["datasets"][0]["path"]
                    found = group[f"labels/{name}/{level}"][:]
                    seen.append(found.dtype == "u4")
                    assert_same(found, results[int(seen[-1])])

        return step

    for module, name in [(small_file, "put"), (url_publisher, "put"), (folder_publisher, "_swap_in")]:
        monkeypatch.setattr(module, name, looking(getattr(module, name)))
    volmorph.save_labels(image // 100, path, "ids")
    volmorph.save_labels((image // 50).astype("u4"), path, "ids", chunks=5, overwrite=True)
    assert seen == sorted(seen)
    assert set(seen) == {False, True}


def test_labels_that_a_kill_left_unlisted_are_listed_by_the_next_call(home):
    image = volmorph.save(GREY, path := f"{home}/x.ome.zarr")
    with mock.patch.object(ome_labels.LabelsGroup, "enter", side_effect=KeyError), pytest.raises(KeyError):
        volmorph.save_labels(image // 100, image, "ids")
    assert labels_in(place_of(path)) == []
    stamps = files(place_of(path))
    volmorph.save_labels(image // 100, image, "ids")
    assert labels_in(place_of(path)) == ["ids"]
    assert stamps.items() <= (stamps := files(place_of(path))).items()
    volmorph.save_labels(image // 100, image, "ids")
    assert files(place_of(path)) == stamps
    with pytest.raises(FileExistsError, match="overwrite=True"):
        volmorph.save_labels(image // 50, image, "ids")


def test_jobs_that_add_labels_at_once_are_all_listed(home, monkeypatch):
    volmorph.save(GREY, path := f"{home}/x.ome.zarr")
    zarr.consolidate_metadata(path)
    together, enter = threading.Barrier(4, timeout=60), ome_labels.LabelsGroup.enter
    monkeypatch.setattr(ome_labels.LabelsGroup, "enter", lambda *given: (together.wait(), enter(*given)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: volmorph.save_labels(IDS, path, name), "abcd"))
    group = zarr.open_consolidated(path, mode="r")["labels"]
    assert (
        sorted(labels_in(place_of(path)))
        == sorted(group.attrs["ome"]["labels"])
        == sorted(group)
        == [*"abcd"]
    )


@pytest.mark.parametrize(
    ("labels", "image", "name", "options", "error", "message"),
    [
        (IDS / 2, "x.zarr", "a", {}, TypeError, "holds integers"),
        (IDS[1:], "x.zarr", "a", {}, ValueError, r"shape \(6, 21, 26\).*\(7, 21, 26\)"),
        (IDS[0], "x.zarr", "a", {}, ValueError, "must be the same"),
        (IDS[:, :10, :13], "x.zarr", "a", {}, ValueError, "fit the level 1"),
        (volmorph.asvolume(IDS, axes="tyx"), "x.zarr", "a", {}, ValueError, "must be the same"),
        *((IDS, "x.zarr", name, {}, ValueError, "name=") for name in ("", "a/b", "..", "zarr.json", 3)),
        (IDS, "x.zarr", "a", {"shards": 32}, ValueError, "0.4, which has none"),
        (IDS, "absent.zarr", "a", {}, FileNotFoundError, "no image at"),
        (IDS, "plain.zarr", "a", {}, ValueError, "plain zarr array"),
        (IDS, "old.zarr", "a", {}, ValueError, "is OME-Zarr 0.3"),
        (IDS, GREY, "a", {}, TypeError, "pass the path"),
        (IDS, volmorph.asvolume(GREY), "a", {}, ValueError, "not a volume as volmorph.open gives it"),
        (IDS, "x.zarr.zip", "a", {}, ValueError, "unpack it first"),
        (IDS, "x.zarr", "a", {"series": "0"}, ValueError, "series='0' must be the number"),
    ],
)
def test_what_does_not_fit_writes_nothing(
    tmp_path, monkeypatch, labels, image, name, options, error, message
):
    monkeypatch.chdir(tmp_path)
    image_at("x.zarr", [IDS.shape, (7, 10, 13)], [(1, 1, 1), (1, 2, 2)], version="0.4")
    image_at("old.zarr", [IDS.shape], [(1, 1, 1)], version="0.3")
    zarr.create_array("plain.zarr", shape=IDS.shape, dtype="u1")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(error, match=message):
        volmorph.save_labels(labels, image, name, **options)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("text", ["{", '{"attributes": {"ome": {"labels": 3}}}', '{"node_type": "array"}'])
def test_a_labels_group_that_cannot_be_read_is_left_alone(tmp_path, text):
    path = image_at(tmp_path / "x.zarr", [IDS.shape], [(1, 1, 1)])
    (path / "labels").mkdir()
    (path / "labels/zarr.json").write_text(text)
    before = contents(path)
    with pytest.raises((ValueError, FileExistsError), match="cannot add labels to"):
        volmorph.save_labels(IDS, path, "ids", overwrite=True)
    assert contents(path) == before


def test_a_volume_stands_for_its_image_unless_it_is_flipped(tmp_path):
    image = volmorph.open(image_at(tmp_path / "x.zarr", [(2, *IDS.shape)], [(1,) * 4], "czyx"))
    assert volmorph.save_labels(IDS, image[1], "ids").shape == (1, *IDS.shape)
    with pytest.raises(ValueError, match="voxels may lie otherwise"):
        volmorph.save_labels(IDS, image[1, ::-1], "flipped")


def test_no_change_of_a_shared_file_is_lost(home):
    file = place_of(f"{home}/count")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: small_file.change_file(file, lambda text: (text or b"") + b"x"), range(12)))
    assert read(file) == b"x" * 12


def test_a_plain_save_among_the_labels_warns(tmp_path):
    path = image_at(tmp_path / "x.zarr", [IDS.shape], [(1, 1, 1)])
    with pytest.warns(UserWarning, match="not listed there.*save_labels"):
        volmorph.save(IDS, path / "labels/ids")


def test_a_recipe_adds_labels_to_each_sample_and_is_then_up_to_date(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, grey in [("a", GREY), ("b", GREY[::-1])]:
        volmorph.save(grey, f"{name}.ome.zarr", chunks=16)
    zarr.consolidate_metadata("b.ome.zarr")
    recipe = {
        "samples": "*.ome.zarr",
        "inputs": {"scan": "{sample}"},
        "steps": {
            "solid": {"op": "binarize", "threshold": 250},
            "ids": {"op": "label"},
            "sizes": {"op": "measure"},
        },
        "outputs": {
            "ids": {"image": "scan", "chunks": 8},
            "solid": {"image": "{sample}", "name": "solid of {name}"},
            "sizes": "sizes.csv",
        },
    }
    jsonschema.validate(recipe, recipe_schema())
    assert volmorph.plan(recipe)["bytes_written"] > 0
    assert not (tmp_path / "a.ome.zarr/labels").exists()
    for is_current in (False, True):
        samples = volmorph.run(recipe)["samples"].values()
        assert {out["was_current"] for sample in samples for out in sample["outputs"].values()} == {
            is_current
        }
    assert_same(levels_by_others(tmp_path / "b.ome.zarr", "ids")[0], volmorph.label(GREY[::-1] >= 250)[0])
    assert sorted(labels_in(tmp_path / "a.ome.zarr")) == ["ids", "solid of a"]
    assert not faults_in("b.ome.zarr")
    with pytest.raises(ExceptionGroup, match="overwrite=True"):
        volmorph.run(recipe, {"steps.solid.threshold": 150})
    with pytest.raises(ValueError, match="every sample would write the same labels"):
        volmorph.run(recipe, {"outputs.ids.image": "a.ome.zarr"})


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"solid": {"image": "scan", "path": "y.zarr"}}, "has no key 'path'"),
        ({"solid": {"image": "scan", "name": "a"}, "scan": {"image": "scan", "name": "a"}}, "clashes"),
        ({"scan": "y.ome.zarr", "solid": {"image": "y.ome.zarr"}}, "is written by this recipe"),
    ],
)
def test_faults_of_a_recipe(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    image_at("x.zarr", [IDS.shape], [(1, 1, 1)])
    steps = {"solid": {"op": "binarize", "threshold": 1}}
    with pytest.raises(ValueError, match=message):
        volmorph.plan({"inputs": {"scan": "x.zarr"}, "steps": steps, "outputs": outputs})


def test_the_command_line_adds_labels(tmp_path):
    path = image_at(tmp_path / "x.zarr", [IDS.shape], [(1, 1, 1)])
    volmorph.save(IDS, tmp_path / "ids.tif")
    result = CliRunner().invoke(app, ["convert", str(tmp_path / "ids.tif"), str(path), "--as-labels", "ids"])
    assert result.exit_code == 0, result.exception
    assert_same(levels_by_others(path, "ids")[0], IDS)
