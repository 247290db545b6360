"""Runs that fail or are stopped inside this process. test_survival.py kills real ones."""

import contextlib
import errno
import functools
import os
import shutil
import sys

import dask
import fsspec
import numpy as np
import pytest
import zarr
from scipy import ndimage

import volmorph
from tests import recipes
from tests.cases import assert_same
from tests.distances import layout
from volmorph.graph.nodes import evaluate as chain
from volmorph.graph.resume.records import Records
from volmorph.storage import ZarrWriter
from volmorph.storage.files import lease, retry
from volmorph.storage.files.places import files, place_of
from volmorph.storage.formats.zarr.store import PlaceStore
from volmorph.storage.publish import folder as publish

pytestmark = pytest.mark.wide

GREY = recipes.scan((30, 40, 44))
EXPECTED = recipes.by_scipy(GREY)[1]


class Evaluations:
    """Counts the blocks that are computed, and stops the run at one of them."""

    def __init__(self, monkeypatch):
        self.count, self.stop_at, self.before_stop, real = 0, None, None, chain.evaluate

        def evaluate(*arguments):
            if self.count == self.stop_at:
                self.stop_at = None
                if self.before_stop is None:
                    raise KeyboardInterrupt
                self.before_stop()
            self.count += 1
            return real(*arguments)

        monkeypatch.setattr(chain, "evaluate", evaluate)

    def of(self, action):
        self.count = 0
        action()
        return self.count

    def stop(self, action, after):
        self.count, self.stop_at = 0, after
        with pytest.raises(KeyboardInterrupt):
            action()


@pytest.fixture
def blocks(monkeypatch):
    with volmorph.config.set(block_memory="100kB"), dask.config.set(num_workers=1):
        yield Evaluations(monkeypatch)


@pytest.fixture(params=["folder", "url"])
def home(request, tmp_path):
    yield str(tmp_path / "home") if request.param == "folder" else "memory://bucket/home"
    fsspec.filesystem("memory").store.clear()


def names_in(home):
    return {name.partition("/")[0] for name in files(place_of(home))}


def eroded(source, target, size=3, **options):
    return volmorph.save(volmorph.grey_erosion(volmorph.open(source), size), target, **options)


