"""Rounds over active blocks, by the example of the distance along a path."""

import functools

import dask
import numpy as np
import pytest

import volmorph
from tests.cases import assert_same, volume_of
from tests.jobs import test_resume
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.rounds.until_stable import until_stable
from volmorph.graph.reporting.progress import observed_by
from volmorph.ops.core.dispatch import run_global
from volmorph.windows import Reach

pytestmark = pytest.mark.wide

FAR = 10**6
blocks = test_resume.blocks


def relax(visits, window, inner, distance, cost):
    """Each voxel takes the cheapest way from a neighbour, until none in the window improves."""
    visits.append(window[0].start + inner[0].start)
    while True:
        padded = np.pad(distance, 1, constant_values=FAR)
        better = np.minimum(distance, np.minimum(padded[:-2], padded[2:]) + cost)
        if (better == distance).all():
            return better
        distance = better


def along_a_line(start, cost, priority=None):
    visits = []
    stencil = Stencil(
        "relaxing", functools.partial(relax, visits), start.dtype, Reach((1,), (1,)), located=True
    )
    solve = functools.partial(until_stable, stencil, priority=priority)
    with volmorph.config.set(block_memory=100), dask.config.set(num_workers=1):
        found = np.asarray(run_global("relaxing", None, solve, start.dtype, [volume_of(start, (4,)), cost]))
    assert_same(found, relax([], [slice(0, 1)], [slice(0, 1)], start, cost))
    return visits


def test_only_the_blocks_next_to_a_change_are_visited():
    start = np.full(120, FAR)
    start[0] = 0
    visits = along_a_line(start, np.ones(120, int))
    # Visiting all 30 blocks in each of 30 rounds would take 900.
    assert 60 <= len(visits) <= 30 + 3 * 30


def test_the_best_changes_go_first():
    """The cheap source outruns the dear ones, whose spreading is wasted."""
    start, cost = np.full(240, FAR), np.ones(240, int)
    start[::40] = 9000 + 1000 * np.arange(6)
    start[0] = 0
    in_any_order = along_a_line(start, cost)
    best_first = along_a_line(start, cost, lambda new, old: new.min())
    assert len(best_first) < len(in_any_order)


def propagate(folder):
    seed = volmorph.open(folder / "seed.zarr")
    return volmorph.save(volmorph.binary_propagation(seed, [0, 1, 1]), folder / "out.zarr")


@pytest.mark.parametrize("records", ["kept", "lost"])
def test_a_run_resumes_in_the_round_where_it_ended(blocks, tmp_path, records):
    """Without their records, earlier rounds are done again, and need the blocks that they freed."""
    files = []

    def count(*_):
        files.append(len(list(tmp_path.glob("stopped/.*/*scratch*/**/c/*"))))
        return count

    for folder in ("whole", "stopped"):
        volmorph.save(np.arange(48) == 0, tmp_path / folder / "seed.zarr", chunks=4)
    with volmorph.config.set(block_memory=40):
        total = blocks.of(lambda: propagate(tmp_path / "whole"))
        blocks.stop(lambda: propagate(tmp_path / "stopped"), total - 18)
        found = list(tmp_path.rglob("*.record"))
        assert found
        for record in found * (records == "lost"):
            record.unlink()
        with observed_by(count):
            again = blocks.of(lambda: propagate(tmp_path / "stopped"))
    assert 12 <= max(files) <= 4 * 12  # the state that the first run left, and the one that is made anew
    assert again == 18 if records == "kept" else again > total / 2
    assert np.asarray(volmorph.open(tmp_path / "stopped/out.zarr")).all()
