"""Tables that go through scratch. Partitions are made tiny, so that a few thousand rows are many."""

import shutil
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

import volmorph
from tests import damage
from tests.ops.measure.test_table import assert_alike
from volmorph.graph.executors import waves
from volmorph.graph.outputs.targets import table as table_target
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.tables import keyed, partitions
from volmorph.graph.resume import segments
from volmorph.storage.formats import tables

pytestmark = pytest.mark.wide

SHAPE, SIZE = (8, 16, 24), 2**15


def labels_of(kind):
    rng, count = np.random.default_rng(0), np.prod(SHAPE)
    if kind == "in order":
        return np.arange(count, dtype="i4").reshape(SHAPE)
    dtype = np.iinfo("u8" if kind == "unsigned" else "i8")
    # Half of the ids crowd together, and some end in zero bytes.
    ids = rng.integers(dtype.min, dtype.max, count, dtype.dtype)
    ids[::2], ids[1::8] = np.arange(count // 2), np.arange(count // 8) << 40
    labels = rng.choice(ids, SHAPE)
    labels[::2, ::4, ::4], labels[::2, 1::4, ::4] = dtype.min or 1, dtype.max
    return labels


class Study:
    def __init__(self, folder, kind="sparse", suffix=".parquet", **options):
        labels, rng = labels_of(kind), np.random.default_rng(1)
        grey = rng.standard_normal(SHAPE) * 10 ** rng.uniform(-20, 20, SHAPE)
        self.volumes = [
            volmorph.save(x, folder / f"{k}.zarr", chunks=(2, 8, 8)) for k, x in enumerate((labels, grey))
        ]
        self.expected, self.path = volmorph.measure(labels, grey, **options), folder / "out" / f"t{suffix}"
        self.recipe = {
            "inputs": {"labels": folder / "0.zarr", "grey": folder / "1.zarr"},
            "steps": {"t": {"op": "measure", "input": "labels", "intensity": "grey", **options}},
            "outputs": {"t": self.path},
        }
        tables.write_table(tables.InParts.of(self.expected), folder / "expected", self.path)
        self.bytes = (folder / "expected").read_bytes()

    def check(self):
        """Return how many tasks were resumed."""
        report = volmorph.run(self.recipe)
        assert self.path.read_bytes() == self.bytes
        assert {path.name for path in self.path.parent.iterdir()} == {
            self.path.name,
            f"{self.path.name}.provenance.json",
        }
        shutil.rmtree(self.path.parent)
        return report["passes"][0]["tasks_resumed"]

    def segments(self):
        return sorted(self.path.parent.glob("**/*-table-*/" + "?" * 24))


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    monkeypatch.setattr(keyed, "LEAST_PARTITION", SIZE)
    monkeypatch.setattr(partitions, "FAN_IN", 4)
    monkeypatch.setattr(partitions, "_PAGES", 8)
    monkeypatch.setattr(tables, "ROW_GROUP", 500)
    with volmorph.config.set(block_memory="6kB"), dask.config.set(num_workers=1):
        yield


@pytest.fixture
def merges(monkeypatch):
    """The bytes of the table that each task of a merge makes."""
    sizes, merge = [], partitions.Merger.merge

    def noted(merger, then, partition):
        return merge(
            merger, lambda table: sizes.append(segments.size_of_table(table)) or then(table), partition
        )

    monkeypatch.setattr(partitions.Merger, "merge", noted)
    return sizes


@pytest.mark.parametrize(
    ("kind", "suffix", "options", "block_memory"),
    [
        ("in order", ".parquet", {}, "6kB"),
        ("sparse", ".csv", {}, "6kB"),
        ("unsigned", ".parquet", {}, "200kB"),
        ("sparse", ".parquet", {"axes": [0, 2]}, "30kB"),
    ],
)
def test_the_same_bytes_from_partitions_of_bounded_size(
    tmp_path, merges, kind, suffix, options, block_memory
):
    study = Study(tmp_path, kind, suffix, **options)
    with volmorph.config.set(block_memory=block_memory), dask.config.set(num_workers=2):
        study.check()
        assert_alike(volmorph.measure(*study.volumes, **options), study.expected)
    assert len(merges) > 20
    assert max(merges) <= 2 * SIZE


def test_a_block_with_an_object_in_each_voxel_is_taken_in_tiles(backend, tmp_path, monkeypatch):
    written, write = [], partitions.Merger.write
    monkeypatch.setattr(partitions.Merger, "write", lambda m, t: written.append(len(t.ids)) or write(m, t))
    labels = labels_of("in order")
    expected = volmorph.measure(backend.put(labels))
    with volmorph.config.set(block_memory="200kB"):
        written.clear()
        assert_alike(volmorph.measure(volmorph.save(labels, tmp_path / "x.zarr", chunks=SHAPE)), expected)
    assert 0 < max(written) * 112 <= 3 * SIZE < len(expected) * 112 / 3


def test_a_small_table_takes_no_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "put", lambda *_: pytest.fail("scratch was used"))
    labels = labels_of("in order") % 20
    assert len(volmorph.measure(volmorph.save(labels, tmp_path / "x.zarr", chunks=(2, 8, 8)))) == 19


