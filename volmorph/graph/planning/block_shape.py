"""Chooses the shape of blocks, by what a block in the middle of the volume would cost."""

import functools
import math
from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass

from volmorph.graph.nodes.evaluate import hashable, schedule
from volmorph.graph.nodes.grid import block_count
from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.nodes.roots import Roots
from volmorph.graph.planning.overheads import ALLOWANCE, table_bytes
from volmorph.windows import Shape, Window, ceil_div, shape_of, size_of, whole, with_entry

_TASK_OVERHEAD = 2**21
"""A task takes about as long as processing this many bytes."""
_LEAST_BLOCK = 2**22
"""Blocks are not made smaller than this many bytes just to occupy every thread."""


@dataclass(frozen=True)
class Cost:
    """What computing one block is estimated to take."""

    memory: int
    """Peak bytes."""
    work: int
    """Bytes decoded and computed."""
    reads: tuple[tuple[Stored, Window], ...]
    widest: int
    """Voxels in the largest window that a step computes."""
    tables: int
    """The part of `memory` that is not for the voxels of windows. Smaller blocks may need as much."""


@dataclass(frozen=True)
class Plan:
    """How a pass is cut into tasks."""

    block: Shape
    piece: Shape
    """The part of a block that is evaluated at a time."""
    memory: int
    """Peak bytes of one task."""
    tasks: int
    overhead: float
    """The largest window that is computed for a piece, over the piece."""


def plan_blocks(node: Node, unit: Shape, budget: int, threads: int) -> Plan:
    """Grow `unit` into the cheapest block that fits the budget and leaves work for every thread."""

    @functools.cache
    def cost(block: Shape) -> Cost:
        return estimate(node, block, unit)

    def price(block: Shape) -> float:
        return (cost(block).work + _TASK_OVERHEAD) / math.prod(block)

    shape = tuple(max(n, 1) for n in node.shape)
    unit = on_grain(node, unit)
    block = tuple(map(min, unit, shape))
    most = budget + (cost(block).tables if 0 not in node.shape else 0)
    while node.shape and 0 not in node.shape:
        options = [
            option
            for axis in reversed(range(len(shape)))
            if block[axis] < shape[axis]
            for option in [with_entry(block, axis, _next_length(block[axis], unit[axis], shape[axis]))]
            if cost(option).memory <= most
            and (
                block_count(shape, option) >= _tasks_for(threads)
                or math.prod(option) * node.dtype.itemsize <= _LEAST_BLOCK
            )
        ]
        if not options:
            break
        best = min(options, key=lambda option: (round(price(option), 6), max(option)))  # then the least faces
        if price(best) > 1.5 * price(block):  # as between the distant planes of a strided slice
            break
        block = best
    return plan_pieces(node, block, budget)


def grained_steps(node: Node) -> list[Node]:
    """The steps that compute whole blocks of their own, on the grid of the node."""
    return [step for step in in_order(node) if step.grain and step.shape == node.shape]


def on_grain(node: Node, unit: Shape) -> Shape:
    """The least multiple of `unit` that is whole blocks of those steps too, where their grids are nested."""
    for grain in (step.grain for step in grained_steps(node) if step.grain):
        common = tuple(
            min(math.lcm(u, g), max(n, 1)) for u, g, n in zip(unit, grain, node.shape, strict=True)
        )
        unit = common if math.prod(common) <= math.prod(map(max, unit, grain)) else unit
    return unit


def plan_pieces(node: Node, block: Shape, budget: int) -> Plan:
    """Halve a block for as long as that saves much work, or much memory that is over the budget."""
    if 0 in node.shape:
        return Plan(block, block, 0, 0, 1)
    piece = block = tuple(map(min, block, node.shape))
    cost = estimate(node, piece, block)
    while cost.work > _TASK_OVERHEAD or cost.memory > budget:
        halves = [with_entry(piece, axis, ceil_div(n, 2)) for axis, n in enumerate(piece) if n > 1]
        costs = [(estimate(node, half, block), half) for half in halves]
        useful = [(c, half) for c, half in costs if cost.work > max(2.5 * c.work, _TASK_OVERHEAD)]
        if not useful and cost.memory > budget:
            useful = [(c, half) for c, half in costs if c.memory < 0.7 * cost.memory]
        if not useful:
            break
        cost, piece = min(useful, key=lambda option: option[0].work / math.prod(option[1]))
    buffer = math.prod(block) * node.assembled * (piece != block)
    memory = cost.memory + buffer
    if buffer and isinstance(node, Roots) and any(demand.layout for demand in node.demands):
        # The block is encoded whole, once its pieces are gone.
        memory = max(memory, 2 * buffer + table_bytes(node, whole(block)) - ALLOWANCE)
    return Plan(block, piece, memory, block_count(node.shape, block), cost.widest / math.prod(piece))


def plan_whole(node: Node, block: Shape, only: Sized | None = None) -> Plan:
    """The plan for these very blocks, or `only` some of them, each evaluated in one piece."""
    cost, tasks = estimate(node, block, block), block_count(node.shape, block) if only is None else len(only)
    return Plan(block, block, cost.memory, tasks, cost.widest / math.prod(block))


