"""The seeded watershed as a flood, with one first-in-first-out queue for each level. It takes linear time.

A voxel is labelled when it is queued, so it is queued once (Meyer, "Topographic distance and watershed
lines", 1994). Voxels then leave the queues in the order of their costs, and the *time* at which a node leaves
stands for its whole cost. A level is flooded in waves, one for each step. Given nodes wait in groups by level
and step, which they enter when their anchors leave, and each group is merged into its wave.

The *state* of a voxel is twice the rank of its level while it is free, and then the complement of twice the
number of its root. The lowest bit of either tells that its node is wanted.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.batch import distinct
from volmorph.kernels.core.blocks import Block, DType, Indices, empty_like, host_block, index_dtype
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import prefetch
from volmorph.kernels.reconstruction.seed_and_mask import Frame
from volmorph.kernels.watershed.costs import FREE, MARKER, SEED, UNREACHED, Given, Nodes
from volmorph.kernels.watershed.cpu.forests import ancestry
from volmorph.kernels.watershed.cpu.ranks import numbered
from volmorph.kernels.watershed.frames import row_starts

_AHEAD = 12
"""How far ahead in a queue the neighbours of a voxel are fetched."""


class _Groups(NamedTuple):
    """The given nodes, in groups of one rank and one number of steps. The last group is empty."""

    ranks: Block
    steps: Block
    starts: Block
    ends: Block
    members: Block
    """For each slot of a group, its node. Roots are there from the start."""
    anchors: Block
    """For each slot, the time of that node's anchor, or the complement of the number of a root."""
    states: Block
    """For each slot, the state that the node hands on."""
    group_of: Block
    first_child: Block
    next_child: Block
    places: Block


class _Log(NamedTuple):
    """What a flood notes, if any node is wanted."""

    waiting: Block
    """The anchors of the voxels in the levels' queues."""
    current: Block
    """The anchors of the voxels in the waves of the current level."""
    anchors: Block
    steps: Block
    firsts: Block
    """The time at which each level begins."""
    places: Block
    times: Block


def mark_seeds(kinds: Block, frame: Frame) -> None:
    _mark_seeds(kinds.view(np.uint64), kinds, frame.offsets)


def flood(
    image: Block, markers: Block, kinds: Block, frame: Frame, given: Given, wanted: Indices
) -> tuple[Block, NDArray[Any], Nodes]:
    index, rows = index_dtype(2 * (frame.size + len(given.places) + 2**16)), row_starts(frame)
    numbers, levels = numbered(image)
    table = distinct([levels, given.nodes.levels], are_sorted=False)
    state, ends = host_block((frame.size,), index), np.zeros(len(table) + 1, index)
    _enter(numbers, table.searchsorted(levels).astype(index), kinds, rows, state, ends)
    del numbers, levels
    free = int(ends.cumsum(out=ends)[-1])
    groups, log = _grouped(given, table, index), None
    waiting, current = (host_block((free + _AHEAD + 1,), index) for _ in range(2))
    if len(wanted):
        state[wanted] ^= 1
        sizes = *[len(waiting)] * 2, *[free + len(given.places)] * 2, len(table), *[len(wanted)] * 2
        log = _Log(*(host_block((size,), index) for size in sizes))
    pending = np.empty(len(frame.offsets) + 1, np.int64)
    time, found = _flood(state, frame.offsets, ends.copy(), ends, waiting, current, groups, log, pending)
    del waiting, current
    out = empty_like(markers, markers.dtype)
    _paint(state, kinds, rows, read_only(markers), given.labels, out.reshape(-1))
    if log is None:
        return out, np.empty(0, index), Nodes(table[:0], np.empty(0, np.uint32), np.empty(0, index))
    state[wanted] = UNREACHED
    state[log.places[:found]] = log.times[:found]
    starts, firsts, anchors, steps = state[wanted], log.firsts, log.anchors[:time], log.steps
    del state, log
    (spare := host_block((time,), index)).fill(-1)
    kept, anchors, nodes = ancestry(anchors, starts, spare)
    levels = table[firsts.searchsorted(kept, "right") - 1]
    return out, nodes, Nodes(levels, steps[kept].astype(np.uint32), anchors)


def _grouped(given: Given, table: Block, index: DType) -> _Groups:
    levels, steps, anchors = given.nodes
    keys = table.searchsorted(levels) << 32 | steps
    order = keys.argsort()
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    group_of, first_child = np.empty(len(keys), index), np.full(len(keys), -1, index)
    group_of[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(keys)))
    keys, starts = np.append(keys[starts], len(table) << 32), np.append(starts, len(keys)).astype(index)
    members, slots, states, next_child = (np.empty(len(order), index) for _ in range(4))
    groups = _Groups(
        *(keys >> 32, keys & 2**32 - 1, starts, starts.copy()),
        *(members, slots, states, group_of, first_child, next_child, given.places),
    )
    roots = np.flatnonzero(anchors < 0)
    _plant(anchors.astype(index), roots[(~anchors[roots]).argsort(kind="stable")], groups)
    return groups