def stop_before_writing(study, monkeypatch):
    def stop(table, *_):
        next(table.map(dict))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(table_target, "write_table", stop)
        with pytest.raises(KeyboardInterrupt):
            volmorph.run(study.recipe)


@pytest.mark.parametrize("scratch", [None, "memory://stopped/scratch"])
def test_a_run_that_was_stopped_in_the_merge_reads_no_block_again(tmp_path, monkeypatch, scratch):
    study = Study(tmp_path)
    with volmorph.config.set(scratch=scratch):
        stop_before_writing(study, monkeypatch)
        assert bool(study.segments()) == (scratch is None)
        assert study.check() == 24


@pytest.mark.parametrize("harm", [Path.unlink, damage.flip, damage.halve])
def test_damaged_segments_are_refused_during_a_run_and_redone_by_the_next(tmp_path, monkeypatch, harm):
    study, write = Study(tmp_path), table_target.write_table
    with monkeypatch.context() as patch:
        patch.setattr(table_target, "write_table", lambda *args: (harm(study.segments()[0]), write(*args)))
        with pytest.raises(OSError, match=r"deleted or damaged.*run again"):
            volmorph.run(study.recipe)
    assert not study.path.exists()
    assert study.check() < 24


def test_tasks_may_run_twice(tmp_path, monkeypatch):
    study, once = Study(tmp_path), waves._on_item
    monkeypatch.setattr(waves, "_on_item", lambda *args: (once(*args), once(*args))[0])
    take = keyed._Summarise.take
    monkeypatch.setattr(keyed._Summarise, "take", lambda *args: (take(*args), take(*args))[1])
    study.check()


def test_scratch_and_output_under_a_url(tmp_path):
    study, url = Study(tmp_path, suffix=".csv"), f"memory://{tmp_path.name}"
    with volmorph.config.set(scratch=f"{url}/scratch"):
        volmorph.run(study.recipe, {"outputs.t": f"{url}/t.csv"})
    assert_alike(
        pd.read_csv(f"{url}/t.csv", converters=dict.fromkeys(study.expected.select_dtypes(float), float)),
        study.expected,
    )


@pytest.mark.parametrize("is_shared", [True, False])
def test_on_a_cluster(tmp_path, client, monkeypatch, is_shared):
    def unreachable(_):
        raise OSError("workers do not reach scratch")

    study, received, add = Study(tmp_path), [], keyed.ReduceByKey.add
    monkeypatch.setattr(keyed.ReduceByKey, "add", lambda *args: (received.append(args[2]), add(*args)))
    if not is_shared:
        monkeypatch.setattr(Run, "check_scratch", unreachable)
    study.check()
    assert {(each.table is None, bool(each.segments)) for each in received} == {(is_shared, is_shared)}