def total_work(node: Node, plan: Plan) -> float:
    """About how many bytes a whole pass decodes and computes.

    The cache spares a block much of the decoding beyond its window, but not all. So that counts as the
    geometric mean of the window and the chunks that it meets.
    """
    if not plan.tasks:
        return 0
    cost, spared = estimate(node, plan.piece, plan.block), 0.0
    for stored, window in cost.reads:
        decoded = decoded_voxels(window, stored.source.chunks, stored.shape)
        spared += (decoded - math.sqrt(decoded * size_of(window))) * stored.dtype.itemsize
    return (cost.work - spared) * math.prod(node.shape) / math.prod(plan.piece) + plan.tasks * _TASK_OVERHEAD


def estimate(node: Node, block: Shape, unit: Shape) -> Cost:
    """The cost of the block nearest to the middle, on the grid of `unit`, in the worst case."""
    return max((_cost(node, block, unit, case) for case in _cases(node)), key=lambda cost: cost.memory)


def _cases(node: Node, by_source: bool = False) -> range:
    return range(max(step.cases(by_source) for step in in_order(node)))


def _cost(node: Node, block: Shape, unit: Shape, case: int) -> Cost:
    calls = list(schedule([(node, _middle(node.shape, block, unit))], case))
    uses = Counter(hashable(part) for _, parts in calls for part, _ in parts)
    sizes, reads = {}, []
    live = peak = with_tables = work = widest = 0
    for (step, window), parts in calls:
        voxels = size_of(step.extent(window))
        size = sizes[hashable((step, window))] = voxels * step.dtype.itemsize
        extra_bytes = voxels * step.extra_bytes
        widest = max(widest, voxels if step.runs_on else 0)
        live += size
        peak = max(peak, live + extra_bytes)
        with_tables = max(with_tables, live + extra_bytes + table_bytes(step, window))
        work += size + extra_bytes
        if isinstance(step, Stored):
            reads.append((step, window))
            work += decoded_voxels(window, step.source.chunks, step.shape) * step.dtype.itemsize
        for part, _ in parts:
            uses[hashable(part)] -= 1
            live -= 0 if uses[hashable(part)] else sizes[hashable(part)]
    # Encoding the result takes up to one more copy of it.
    encoding = live + math.prod(block) * node.dtype.itemsize
    if isinstance(node, Roots):
        with_tables = max(with_tables, encoding + table_bytes(node, calls[-1][0][1]))
    peak = max(peak, encoding)
    tables = max(with_tables - ALLOWANCE - peak, 0)
    return Cost(peak + tables, work, tuple(reads), widest, tables)


def computed_voxels(node: Node, plan: Plan) -> dict[Node, int]:
    """About how many voxels each step computes in a pass, inputs first."""
    voxels: Counter[Node] = Counter()
    for case in (cases := _cases(node, True)):
        for (step, window), _ in schedule([(node, _middle(node.shape, plan.piece, plan.block))], case):
            voxels[step] += size_of(step.extent(window))
    size, piece = math.prod(node.shape), math.prod(plan.piece) * len(cases)
    return {step: voxels[step] * size // piece for step in in_order(node) if step in voxels}


def decoded_voxels(window: Window, chunks: Shape, shape: Shape) -> int:
    spans = zip(window, chunks, shape, strict=True)
    return math.prod(min(ceil_div(s.stop, c) * c, n) - s.start // c * c for s, c, n in spans)


def badly_chunked(node: Node, plan: Plan) -> dict[Stored, Shape]:
    """The sources that would be decoded many times over because their chunks are far wider than the
    windows, as with slices; for each, the shape of a window."""
    found = {}
    costs = (_cost(node, plan.piece, plan.block, case) for case in _cases(node, True))
    for stored, window in (read for cost in costs for read in cost.reads):
        chunks = tuple(map(min, stored.source.chunks, stored.shape))
        overhang = math.prod(max(c / n, 1) for c, n in zip(chunks, shape_of(window), strict=True))
        decoded = decoded_voxels(window, chunks, stored.shape) * block_count(node.shape, plan.piece)
        if overhang >= 8 and decoded >= 8 * math.prod(stored.shape):
            found[stored] = shape_of(window)
    return found


def default_chunks(shape: Shape, itemsize: int) -> Shape:
    """Chunks as near to a cube as the last three axes allow, in powers of two, and of at most 4 MiB."""
    chunks = [1] * len(shape)
    for axes in (range(len(shape))[-3:], range(len(shape))[:-3]):
        while growing := [axis for axis in reversed(axes) if chunks[axis] < shape[axis]]:
            if 2 * math.prod(chunks) * itemsize > 2**22 or 2 * math.prod(chunks) > 2**21:
                break
            axis = min(growing, key=chunks.__getitem__)
            chunks[axis] = min(2 * chunks[axis], shape[axis])
    return tuple(chunks)


def _middle(shape: Shape, block: Shape, unit: Shape) -> Window:
    return tuple(slice(s, s + b) for s, b in zip(map(_middle_start, shape, block, unit), block, strict=True))


def _middle_start(total: int, length: int, unit: int) -> int:
    """A window at the edge has only half a halo, so it does not stand for any that lie between others."""
    centred = (total - length) // 2
    if centred < unit and total > 2 * length:
        return max(centred // length, 1) * length
    return centred // unit * unit


def _tasks_for(threads: int) -> int:
    return 1 if threads == 1 else 2 * threads


def _next_length(length: int, unit: int, total: int) -> int:
    """About twice `length`, in whole units, and dividing `total` as evenly as it can."""
    parts = ceil_div(total, 2 * length)
    return min(ceil_div(ceil_div(total, parts), unit) * unit, total)
