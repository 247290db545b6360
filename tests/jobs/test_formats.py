"""What a job promises of a plain array, for OME-Zarr and TIFF."""

import functools
import pickle
import subprocess
import sys

import dask
import fsspec
import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage

import volmorph
from tests import recipes
from tests.cases import assert_same
from tests.jobs import test_resume
from volmorph.calibration import Calibration
from volmorph.graph.executors.on_worker import Report
from volmorph.graph.outputs.job import Job
from volmorph.kernels.resample.cells import mean_of_cells
from volmorph.saving import array_output
from volmorph.storage.files.places import files, place_of, put, read, remove
from volmorph.storage.publish import url
from volmorph.storage.publish.folder import FolderPublisher
from volmorph.volume import node_of

home, names_in = test_resume.home, test_resume.names_in
GREY = recipes.scan((15, 16, 22))
KINDS = {"0.5": ("y.ome.zarr", {}), "0.4": ("y.ome.zarr", {"ome_version": "0.4"}), "tiff": ("y.tif", {})}
MOSTLY = ["0.5", pytest.param("0.4", marks=pytest.mark.slow), "tiff"]


@pytest.fixture
def blocks(monkeypatch):
    with volmorph.config.set(block_memory="12kB"), dask.config.set(num_workers=1):
        yield test_resume.Evaluations(monkeypatch)


@pytest.fixture
def source(tmp_path):
    return volmorph.save(GREY, tmp_path / "x.zarr", chunks=8)


def perform(x, folder, kind, overwrite=False):
    name, options = KINDS[kind]
    job = Job([array_output(x, f"{folder}/{name}", **options)], overwrite)
    job.perform()
    return job


def assert_holds(folder, kind, expected):
    """And nothing else."""
    name = KINDS[kind][0]
    if kind == "tiff":
        with fsspec.open(f"{folder}/{name}") as opened:
            assert_same(tifffile.imread(opened), expected)
        return
    group = zarr.open_group(f"{folder}/{name}", mode="r", zarr_format=3 if kind == "0.5" else 2)
    (image,) = group.attrs.get("ome", group.attrs)["multiscales"]
    assert len(image["datasets"]) == 3
    for level in image["datasets"]:
        assert_same(group[level["path"]][:], expected)
        expected = mean_of_cells(expected, (2, 2, 2))


def assert_tidy(folder, kind):
    if kind == "tiff":
        assert names_in(folder) == {"y.tif", "y.tif.provenance.json"}
    else:
        assert names_in(folder) == {"y.ome.zarr"}
        assert len(names_in(f"{folder}/y.ome.zarr")) == 3 + (1 if kind == "0.5" else 2)


