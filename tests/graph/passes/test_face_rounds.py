"""Rounds over faces, by the example of the watershed."""

import signal

import dask
import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests import damage, recipes
from tests.cases import assert_same
from tests.jobs import test_resume
from volmorph.graph.passes.rounds.faces import state, visits
from volmorph.ops.segmentation import watershed

blocks = test_resume.blocks
IMAGE = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((36, 36)), 2).astype("f4")
MARKERS = np.zeros(IMAGE.shape, np.int32)
MARKERS[1, 2], MARKERS[30, 33] = 5, 9


@pytest.fixture
def small_blocks(monkeypatch):
    """Nine of them, whose visits all lie in scratch."""
    monkeypatch.setattr(state, "HELD", 0)
    with volmorph.config.set(block_memory="20kB"), dask.config.set(num_workers=1):
        yield


@pytest.fixture
def visited(monkeypatch):
    """The corners of the blocks that are visited."""
    corners, take = [], visits.Visiting.take

    def counting(self, state, window, *arguments):
        corners.append([span.start for span in window])
        return take(self, state, window, *arguments)

    monkeypatch.setattr(visits.Visiting, "take", counting)
    return corners


def flooding(folder, **more):
    for name, x in ({"image": IMAGE, "markers": MARKERS} | more).items():
        volmorph.save(x, folder / f"{name}.zarr", chunks=12)

    def flood():
        volumes = {name: volmorph.open(folder / f"{name}.zarr") for name in ("image", "markers", *more)}
        return np.asarray(volmorph.save(volmorph.watershed(**volumes), folder / "out.zarr"))

    return flood


def parcels_in(folder):
    return sorted(path for path in folder.rglob("?" * 24) if path.is_file() and "." not in path.name)


def test_a_stop_at_any_visit_resumes_without_repeating_one(blocks, small_blocks, visited, tmp_path):
    expected = volmorph.watershed(IMAGE, MARKERS)
    assert_same(flooding(tmp_path / "whole")(), expected)
    total = len(visited)
    assert total > 12
    for done in range(total, 0, -3):
        flood = flooding(folder := tmp_path / str(done))
        blocks.stop(flood, done)
        assert min(done, 5) <= len(parcels_in(folder)) <= 9 + 4
        visited.clear()
        assert_same(flood(), expected)
        assert len(visited) <= total - done + 2  # a round that was cut short is filled up with other blocks


@pytest.mark.parametrize("harm", [damage.flip, damage.delete])
@pytest.mark.parametrize("kind", ["parcels", "records"])
def test_what_is_damaged_is_visited_again(blocks, small_blocks, tmp_path, kind, harm):
    for turn in range(3):
        flood = flooding(folder := tmp_path / str(turn))
        blocks.stop(flood, 12 + turn)
        found = parcels_in(folder) if kind == "parcels" else sorted(folder.rglob("*.record"))
        assert len(found) > 2
        for path in found[turn::3]:
            harm(path)
        assert_same(flood(), volmorph.watershed(IMAGE, MARKERS))


def test_blocks_outside_the_mask_are_never_visited(small_blocks, visited, tmp_path):
    mask = np.zeros(IMAGE.shape, bool)
    mask[:12, :24] = True
    assert_same(flooding(tmp_path, mask=mask)(), volmorph.watershed(IMAGE, MARKERS, mask=mask))
    assert 2 <= len(visited) <= 3


def test_faces_beyond_a_tasks_memory_are_refused(small_blocks, monkeypatch, tmp_path):
    monkeypatch.setattr(watershed._Flood, "face_bytes", 2**40)
    with pytest.raises(visits.FacesTooLarge, match=r"block at \(0, 12\).*raise the setting `memory`"):
        flooding(tmp_path)()


def test_a_cluster_gives_the_same_voxels(client, small_blocks, tmp_path):
    assert_same(flooding(tmp_path)(), volmorph.watershed(IMAGE, MARKERS))


_KILL = """
import itertools, os
from volmorph.graph.passes.rounds.faces import state
state.HELD, counter, add = 0, itertools.count(1), state.State.add
def adding(self, *arguments):
    add(self, *arguments)
    if next(counter) == {visits}:
        os.kill(os.getpid(), 9)
state.State.add = adding
"""


@pytest.mark.slow
@pytest.mark.parametrize("done", [2, 7, 11, 13])
def test_a_killed_command_resumes_to_the_same_voxels(tmp_path, done):
    flooding(tmp_path)
    words = (
        "apply",
        "watershed",
        tmp_path / "image.zarr",
        tmp_path / "out.zarr",
        f"markers={tmp_path}/markers.zarr",
    )
    for before, code in (_KILL.format(visits=done), -signal.SIGKILL), ("", 0):
        recipes.finish(recipes.start(*words, before=before, block_memory="20kB"), code)
    assert_same(np.asarray(volmorph.open(tmp_path / "out.zarr")), volmorph.watershed(IMAGE, MARKERS))