@pytest.mark.parametrize("overlap", ["windows", "exchange"])
def test_each_stop_loses_at_most_a_batch(blocks, tmp_path, home, overlap):
    job = recipes.set_up(tmp_path, GREY)
    run = functools.partial(
        volmorph.run, job, {f"outputs.{name}": f"{home}/{name}.zarr" for name in EXPECTED}
    )
    with volmorph.config.set(overlap=overlap):
        total = blocks.of(functools.partial(volmorph.run, job))
        for _ in range(6):
            blocks.stop(run, total // 7)
            assert not [name for name in names_in(home) if zarr_json_in(f"{home}/{name}")]
        # Only the histogram is recorded in batches.
        assert total - 6 * (total // 7) <= blocks.of(run) < total - 6 * (total // 7) + 16
    recipes.assert_outputs(home, EXPECTED)
    assert (blocks.of(run), names_in(home)) == (0, {"depth.zarr", "objects.zarr"})


def zarr_json_in(folder):
    return "zarr.json" in files(place_of(folder))


OPERATORS = {
    "far distances": lambda x: volmorph.distance_transform_edt(x != GREY.max()),
    "far indices": lambda x: volmorph.distance_transform_edt(x != GREY.max(), None, False, True),
    "thickness": lambda x: volmorph.local_thickness(x > 27000),
    "largest": lambda x: volmorph.keep_largest(x > 27000, 2),
    "by id": lambda x: volmorph.remove_small_objects(x >> 10, 999, labels=True),
    "reconstruction": lambda x: volmorph.grey_fill_holes(x),
    "rounds": lambda x: volmorph.binary_propagation(x > 39000, np.arange(27).reshape(3, 3, 3) > 5, x > 27000),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_save_resumes_every_kind_of_pass(blocks, tmp_path, home, name):
    volmorph.save(GREY, tmp_path / "x.zarr", chunks=16)

    def save(path=f"{home}/y.zarr"):
        return volmorph.save(OPERATORS[name](volmorph.open(tmp_path / "x.zarr")), path)

    total = blocks.of(lambda: save(tmp_path / "whole.zarr"))
    for _ in range(3):
        blocks.stop(save, total // 4)
    # A block that was stopped between its pieces starts again.
    assert blocks.of(save) <= total - 3 * (total // 4) + total // 10
    assert_same(np.asarray(save()), OPERATORS[name](GREY))
    assert names_in(home) == {"y.zarr"}


def test_resuming_with_other_blocks(blocks, tmp_path):
    x = volmorph.save(layout("few", (40, 40, 40)), tmp_path / "x.zarr", chunks=8)
    save = functools.partial(volmorph.save, volmorph.distance_transform_edt(x), tmp_path / "y.zarr")
    total = blocks.of(lambda: volmorph.save(volmorph.distance_transform_edt(x), tmp_path / "whole.zarr"))
    blocks.stop(save, total - 3)
    with volmorph.config.set(block_memory="300kB"):
        assert_same(np.asarray(save()), ndimage.distance_transform_edt(np.asarray(x)))


@pytest.mark.parametrize("change", ["input", "parameter", "chunks", "chunks deleted"])
def test_a_change_never_reuses_blocks(blocks, home, change):
    source, target, x, options = f"{home}/x.zarr", f"{home}/y.zarr", GREY.copy(), {}
    volmorph.save(x, source, chunks=16)
    blocks.stop(lambda: eroded(source, target), 3)
    if change == "input":
        zarr.open_array(source)[1, 1, 1] = x[1, 1, 1] = 0
    elif change == "chunks deleted":
        system, path = fsspec.url_to_fs(target)
        system.rm(
            path
            if "://" in home
            else [p for p in system.glob(f"{home}/.y.zarr.partial/*") if "scratch" not in p],
            True,
        )
    else:
        options = {"size": 5} if change == "parameter" else {"chunks": 20}
    assert_same(
        np.asarray(eroded(source, target, **options)), ndimage.grey_erosion(x, options.get("size", 3))
    )
    assert names_in(home) == {"x.zarr", "y.zarr"}


def test_only_the_very_same_work_counts_as_done(blocks, home):
    source, target = f"{home}/x.zarr", f"{home}/y.zarr"
    volmorph.save(GREY, source, chunks=16)
    eroded(source, target)
    assert (
        blocks.of(lambda: eroded(source, target))
        == blocks.of(lambda: eroded(source, target, overwrite=True))
        == 0
    )
    with pytest.raises(FileExistsError, match="overwrite"):
        eroded(source, target, 5)
    zarr.open_array(target)[:16, :16, :16] = 7
    with pytest.raises(FileExistsError, match="overwrite"):
        eroded(source, target)
    for size in (3, 5, 7):
        blocks.stop(functools.partial(eroded, source, target, size + 1, overwrite=True), 2)
        assert_same(
            np.asarray(eroded(source, target, size, overwrite=True)), ndimage.grey_erosion(GREY, size)
        )
    assert len(files(place_of(target))) == 1 + 2 * 3 * 3


def test_masks_in_memory_are_part_of_the_key_and_functions_have_none(tmp_path):
    x, mask, offset = volmorph.save(GREY, tmp_path / "x.zarr"), np.ones(GREY.shape, "u2"), [0]
    for mask[0, 0, 0] in (1, 0):
        assert_same(np.asarray(volmorph.save(x * mask, tmp_path / "y", overwrite=True)), GREY * mask)
    for offset[0] in (1, 2):
        shifted = volmorph.map_windows(lambda w: w + offset[0], x, 0)
        assert_same(np.asarray(volmorph.save(shifted, tmp_path / "y", overwrite=True)), GREY + offset[0])


def test_saving_over_the_source(blocks, home):
    path = f"{home}/x.zarr"
    volmorph.save(GREY, path, chunks=16)
    blocks.stop(lambda: eroded(path, path, overwrite=True), 3)
    assert_same(zarr.open_array(path)[:], GREY)
    for size in (3, 5):
        assert_same(np.asarray(eroded(path, path, overwrite=True)), ndimage.grey_erosion(GREY, size))


def test_an_input_that_changes_during_the_run(blocks, home):
    volmorph.save(GREY, f"{home}/x.zarr", chunks=16)
    blocks.count, blocks.stop_at = 0, 2
    blocks.before_stop = lambda: zarr.open_array(f"{home}/x.zarr").__setitem__((0, 0, 0), 1)
    with pytest.raises(OSError, match=r"x\.zarr changed during the run"):
        eroded(f"{home}/x.zarr", f"{home}/y.zarr")
    assert names_in(home) == {"x.zarr"}


def test_an_input_that_is_away_for_a_while(blocks, tmp_path):
    source, away = tmp_path / "x.zarr", tmp_path / "away"
    volmorph.save(GREY, source, chunks=8)
    blocks.count, blocks.stop_at, blocks.before_stop = 0, 2, lambda: source.rename(away)
    with volmorph.config.set(chunk_cache=0), pytest.raises(OSError, match=r"x\.zarr"):
        eroded(source, tmp_path / "y.zarr")
    away.rename(source)
    assert_same(np.asarray(eroded(source, tmp_path / "y.zarr")), ndimage.grey_erosion(GREY, 3))


@pytest.mark.parametrize("when", ["between runs", "during a run"])
@pytest.mark.parametrize("part", [0.5, *(pytest.param(p, marks=pytest.mark.slow) for p in (0.1, 0.97))])
def test_chunks_that_are_purged(blocks, tmp_path, part, when):
    job = recipes.set_up(tmp_path, GREY)
    moment = int(part * blocks.of(lambda: volmorph.run(job)))
    shutil.rmtree(tmp_path / "out")

    def purge():
        doomed = [path for path in tmp_path.glob("out/.*/**/c/0/0/*") if path.is_file()]
        assert doomed
        for path in doomed:
            path.unlink()

    if when == "between runs":
        blocks.stop(lambda: volmorph.run(job), moment)
        purge()
    else:
        blocks.count, blocks.stop_at, blocks.before_stop = 0, moment, purge
        with pytest.raises((OSError, RuntimeError), match=r"deleted|changed"):
            volmorph.run(job)
    volmorph.run(job)
    recipes.assert_outputs(tmp_path / "out", EXPECTED)


@pytest.mark.parametrize("lands", ["before", "after"])
@pytest.mark.parametrize("value", [0, 5])
def test_a_late_task_of_another_run_changes_nothing(blocks, monkeypatch, value, lands):
    target, corner = f"memory://late/{lands}{value}.zarr", (slice(0, 16),) * 3
    x = volmorph.save(GREY, "memory://late/x.zarr", chunks=16, overwrite=True)
    writers, real = [], ZarrWriter.write
    monkeypatch.setattr(ZarrWriter, "write", lambda self, *more: writers.append(self) or real(self, *more))
    blocks.stop(lambda: volmorph.save(x + 1, target), 1)

    def land():
        with contextlib.suppress(FileNotFoundError):
            writers[0]._upload(place_of(target), corner, GREY[corner], np.ones((1, 1, 1), bool))

    blocks.count, blocks.stop_at, blocks.before_stop = 0, int(lands == "after"), land
    assert_same(np.asarray(volmorph.save(x * 0 + value, target)), np.full_like(GREY, value))


def test_zeros_with_a_sign_are_kept(home):
    for number, x in enumerate((np.full((4, 4), -0.0), np.full((4, 4), np.nan), np.zeros((4, 4), "f2"))):
        for shards in (None, 4):
            saved = volmorph.save(x, f"{home}/{number}-{shards}", chunks=2, shards=shards)
            assert np.asarray(saved).tobytes() == x.tobytes()


def test_an_output_that_replaces_an_input_comes_last(tmp_path, monkeypatch):
    steps = "steps: {g: {op: grey_erosion, size: 3}, b: {op: grey_erosion, size: 3}}"
    job = recipes.set_up(
        tmp_path, GREY, recipe=f"inputs: {{x: scan.zarr}}\n{steps}\noutputs: {{b: b.zarr, g: scan.zarr}}"
    )
    real = publish._swap_in
    with monkeypatch.context() as patch:
        patch.setattr(publish, "_swap_in", lambda *arguments: real(*arguments) or sys.exit())
        with pytest.raises(SystemExit):
            volmorph.run(job, overwrite=True)
    volmorph.run(job, overwrite=True)
    recipes.assert_outputs(
        tmp_path, {"scan": ndimage.grey_erosion(GREY, 3), "b": ndimage.grey_erosion(GREY, 5)}
    )


def test_an_output_that_cannot_be_replaced_keeps_all_as_they_were(blocks, tmp_path):
    steps = "steps: {g: {op: invert}, h: {op: histogram}}"
    job = recipes.set_up(
        tmp_path, GREY, recipe=f"inputs: {{x: scan.zarr}}\n{steps}\noutputs: {{g: g.zarr, h: h.csv}}"
    )
    blocks.count, blocks.stop_at, blocks.before_stop = 0, 1, lambda: (tmp_path / "g.zarr").write_text("mine")
    with pytest.raises(FileExistsError, match="not a zarr array"):
        volmorph.run(job)
    assert not (tmp_path / "h.csv").exists()


def test_what_a_plain_save_does_not_need(tmp_path):
    """Neither scratch, nor a listing of its input."""
    volmorph.save(GREY, tmp_path / "x.zarr")
    with volmorph.config.set(scratch=tmp_path / "x.zarr/zarr.json/scratch"):
        assert_same(np.asarray(eroded(tmp_path / "x.zarr", tmp_path / "y")), ndimage.grey_erosion(GREY, 3))
    (tmp_path / "x.zarr/loop").symlink_to(".")
    assert_same(np.asarray(eroded(tmp_path / "x.zarr", tmp_path / "z")), ndimage.grey_erosion(GREY, 3))


def test_workers_whose_clocks_are_ahead(tmp_path, monkeypatch):
    job, real = recipes.set_up(tmp_path, GREY), ZarrWriter._store

    def store(writer, *arguments):
        real(writer, *arguments)
        for chunk in writer.folder.glob("c/*/*/[0-9]"):
            os.utime(chunk, (2**32, 2**32))

    monkeypatch.setattr(ZarrWriter, "_store", store)
    volmorph.run(job)
    assert volmorph.run(job)["passes"] == []


def test_a_resized_output_is_not_current(tmp_path):
    x = volmorph.save(GREY, tmp_path / "x.zarr")
    volmorph.save(x + 1, tmp_path / "y")
    zarr.open_array(tmp_path / "y").resize((99, 40, 44))
    assert volmorph.save(x + 1, tmp_path / "y", overwrite=True).shape == GREY.shape


def test_scratch_that_is_deleted_during_the_run(blocks, tmp_path):
    job = recipes.set_up(tmp_path, GREY)
    with volmorph.config.set(scratch=tmp_path / "scratch"):
        blocks.stop_at = blocks.of(lambda: volmorph.run(job)) - 2
        shutil.rmtree(tmp_path / "out")
        blocks.count, blocks.before_stop = 0, lambda: shutil.rmtree(tmp_path / "scratch")
        with pytest.raises(OSError, match="deleted"):
            volmorph.run(job)
        volmorph.run(job)
    recipes.assert_outputs(tmp_path / "out", EXPECTED)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_second_run_is_refused_while_the_first_lives(blocks, home, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 0.05)
    volmorph.save(GREY, f"{home}/x.zarr", chunks=16)

    def second():
        with pytest.raises(BlockingIOError, match="another save"):
            eroded(f"{home}/x.zarr", f"{home}/y.zarr")
        refused.append(True)

    refused, blocks.count, blocks.stop_at, blocks.before_stop = [], 0, 2, second
    assert_same(np.asarray(eroded(f"{home}/x.zarr", f"{home}/y.zarr")), ndimage.grey_erosion(GREY, 3))
    assert refused


def test_the_lock_of_a_lost_machine_expires(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 0.05)
    monkeypatch.setattr(lease, "EXPIRY", 0.2)
    fsspec.filesystem("memory").pipe_file("/lost/.y.partial/lock", b'{"owner": "x", "machine": "other"}')
    assert np.asarray(volmorph.save(np.array(5), "memory://lost/y")) == 5
    assert np.asarray(volmorph.save(np.array(6), "memory://lost/y", overwrite=True)) == 6
    assert names_in("memory://lost") == {"y"}


def test_a_corrupt_chunk_is_named_and_can_be_mended(blocks, home):
    volmorph.save(GREY, f"{home}/x.zarr", chunks=16)
    system, chunk = fsspec.url_to_fs(f"{home}/x.zarr/c/1/2/0")
    sound = system.cat_file(chunk)
    system.pipe_file(chunk, sound[:99] + bytes([sound[99] ^ 1]) + sound[100:])
    with pytest.raises(OSError, match=r"x\.zarr/c/1/2/0"):
        eroded(f"{home}/x.zarr", f"{home}/y.zarr")
    assert not zarr_json_in(f"{home}/y.zarr")
    system.pipe_file(chunk, sound)
    assert_same(np.asarray(eroded(f"{home}/x.zarr", f"{home}/y.zarr")), ndimage.grey_erosion(GREY, 3))


def test_damaged_records_cost_only_their_blocks(blocks, tmp_path):
    job = recipes.set_up(tmp_path, GREY)
    total = blocks.of(lambda: volmorph.run(job))
    shutil.rmtree(tmp_path / "out")
    blocks.stop(lambda: volmorph.run(job), total - 3)
    records = sorted(tmp_path.rglob("*.record"))
    assert records
    for number, record in enumerate(records):
        record.write_bytes(
            [b"", record.read_bytes()[:-1], record.read_bytes().replace(b'"format": 1', b'"format": 2')][
                number % 3
            ]
        )
    volmorph.run(job)
    recipes.assert_outputs(tmp_path / "out", EXPECTED)


def test_records_hold_data_and_never_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for result in (np.arange(3), Call()):
        with Records(tmp_path) as records:
            records.add([(slice(0, 1),)], result)
    [(windows, result)] = Records(tmp_path).earlier()
    assert (windows, result.tolist(), (tmp_path / "ran").exists()) == ([(slice(0, 1),)], [0, 1, 2], False)


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (ConnectionResetError(), 3),
        (OSError(errno.ESTALE, "stale"), 3),
        (OSError(errno.ENOSPC, "full"), 1),
        (PermissionError(), 1),
    ],
)
def test_only_passing_faults_are_tried_again(tmp_path, monkeypatch, fault, tries):
    monkeypatch.setattr(retry, "PAUSES", (0, 0, 0))
    calls, real = [], ZarrWriter._store

    def flaky(*arguments):
        calls.append(1)
        if len(calls) < 3:
            raise fault
        real(*arguments)

    monkeypatch.setattr(ZarrWriter, "_store", flaky)
    if tries == 1:
        with pytest.raises(OSError, match="cannot write"):
            volmorph.save(GREY, tmp_path / "x.zarr")
    else:
        assert_same(np.asarray(volmorph.save(GREY, tmp_path / "x.zarr")), GREY)
    assert len(calls) == tries


def test_reads_are_tried_again(monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0, 0))
    saved = volmorph.save(GREY, "memory://flaky/x.zarr", chunks=16)
    faults, real = [TimeoutError(), ConnectionError()], PlaceStore.get

    async def flaky(store, key, *arguments, **options):
        if key.endswith("c/0/0/0") and faults:
            raise faults.pop()
        return await real(store, key, *arguments, **options)

    monkeypatch.setattr(PlaceStore, "get", flaky)
    assert_same(np.asarray(saved), GREY)
    assert not faults
