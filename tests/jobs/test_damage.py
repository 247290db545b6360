"""Work that goes bad between two runs, and inputs that have lost chunks. tests/faults tries every file."""

import errno
import functools
import json
import shutil
import subprocess
import sys
import warnings

import dask
import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage

import volmorph
from tests import damage, recipes
from tests.cases import assert_same
from tests.jobs import test_resume
from volmorph.graph.outputs.job import Job
from volmorph.graph.passes.run import scratch_folder
from volmorph.graph.resume import records
from volmorph.storage.files.places import files, place_of, put, read
from volmorph.storage.formats.tiff.pages import Pages
from volmorph.storage.publish.folder import FolderPublisher

pytestmark = pytest.mark.wide

home = test_resume.home
GREY = recipes.scan((32, 16, 16))
ERODED = ndimage.grey_erosion(GREY, 3)
KINDS = {
    "zarr": ("y.zarr", {"chunks": 8}),
    "shards": ("y.zarr", {"chunks": 4, "shards": 8}),
    "OME 0.5": ("y.ome.zarr", {"chunks": 8, "levels": 1}),
    "OME 0.4": ("y.ome.zarr", {"chunks": 8, "levels": 1, "ome_version": "0.4"}),
    "TIFF": ("y.tif", {}),
}


@pytest.fixture
def blocks(monkeypatch):
    with volmorph.config.set(block_memory="16kB"), dask.config.set(num_workers=1):
        yield test_resume.Evaluations(monkeypatch)


@pytest.fixture
def source(tmp_path):
    return volmorph.save(GREY, tmp_path / "x.zarr", chunks=8)


def stop_before_publishing(action, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    real = Job._finish
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Job, "_finish", lambda *arguments: stop(real(*arguments)))
        action()


@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("spoil", [damage.flip, damage.empty, damage.delete])
@pytest.mark.parametrize("kind", KINDS)
def test_only_what_is_damaged_is_redone(blocks, source, tmp_path, monkeypatch, kind, spoil, is_sealed):
    name, options = KINDS[kind]
    save = functools.partial(volmorph.save, volmorph.grey_erosion(source, 3), **options)
    total = blocks.of(lambda: save(tmp_path / "whole" / name))
    save = functools.partial(save, tmp_path / name)
    stop_before_publishing(save, monkeypatch) if is_sealed else blocks.stop(save, total - 1)
    (file,) = [*tmp_path.glob(f".{name}.partial/v2-*/**/0/0/0"), *tmp_path.glob(f".{name}.partial/*/draft")][
        -1:
    ]
    damage.flip(file, 0.3) if spoil is damage.flip else spoil(file)
    is_all_lost = kind == "TIFF" and spoil is not damage.flip
    assert 0 < blocks.of(save) <= (total if is_all_lost else total // 2)
    assert_same(np.asarray(volmorph.open(tmp_path / name)), ERODED)


@pytest.mark.parametrize("spoil", [damage.halve, damage.zero])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "TIFF"])
def test_a_damaged_file_at_the_edge_is_redone(source, tmp_path, monkeypatch, kind, spoil):
    name, options = KINDS[kind]
    save = functools.partial(volmorph.save, source[:11, :11, :11] + 1, tmp_path / name, **options)
    stop_before_publishing(save, monkeypatch)
    (file,) = tmp_path.glob(f".{name}.partial/v2-*/**/1/1/1")
    spoil(file)
    assert_same(np.asarray(save()), GREY[:11, :11, :11] + 1)