@kernel
def _mark_seeds(words: Block, kinds: Block, offsets: Indices) -> None:
    low = np.uint64(0x0101010101010101)
    for word in range(len(words)):
        if words[word] >> np.uint64(1) & ~words[word] & low:
            for place in range(8 * word, 8 * word + 8):
                if kinds[place] == MARKER:
                    for offset in offsets:
                        if kinds[np.uint64(place + offset)] & 1:
                            kinds[place] = SEED


@kernel
def _enter(numbers: Block, ranks: Block, kinds: Block, rows: Indices, state: Block, counts: Block) -> None:
    """Set the first state of each voxel, and count the free ones of rank `k` in `counts[k + 1]`."""
    width, done = np.uint64(len(numbers) // len(rows)), np.uint64(0)
    for row in range(len(rows)):
        start = np.uint64(rows[row])
        for place in range(done, start):
            state[place] = -1
        for x in range(width):
            if kinds[start + x] == FREE:
                rank = ranks[numbers[np.uint64(row) * width + x]]
                counts[np.uint64(rank + 1)] += 1
                state[start + x] = 2 * rank
            else:
                state[start + x] = -1
        done = start + width
    for place in range(done, np.uint64(len(state))):
        state[place] = -1


@kernel
def _plant(anchors: Block, roots: Indices, groups: _Groups) -> None:
    for root in roots:
        _enqueue(groups, root, anchors[root], ~(2 * ~anchors[root]))
    for node in range(len(anchors)):
        anchor = anchors[node]
        if anchor >= 0:
            groups.next_child[node] = groups.first_child[anchor]
            groups.first_child[anchor] = node


@inlined
def _enqueue(groups: _Groups, node: int, anchor: int, state: int) -> None:
    group = groups.group_of[node]
    slot = groups.ends[group]
    groups.ends[group] = slot + 1
    groups.members[slot], groups.anchors[slot], groups.states[slot] = node, anchor, state


@kernel
def _flood(
    state: Block,
    offsets: Indices,
    starts: Block,
    ends: Block,
    waiting: Block,
    current: Block,
    groups: _Groups,
    log: _Log | None,
    pending: Indices,
) -> tuple[int, int]:
    """Flood the levels in order. Returns the time at the end, and how many wanted voxels were reached."""
    time = found = group = 0
    for rank in range(len(starts) - 1):
        tail = ends[rank] - starts[rank]
        for k in range(tail):
            current[k] = waiting[np.uint64(starts[rank] + k)]
            if log is not None:
                log.current[k] = log.waiting[np.uint64(starts[rank] + k)]
        if log is not None:
            log.firsts[rank] = time
        head = stop = step = 0
        while True:
            slot = last = 0
            if groups.ranks[group] == rank and groups.steps[group] == step:
                slot, last = groups.starts[group], groups.ends[group]
                group += 1
            while head < stop or slot < last:
                anchor, is_given = 0, slot < last
                if log is not None:
                    anchor = log.current[np.uint64(head)]
                    is_given = is_given and (head == stop or groups.anchors[slot] < anchor)
                if is_given:
                    node, anchor, label = groups.members[slot], groups.anchors[slot], groups.states[slot]
                    slot += 1
                    child = groups.first_child[node]
                    while child >= 0:
                        _enqueue(groups, child, time, label)
                        child = groups.next_child[child]
                    place = groups.places[node]
                    if place >= 0:
                        state[place] ^= ~label
                else:
                    if head + _AHEAD < tail:
                        ahead = current[np.uint64(head + _AHEAD)]
                        for k in range(len(offsets)):
                            prefetch(state, ahead + offsets[k], 4)
                    place = current[np.uint64(head)]
                    head += 1
                if log is not None:
                    log.anchors[np.uint64(time)], log.steps[np.uint64(time)] = anchor, step
                time += 1
                if place < 0:
                    continue
                label = state[np.uint64(place)]
                if log is not None and not label & 1:
                    log.places[found], log.times[found] = place, time - 1
                    found += 1
                    label |= 1
                count = 0
                for k in range(len(offsets)):
                    pending[np.uint64(count)] = place + offsets[k]
                    count += state[np.uint64(place + offsets[k])] >= 0
                for k in range(count):
                    neighbour = pending[k]
                    height = state[np.uint64(neighbour)]
                    state[np.uint64(neighbour)] = label ^ height & 1
                    if height >> 1 > rank:
                        end = ends[np.uint64(height >> 1)]
                        ends[np.uint64(height >> 1)] = end + 1
                        waiting[np.uint64(end)] = neighbour
                        if log is not None:
                            log.waiting[np.uint64(end)] = time - 1
                    else:
                        current[np.uint64(tail)] = neighbour
                        if log is not None:
                            log.current[np.uint64(tail)] = anchor if step else time - 1
                        tail += 1
            stop = tail
            if head < stop:
                step += 1
            elif groups.ranks[group] == rank:
                step = groups.steps[group]
            else:
                break
    return time, found


@kernel
def _paint(state: Block, kinds: Block, rows: Indices, markers: Block, labels: Block, out: Block) -> None:
    width = np.uint64(len(out) // len(rows))
    for row in range(len(rows)):
        start, first = np.uint64(rows[row]), np.uint64(row) * width
        for x in range(width):
            label = labels[np.uint64(max(~state[start + x] >> 1, 0))]
            out[first + x] = markers[first + x] if kinds[start + x] == MARKER else label