@pytest.mark.parametrize("kind", MOSTLY)
def test_stops_lose_little_and_leave_the_old_output(blocks, source, tmp_path, home, kind):
    perform(source, home, kind)
    again = functools.partial(perform, source + 1, home, kind, True)
    total = blocks.of(lambda: perform(source + 1, tmp_path / "whole", kind))
    stops = 1 if kind == "tiff" else 4
    for _ in range(stops):
        blocks.stop(again, total // (stops + 1))
        assert_holds(home, kind, GREY)
    done = blocks.of(again)
    assert_holds(home, kind, GREY + 1)
    assert_tidy(home, kind)
    # Under a URL, the file is put together again. A reduction is recorded in batches.
    if kind == "tiff":
        assert "://" in home or done == total - total // 2
    else:
        assert done < total - stops * (total // (stops + 1)) + 16
    assert blocks.of(lambda: perform(source + 1, home, kind)) == 0


def test_what_is_computed_for_a_tiff_under_a_url_is_kept(blocks, source):
    again = functools.partial(perform, source + 1, "memory://bucket/kept", "tiff")
    total = blocks.of(lambda: perform(source + 1, "memory://bucket/whole", "tiff"))
    blocks.stop(again, total - 1)
    assert [entry.name for entry in again().run.passes] == ["writing"]
    assert_holds("memory://bucket/kept", "tiff", GREY + 1)
    assert_same(np.asarray(volmorph.save(source + 1, "memory://bucket/kept/y.tif")), GREY + 1)
    fsspec.filesystem("memory").store.clear()


@pytest.mark.parametrize("kind", MOSTLY)
def test_only_publishing_is_left(blocks, source, tmp_path, monkeypatch, kind):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("volmorph.storage.publish.folder._swap_in", stop)
        patch.setattr(FolderPublisher, "put_file", stop)
        with pytest.raises(KeyboardInterrupt):
            perform(source, tmp_path / "out", kind)
    assert blocks.of(lambda: perform(source, tmp_path / "out", kind)) == 0
    assert_holds(tmp_path / "out", kind, GREY)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_level_that_loses_a_chunk_spoils_no_other(blocks, source, tmp_path, home, is_killed):
    def again(folder=home):
        with volmorph.config.set(block_memory="6kB"):
            return perform(source, folder, "0.5")

    passes = again(tmp_path / "whole").run.passes
    assert (passes[1].title, passes[1].tasks) == ("level 1", 2)

    def lose():
        remove(place_of(home), [name for name in files(place_of(home)) if "/0/c/" in name])
        if is_killed:
            blocks.stop_at = None
            raise KeyboardInterrupt

    blocks.count, blocks.stop_at, blocks.before_stop = 0, passes[0].tasks + 1, lose
    with pytest.raises(KeyboardInterrupt if is_killed else OSError):
        again()
    again()
    assert_holds(home, "0.5", GREY)


@pytest.mark.parametrize(("old", "new"), [("0.5", "0.4"), ("0.4", "0.5")])
def test_under_a_url_every_moment_shows_a_whole_image(source, monkeypatch, old, new):
    home, seen = "memory://bucket/home", set()
    perform(source, home, old)

    def looking(action):
        def step(*arguments):
            action(*arguments)
            kind = "0.5" if read(place_of(f"{home}/y.ome.zarr/zarr.json")) else "0.4"
            group = zarr.open_group(f"{home}/y.ome.zarr", mode="r", zarr_format=3 if kind == "0.5" else 2)
            path = group.attrs.get("ome", group.attrs)["multiscales"][0]["datasets"][0]["path"]
            seen.add(path)
            assert_same(group[path][:], GREY + (path == "s0"))

        return step

    with monkeypatch.context() as patch:
        patch.setattr(url, "put", looking(put))
        patch.setattr(url, "remove", looking(remove))
        perform(source + 1, home, new, True)
    assert seen == {"0", "s0"}
    assert_holds(home, new, GREY + 1)
    assert_tidy(home, new)
    put(place_of(f"{home}/y.ome.zarr/labels/zarr.json"), b"{}")
    with pytest.raises(FileExistsError, match="holds labels"):
        perform(source, home, new, True)
    fsspec.filesystem("memory").store.clear()


@pytest.mark.parametrize("kind", MOSTLY)
def test_work_without_a_key_leaves_nothing(blocks, home, kind):
    blocks.stop(lambda: perform(GREY, home, kind), 0)
    assert names_in(home) == set()


@pytest.mark.parametrize("kind", MOSTLY)
def test_other_work_replaces_unfinished_work(blocks, source, home, kind):
    blocks.stop(lambda: perform(source + 1, home, kind), 1)
    perform(source, home, kind)
    assert_holds(home, kind, GREY)
    assert_tidy(home, kind)


@pytest.mark.parametrize("kind", MOSTLY)
def test_a_second_writer_is_refused(blocks, source, tmp_path, kind):
    def second():
        with pytest.raises(BlockingIOError):
            perform(source + 1, tmp_path / "out", kind)

    blocks.stop_at, blocks.before_stop = blocks.count + 1, second
    perform(source, tmp_path / "out", kind)
    assert blocks.stop_at is None
    assert_holds(tmp_path / "out", kind, GREY)


@pytest.mark.parametrize(("kind", "inside"), [("0.5", ""), ("0.5", "/0"), ("0.4", "/0"), ("tiff", "")])
def test_saving_over_the_source(blocks, source, tmp_path, kind, inside):
    perform(source, tmp_path / "out", kind)
    perform(volmorph.open(f"{tmp_path}/out/{KINDS[kind][0]}{inside}")[::-1], tmp_path / "out", kind, True)
    assert_holds(tmp_path / "out", kind, GREY[::-1])


def test_two_images_cannot_both_replace_what_lies_in_them(source, tmp_path):
    paths = [tmp_path / f"{name}.ome.zarr" for name in "ab"]
    for path in paths:
        volmorph.save(source, path)
    with pytest.raises(ValueError, match="only one output may replace an input"):
        Job([array_output(volmorph.open(path / "0") + 1, path) for path in paths], True)


@pytest.mark.parametrize("name", ["y.zarr", "y.ome.zarr", "y.tif"])
def test_the_calibration_is_kept_and_is_part_of_the_work(source, tmp_path, name):
    def save(spacing, **options):
        return volmorph.save(volmorph.open(tmp_path / "x.zarr", spacing=spacing), tmp_path / name, **options)

    saved = save("2,1,1mm")
    assert (saved.spacing, saved.units) == ((2, 1, 1), ("millimeter",) * 3)
    save("2,1,1mm")
    with pytest.raises(FileExistsError):
        save("3,1,1mm")
    for options in [{"levels": 1}, {"labels": True}, {"ome_version": "0.4"}] * (name == "y.ome.zarr"):
        with pytest.raises(FileExistsError):
            save("2,1,1mm", **options)
    assert set(zarr.open_array(tmp_path / "x.zarr").attrs) == {"volmorph"}


RECIPE = """\
inputs: {scan: scan.zarr}
steps:
  eroded: {op: grey_erosion, size: 3}
  solid: {op: binarize, threshold: otsu}
outputs: {eroded: eroded.ome.zarr, solid: solid.tif}
"""


def test_the_plan_is_the_run(tmp_path, no_compute):
    job = recipes.set_up(tmp_path, GREY, 8, recipe=RECIPE)
    with no_compute():
        planned = [entry["name"] for entry in volmorph.plan(job)["passes"]]
    assert names_in(tmp_path) == {"job.yaml", "scan.zarr"}
    report = volmorph.run(job)
    assert planned == [entry["name"] for entry in report["passes"]]
    assert planned == ["writing + counting + level 1 + level 2", "writing"]
    assert [output["provenance"]["step"] for output in report["outputs"].values()] == ["eroded", "solid"]
    assert "solid" in report["outputs"]["solid"]["provenance"]["found"]
    assert volmorph.run(job)["passes"] == []


@pytest.mark.parametrize("kind", MOSTLY)
def test_on_a_cluster_no_voxels_pass_the_scheduler(client, source, tmp_path, monkeypatch, kind):
    sizes, real = [], Report.results

    def results(report):
        sizes.extend(len(pickle.dumps(found)) for found in real(report))
        return real(report)

    monkeypatch.setattr(Report, "results", results)
    perform(source + 1, tmp_path / "out", kind)
    assert_holds(tmp_path / "out", kind, GREY + 1)
    assert 0 < max(sizes) < 1000


@pytest.mark.parametrize("name", ["y.ome.zarr", "y.tif"])
def test_transposing_what_a_gpu_computes(harness, source, tmp_path, name):
    eroded = volmorph.Volume(node_of(volmorph.grey_erosion(source, 3)), Calibration.stated("xyz"))
    assert_same(np.asarray(volmorph.save(eroded, tmp_path / name)), ndimage.grey_erosion(GREY, 3).T)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["y.ome.zarr", "y.tif"])
def test_slices_are_converted_within_the_budget(tmp_path, name):
    plane = np.random.default_rng(0).integers(1, 4000, (2048, 2048), "u2")
    planes = (plane + z for z in range(140))
    tifffile.imwrite(tmp_path / "x.tif", planes, shape=(140, 2048, 2048), dtype="u2")
    code = (
        "import volmorph\nvolmorph.config.set(memory='600MiB')\n"
        f"volmorph.save(volmorph.open('x.tif'), {name!r})\nprint(open('/proc/self/status').read())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=recipes.environment(), text=True
    )
    peak = int(printed.partition("VmHWM:")[2].split()[0])
    assert peak < 600 * 2**10
    assert_same(np.asarray(volmorph.open(tmp_path / name)[-1]), plane + 139)