@pytest.mark.parametrize("suffix", [".record", "draft"])
def test_a_bad_sector_costs_only_its_blocks(blocks, source, tmp_path, monkeypatch, suffix):
    save = functools.partial(volmorph.save, volmorph.grey_erosion(source, 3), tmp_path / "y.tif")
    blocks.stop(save, 2)
    owner, name = (records, "read") if suffix == ".record" else (Pages, "pieces")
    real, failures = getattr(owner, name), [OSError(errno.EIO, "Input/output error")]

    def read_badly(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    monkeypatch.setattr(owner, name, read_badly)
    save()
    assert not failures
    assert_same(tifffile.imread(tmp_path / "y.tif"), ERODED)


def test_the_levels_of_a_replaced_image_do_not_come_back(source, tmp_path, monkeypatch):
    save = functools.partial(volmorph.save, source + 1, tmp_path / "y.ome.zarr", chunks=8, levels=1)
    stop_before_publishing(save, monkeypatch)
    (unfinished,) = tmp_path.glob(".y.ome.zarr.partial/v2-*")
    shutil.rmtree(unfinished)
    # This is what a kill leaves just after the two were swapped.
    volmorph.save(source, tmp_path / "old.ome.zarr", chunks=8, levels=3)
    (tmp_path / "old.ome.zarr").rename(unfinished)
    save()
    assert sorted(path.name for path in (tmp_path / "y.ome.zarr").iterdir()) == ["0", "zarr.json"]


def test_a_sound_chunk_in_the_place_of_another_is_redone(blocks, source, home):
    save = functools.partial(volmorph.save, volmorph.grey_erosion(source, 3), f"{home}/y.zarr", chunks=8)
    blocks.stop(
        save, blocks.of(lambda: volmorph.save(volmorph.grey_erosion(source, 3), f"{home}/z.zarr")) - 1
    )
    folder = place_of(home)
    first, second = sorted(name for name in files(folder) if "y.zarr" in name and "/c/" in name)[:2]
    put(folder / first, read(folder / second))
    assert_same(np.asarray(save()), ERODED)


def test_damage_is_found_on_a_cluster(source, tmp_path, monkeypatch, client):
    save = functools.partial(volmorph.save, volmorph.grey_erosion(source, 3), tmp_path / "y.zarr", chunks=8)
    stop_before_publishing(save, monkeypatch)
    damage.flip(next(tmp_path.glob(".y.zarr.partial/v2-*/c/1/0/0")))
    assert_same(np.asarray(save()), ERODED)


@pytest.mark.parametrize("spoil", damage.DAMAGES)
def test_rotten_scratch_is_redone(blocks, source, tmp_path, spoil):
    solid = volmorph.binarize(volmorph.gaussian_filter(source, 1), "otsu")
    total = blocks.of(lambda: volmorph.save(solid, tmp_path / "whole.zarr"))
    save = functools.partial(volmorph.save, solid, tmp_path / "y.zarr")
    blocks.stop(save, total - 1)
    (store,) = tmp_path.glob(".y.zarr.partial/volmorph-scratch-*/*/*/zarr.json")
    spoil(store.parent / "c/0/0/0")
    assert blocks.of(save) < total or spoil is damage.delete
    assert_same(np.asarray(save()), volmorph.binarize(ndimage.gaussian_filter(GREY, 1), "otsu"))


def test_scratch_that_is_away_while_it_is_read(blocks, source, tmp_path):
    solid = volmorph.binarize(volmorph.gaussian_filter(source, 1), "otsu")
    total = blocks.of(lambda: volmorph.save(solid, tmp_path / "whole.zarr"))
    moved = []

    def move():
        (folder,) = tmp_path.glob(".y.zarr.partial/volmorph-scratch-*/*/*/c")
        moved.extend([folder, folder.rename(tmp_path / "away")])

    blocks.count, blocks.stop_at, blocks.before_stop = 0, total - 1, move
    with pytest.raises(OSError, match="part of the intermediate store"):
        volmorph.save(solid, tmp_path / "y.zarr")
    moved[1].rename(moved[0])
    assert_same(np.asarray(volmorph.save(solid, tmp_path / "y.zarr")), np.asarray(solid))


def test_a_tiff_resumed_in_other_blocks_has_the_same_manifest(blocks, source, tmp_path):
    save = functools.partial(volmorph.save, volmorph.grey_erosion(source, 3))
    blocks.stop(lambda: save(tmp_path / "y.tif"), blocks.of(lambda: save(tmp_path / "whole.tif")) // 2 - 1)
    with volmorph.config.set(block_memory="1MB"):
        save(tmp_path / "y.tif")
    assert_same(tifffile.imread(tmp_path / "y.tif"), ERODED)
    whole, resumed = (json.loads((tmp_path / f"{n}.tif.provenance.json").read_text()) for n in ("whole", "y"))
    assert resumed["manifest"] == whole["manifest"]


@pytest.fixture
def job(source, tmp_path):
    recipe = "inputs: {x: x.zarr}\nsteps: {y: {op: grey_erosion, size: 3}}\noutputs: {y: y.zarr}"
    (tmp_path / "job.yaml").write_text(recipe)
    assert volmorph.run(tmp_path / "job.yaml")["warnings"] == []
    return functools.partial(volmorph.run, tmp_path / "job.yaml", overwrite=True)


LOST = r"x\.zarr has lost 2 chunk files since it was saved: c/0/1/0, c/3/1/1"


def lose(store):
    for name in ("c/0/1/0", "c/3/1/1"):
        (store / name).unlink()


def test_lost_chunks_are_a_warning_each_time_and_in_the_report(job, tmp_path):
    lose(tmp_path / "x.zarr")
    for _ in range(2):
        with pytest.warns(UserWarning, match=LOST) as seen:
            report = job()
        assert report["warnings"] == [str(warning.message) for warning in seen]
    expected = ndimage.grey_erosion(zarr.open_array(tmp_path / "x.zarr")[:], 3)
    assert_same(np.asarray(volmorph.open(tmp_path / "y.zarr")), expected)


def test_lost_chunks_are_an_error_under_the_setting(job, tmp_path):
    lose(tmp_path / "x.zarr")
    with volmorph.config.set(missing_chunks="error"), pytest.raises(OSError, match=LOST):
        job(report=tmp_path / "report.json")
    assert_same(np.asarray(volmorph.open(tmp_path / "y.zarr")), ERODED)
    assert "c/3/1/1" in recipes.report_in(tmp_path / "report.json")["error"]


WAYS = {
    "whole": np.asarray,
    "threshold": volmorph.threshold_otsu,
    "label": lambda x: volmorph.label(x > 27000),
    "a few voxels": lambda x: np.asarray(x[31, 15]),
    "dask": lambda x: x.data[8:].sum().compute(),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_reading_notices_a_loss(source, tmp_path, way):
    lose(tmp_path / "x.zarr")
    with pytest.warns(UserWarning, match="has lost .*c/3/1/1"):
        WAYS[way](source)
    with volmorph.config.set(missing_chunks="error"), pytest.raises(OSError, match="has lost"):
        WAYS[way](source)


def test_a_loss_is_noticed_in_a_level_in_a_zip_and_under_a_url(tmp_path, home):
    volmorph.save(GREY, f"{home}/x.ome.zarr", chunks=8)
    volmorph.save(GREY, tmp_path / "x.zarr", chunks=8)
    lose(tmp_path / "x.zarr")
    place_of(home).call(lambda fs, at: fs.rm(f"{at}/x.ome.zarr/0/c/3/1/1")) if "://" in home else lose(
        place_of(home) / "x.ome.zarr/0"
    )
    for path in (f"{home}/x.ome.zarr", shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x.zarr")):
        with volmorph.config.set(missing_chunks="error"), pytest.raises(OSError, match="has lost"):
            volmorph.save(volmorph.open(path) > 0, tmp_path / "y.zarr")


def test_zeros_edits_and_resizing_are_no_loss(tmp_path):
    sparse = GREY * (np.arange(32) < 16)[:, None, None].astype("u2")
    volmorph.save(sparse, tmp_path / "x.zarr", chunks=8)
    array = zarr.open_array(tmp_path / "x.zarr")
    array[:4], array[20] = 0, 5
    array.resize((40, 8, 16))
    copied = {"shape": (32, 16, 16), "dtype": "u2", "attributes": array.attrs.asdict()}
    zarr.create_array(tmp_path / "other.zarr", **copied)
    zarr.create_array(tmp_path / "alike.zarr", chunks=(8, 8, 8), **copied)
    with warnings.catch_warnings(action="error"):
        for name in ("x.zarr", "other.zarr", "alike.zarr"):
            x = volmorph.open(tmp_path / name)
            assert_same(np.asarray(volmorph.save(x, tmp_path / f"y{name}")), x.data.compute())


def test_a_loss_is_noticed_behind_a_declared_slope(source, tmp_path):
    zarr.open_array(tmp_path / "x.zarr").attrs["scale_factor"] = 0.5
    lose(tmp_path / "x.zarr")
    with pytest.warns(UserWarning, match=LOST):
        volmorph.save(volmorph.open(tmp_path / "x.zarr"), tmp_path / "y.zarr")


def test_a_store_without_a_manifest_names_what_it_may_have_lost(source, tmp_path):
    attributes = zarr.open_array(tmp_path / "x.zarr").attrs
    attributes["volmorph"] = {
        k: v for k, v in attributes["volmorph"].items() if k not in ("manifest", "digest")
    }
    with warnings.catch_warnings(action="error"):
        volmorph.save(source, tmp_path / "y.zarr")
    lose(tmp_path / "x.zarr")
    with pytest.warns(UserWarning, match="may have lost some of these chunks: c/0/1/0, c/3/1/1"):
        volmorph.save(source, tmp_path / "z.zarr")


LITTER = [".DS_Store", "._zarr.json", "desktop.ini", "Thumbs.db", ".nfs00a1", "zarr.json~", "@eaDir/a/b.jpg"]
LITTER += [".ipynb_checkpoints/zarr-checkpoint.json", f".{'0a' * 8}.draft", "x.bfmemo"]


@pytest.mark.parametrize("name", ["y.zarr", "y.ome.zarr"])
def test_litter_blocks_no_overwrite(source, home, name):
    target = place_of(home) / name
    volmorph.save(source, str(target))
    for folder in (target, target / ("0" if "ome" in name else "c"), target.parent / f".{name}.partial"):
        for litter in LITTER:
            put(folder / litter, b"litter")
    assert_same(np.asarray(volmorph.save(source + 1, str(target), overwrite=True)), GREY + 1)
    assert test_resume.names_in(home) == {name}
    put(target / "notes.txt", b"mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        volmorph.save(source + 2, str(target), overwrite=True)


@pytest.mark.parametrize("name", ["y.zarr", "y.ome.zarr"])
def test_a_folder_with_nothing_but_litter_is_empty(source, home, name):
    put(place_of(home) / name / ".DS_Store", b"")
    assert_same(np.asarray(volmorph.save(source, f"{home}/{name}")), GREY)


@pytest.mark.parametrize("is_output", [False, True])
@pytest.mark.parametrize("name", ["y.zarr", "y.ome.zarr"])
def test_a_folder_that_is_named_like_litter_is_kept(source, home, name, is_output):
    if is_output:
        volmorph.save(source, f"{home}/{name}")
    put(notes := place_of(home) / name / "._backup/notes.txt", b"mine")
    with pytest.raises(FileExistsError, match="even with overwrite"):
        volmorph.save(source + 1, f"{home}/{name}", overwrite=True)
    assert read(notes) == b"mine"


@pytest.mark.parametrize("home", ["url"], indirect=True)
def test_a_tiff_that_was_uploaded_just_before_a_kill_is_current(blocks, source, home, monkeypatch):
    save = functools.partial(volmorph.save, volmorph.grey_erosion(source, 3), f"{home}/y.tif")

    def put_until_dead(file, *arguments, **options):
        if file.name == "y.tif.provenance.json":
            raise OSError("dead")
        put(file, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="dead"):  # noqa: PT012
        for module in ("sidecar", "publisher"):
            patch.setattr(f"volmorph.storage.publish.{module}.put", put_until_dead)
        save()
    assert test_resume.names_in(home) == {"y.tif", ".y.tif.partial"}
    assert blocks.of(save) == 0
    assert test_resume.names_in(home) == {"y.tif", "y.tif.provenance.json"}


@pytest.mark.parametrize("home", ["url"], indirect=True)
def test_the_local_draft_of_a_killed_upload_is_removed(source, home, tmp_path):
    killed = (
        "import os, sys, volmorph; from volmorph.storage.publish.url import UrlPublisher;"
        "UrlPublisher._put = lambda *_: os._exit(9); volmorph.config.set(scratch=sys.argv[2]);"
        "volmorph.save(volmorph.open(sys.argv[1]), sys.argv[3])"
    )
    scratch, target = tmp_path / "scratch", f"{home}/y.tif"
    arguments = [sys.executable, "-c", killed, tmp_path / "x.zarr", scratch, target]
    assert subprocess.run(arguments, check=False).returncode == 9
    assert list(scratch.glob("*/draft"))
    with volmorph.config.set(scratch=str(scratch)):
        volmorph.save(source, target)
    assert not list(scratch.iterdir())


def test_a_file_that_is_not_replaced_keeps_its_provenance(source, home, monkeypatch):
    target = place_of(home) / "y.tif"
    volmorph.save(source, str(target))
    before = {name: read(target.parent / name) for name in ("y.tif", "y.tif.provenance.json")}

    def fail(*_):
        assert read(target.parent / "y.tif.provenance.json") is None
        raise OSError("no")

    monkeypatch.setattr(FolderPublisher, "_put", fail)
    monkeypatch.setattr("volmorph.storage.publish.url.UrlPublisher._put", fail)
    with pytest.raises(OSError, match="no"):
        volmorph.save(source + 1, str(target), overwrite=True)
    assert {name: read(target.parent / name) for name in before} == before


def test_scratch_of_a_killed_process_is_removed_by_the_next(source, tmp_path):
    words = "threshold", tmp_path / "x.zarr", "--scratch", tmp_path / "scratch"
    dying = "import os, volmorph.graph.passes.run as r; r.Run.close = lambda run: "
    dying += "run.is_dry or (run.check_scratch(), os.kill(os.getpid(), 9))"
    recipes.finish(recipes.start(*words, before=dying), -9)
    assert len(list(tmp_path.glob("scratch/volmorph-scratch-*"))) == 1
    with volmorph.config.set(scratch=str(tmp_path / "scratch")):
        alive = scratch_folder()
        alive.mkdir()
        volmorph.measure(source)
    assert list(tmp_path.glob("scratch/*")) == [alive]
