"""Walks over forests of costs. They are small beside a block, so both back ends leave them to the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.watershed.costs import CLOSED, UNREACHED, Face, Forest


def ancestry(anchors: Block, starts: Block, spare: Block) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Keep the nodes `starts` and all their anchors. What is negative in `starts` stays as it is.

    Returns the nodes that are kept, and their anchors and `starts` by their new numbers. `spare` has a -1
    for each node, before and afterwards.
    """
    starts = np.array(starts, anchors.dtype, order="C")
    kept, leads = (np.empty(len(anchors), anchors.dtype) for _ in range(2))
    count = _collect(anchors, starts.reshape(-1), spare, kept, leads)
    return kept[:count].copy(), leads[:count].copy(), starts


def least_offer(
    sources: Block, ours: Forest, targets: Block, heights: Block, theirs: Forest
) -> tuple[int, int] | None:
    """The least level and steps with which a step from a source would lower the cost of its target."""
    found = np.zeros(2, np.int64)
    _offer(sources, _flat(ours), targets, heights, _flat(theirs), _no_twins(theirs), found, np.empty(0, bool))
    return (int(found[0]), int(found[1])) if found[1] else None


def lowering(sources: Block, ours: Forest, targets: Block, heights: Block, theirs: Forest) -> NDArray[Any]:
    """Whether a step from each source would lower the cost of its target."""
    found, lowers = np.zeros(2, np.int64), np.zeros(len(sources), bool)
    _offer(sources, _flat(ours), targets, heights, _flat(theirs), _no_twins(theirs), found, lowers)
    return lowers


def has_risen(earlier: Face, later: Face) -> bool:
    """Whether a voxel costs more than it did. Those that are closed in the later face do not count."""
    before, after = (face.voxels.flatten() for face in (earlier, later))
    twins = _no_twins(later.forest)
    return bool(_has_risen(before, _flat(earlier.forest), after, _flat(later.forest), twins))


def roots_of(anchors: Block) -> NDArray[np.int64]:
    """The number of each node's root."""
    roots = np.zeros(len(anchors), np.int64)
    _find_roots(anchors, roots)
    return roots


def _flat(forest: Forest) -> tuple[Block, ...]:
    return (*forest.nodes, forest.origins)


def _no_twins(forest: Forest) -> NDArray[np.int64]:
    return np.full(len(forest.nodes.anchors), -1, np.int64)


@kernel
def _find_roots(anchors: Block, roots: Block) -> None:
    for start in range(len(anchors)):
        node = start
        while node >= 0 and not roots[node]:
            node = anchors[node]
        root, node = ~node if node < 0 else roots[node], start
        while node >= 0 and not roots[node]:
            roots[node] = root
            node = anchors[node]


@kernel
def _has_risen(before: Block, earlier: Any, after: Block, later: Any, twins: Block) -> bool:
    for k in range(len(before)):
        if before[k] < 0 or after[k] == CLOSED:
            continue
        if after[k] == UNREACHED or _is_less(before[k], earlier, after[k], later, twins):
            return True
    return False


@kernel
def _collect(anchors: Block, starts: Block, numbers: Block, kept: Block, leads: Block) -> int:
    """Renumbers `starts`. A chain is numbered in a row, up to its root or to a node that has a number."""
    count = 0
    for k in range(len(starts)):
        node, first = starts[k], count
        while node >= 0 and numbers[np.uint64(node)] < 0:
            numbers[np.uint64(node)], kept[count] = count, node
            leads[count] = count + 1
            count += 1
            node = anchors[np.uint64(node)]
        end = node if node < 0 else numbers[np.uint64(node)]
        if count > first:
            leads[count - 1], end = end, first
        starts[k] = end
    for k in range(count):
        numbers[np.uint64(kept[k])] = -1
    return count


@kernel
def _offer(
    sources: Block,
    ours: Any,
    targets: Block,
    heights: Block,
    theirs: Any,
    twins: Block,
    found: Block,
    lowers: Block,
) -> None:
    """Mark in `lowers` each step that lowers a cost. If that is empty, write the least such to `found`."""
    for k in range(len(sources)):
        source, target = sources[k], targets[k]
        if source < 0 or target == CLOSED:
            continue
        level, steps, anchor = ours[0][source], np.int64(ours[1][source]), source
        if heights[k] > level:
            level, steps = heights[k], np.int64(0)
        elif steps:
            anchor = ours[2][source]
        steps += 1
        if found[1] and (level > found[0] or (level == found[0] and steps >= found[1])):
            continue
        if target != UNREACHED:
            their_level, their_steps = theirs[0][target], np.int64(theirs[1][target])
            if not their_steps or level > their_level or (level == their_level and steps > their_steps):
                continue
            is_tie = level == their_level and steps == their_steps
            if is_tie and not _is_less(anchor, ours, theirs[2][target], theirs, twins):
                continue
        if len(lowers):
            lowers[k] = True
        else:
            found[0], found[1] = level, steps


@inlined
def _is_less(first: int, ours: Any, second: int, theirs: Any, twins: Block) -> bool:
    """Return whether our node `first` costs less than their node `second`.

    `twins` remembers the nodes that were found equal, so no equal chain is walked twice.
    """
    a, b = first, second
    while twins[b] != a:
        if ours[0][a] != theirs[0][b]:
            return bool(ours[0][a] < theirs[0][b])
        if ours[1][a] != theirs[1][b]:
            return bool(ours[1][a] < theirs[1][b])
        if ours[2][a] < 0:
            if ours[3][~ours[2][a]] != theirs[3][~theirs[2][b]]:
                return bool(ours[3][~ours[2][a]] < theirs[3][~theirs[2][b]])
            break
        a, b = ours[2][a], theirs[2][b]
    while second != b:
        twins[second] = first
        first, second = ours[2][first], theirs[2][second]
    return False
