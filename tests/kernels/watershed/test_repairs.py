import collections

import numpy as np
import pytest
from scipy import ndimage

from volmorph.kernels.watershed import repairs
from volmorph.kernels.watershed.basins import Terrain
from volmorph.kernels.watershed.cpu.forests import has_risen
from volmorph.ops.labels.label import check_connectivity
from volmorph.ops.segmentation.watershed import structure_of

SHAPE, CUT = (40, 50), 10
ROWS = slice(0, SHAPE[0])
OUTER = {(0, -1): (ROWS, slice(0, 1))}


def outcome(rng, joined, loses_one):
    """Floods the right part of a plane, adds a marker to the left part, and repairs the right one.

    After damage, a neighbour's face may also have lost a marker. Its paths still count where they are kept.
    """
    image = np.round(20 * ndimage.gaussian_filter(rng.standard_normal(SHAPE), 1.5)).astype(np.int8)
    markers = (rng.integers(-99, 99, SHAPE) * (rng.random(SHAPE) < rng.uniform(0.003, 0.03))).astype(np.int32)
    mask, (old, new) = rng.random(SHAPE) < 0.85, rng.integers(SHAPE[0], size=2).tolist()
    markers[:, CUT - 2] = 0

    def ring_with(rows):
        seeds = markers[:, :CUT].copy()
        seeds[rows, -2] = np.add(rows, 100)
        left = Terrain(image[:, :CUT], seeds, mask[:, :CUT], joined, (0, 0))
        _, faces = left.flood_among(SHAPE, [], {(0, 1): (ROWS, slice(CUT - 1, CUT))})
        return (ROWS, slice(-1, 0)), faces[0, 1]

    def right(within=mask[:, CUT:]):
        return Terrain(image[:, CUT:], markers[:, CUT:], within, joined, (0, CUT))

    earlier, (labels, faces) = (
        right().flood_among(SHAPE, [ring_with(r)], OUTER) for r in ([old], [old, new])
    )
    ring = {(0, -1): ring_with([new] if loses_one else [old, new])}
    if (found := repairs.repaired(right, mask[:, CUT:], joined, SHAPE, ring, OUTER, *earlier)) is None:
        return "declined"
    assert np.array_equal(found[0], labels)
    assert not has_risen(faces[0, -1], found[1][0, -1])
    assert not has_risen(found[1][0, -1], faces[0, -1])
    return "same" if np.array_equal(labels, earlier[0]) else "changed"


@pytest.mark.parametrize(("order", "loses_one"), [(1, False), (2, False), (1, True)])
def test_a_repair_equals_a_whole_flood_or_declines(order, loses_one, monkeypatch):
    monkeypatch.setattr(repairs, "_MOST_OF_BLOCK", 1)
    rng, joined = np.random.default_rng(order), check_connectivity(structure_of(order, SHAPE, None), 2, None)
    outcomes = collections.Counter(outcome(rng, joined, loses_one) for _ in range(100))
    assert outcomes["changed"] > 15
    assert outcomes["declined"] or not loses_one


@pytest.mark.parametrize(("length", "is_repaired"), [(CUT + 6, True), (SHAPE[1], False)])
def test_a_basin_that_outgrows_its_neighbours_is_not_repaired(length, is_repaired):
    """A new marker takes a valley, which four markers on the hill beside it had shared."""
    image, markers = np.ones(SHAPE, np.int8), np.zeros(SHAPE, np.int32)
    image[0, :length], markers[0, 0], markers[5, CUT + 5 :: 10] = 0, 9, (1, 2, 3, 4)
    joined = check_connectivity(structure_of(1, SHAPE, None), 2, None)
    left = Terrain(image[:, :CUT], markers[:, :CUT], None, joined, (0, 0))
    ring = (ROWS, slice(-1, 0)), left.flood_among(SHAPE, [], {(0, 1): (ROWS, slice(CUT - 1, CUT))})[1][0, 1]

    def right(within=None):
        return Terrain(image[:, CUT:], markers[:, CUT:], within, joined, (0, CUT))

    earlier, (labels, _) = (right().flood_among(SHAPE, faces, OUTER) for faces in ([], [ring]))
    assert (labels[0, : length - CUT] == 9).all()
    found = repairs.repaired(right, None, joined, SHAPE, {(0, -1): ring}, OUTER, *earlier)
    assert np.array_equal(found[0], labels) if is_repaired else found is None
