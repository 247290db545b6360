"""Shares out a memory budget: how large blocks may be, how many run at a time, and what is refused.

A process takes `BASE`, and `SLACK` times what its tasks and its chunk cache hold.
"""

import math
from dataclasses import dataclass, replace

from volmorph import config
from volmorph.graph.executors.workers import Threads, Workers, local_threads
from volmorph.graph.memory.limiter import GPU_SLACK
from volmorph.graph.nodes.placement import Placement
from volmorph.graph.planning.block_shape import Plan
from volmorph.graph.planning.refusals import OverBudget

BASE = 400 * 2**20
"""Python with the libraries loaded, and the compiler at work."""
SLACK = 1.4
"""This factor allows for the codecs' buffers, and for freed memory that the allocator has not given back."""
_LEAST_SHARE = 32 * 2**20
"""Below this for each thread, it is better to use fewer."""
LEAST = int(BASE + SLACK * _LEAST_SHARE)
LEAST_BLOCK = _LEAST_SHARE // 2
"""No budget has its tasks aim for less."""
_WAYS_OUT = "use a smaller footprint, fewer iterations, or smaller chunks or shards"


@dataclass(frozen=True)
class Budget:
    """The memory of each process of a run, and how it is shared between tasks and the chunk cache."""

    total: int
    """The bytes that each process may take."""
    is_strict: bool
    """Whether the user set the budget. The default gives way to a task that fits what is `present`."""
    present: int | None
    """The bytes that the machine or the smallest worker has, if that is known."""
    block: int
    """The bytes that a task aims for."""
    cache: int
    """The bytes of decoded chunks that each process keeps."""
    threads: int
    """How many tasks a process runs at a time, at most."""
    gpu: int | None
    """The bytes that tasks may hold on a GPU, if they use one."""

    @classmethod
    def of(cls, workers: Workers, gpu: int | None) -> "Budget":
        asked, present = config.get("memory"), workers.memory()
        if asked is not None and asked < LEAST:
            raise OverBudget("the least work", LEAST, asked)
        # A cluster's workers pause at four fifths of their limit, and a machine has other things to do.
        total = asked or max(
            int((present or Threads(1).memory() or 0) * (0.5 if isinstance(workers, Threads) else 0.75)),
            LEAST,
        )
        room = int((total - BASE) / SLACK)
        threads = max(min(workers.threads_in_process, room // _LEAST_SHARE), 1)
        block = min(config.get("block_memory"), room * 6 // 10 // threads, (gpu or 2**62) // (2 * GPU_SLACK))
        cache = min(config.get("chunk_cache") * threads, room * 4 // 10)
        return cls(total, asked is not None, present, block, cache, threads, gpu)

    @property
    def room(self) -> int:
        """The bytes that tasks and the chunk cache may hold together."""
        return int((self.total - BASE) / SLACK)

    def cache_for(self, plan: Plan) -> int:
        """The cache gives way to a task that needs the room."""
        return max(min(self.cache, self.room - plan.memory), 0)

    def at_once(self, plan: Plan) -> int:
        fitting = (self.room - self.cache_for(plan)) // max(plan.memory, 1)
        return max(min(self.threads, fitting, plan.tasks), 1)

    def at_once_on(self, plan: Plan, limit: int | None) -> int:
        """As `at_once`, for a cluster's worker with this memory limit. It need not be the one planned for."""
        own = self if self.is_strict or not limit else replace(self, total=max(int(0.75 * limit), LEAST))
        fitting = (own.room - self.cache_for(plan)) // max(plan.memory, 1)
        return max(min(own.room // _LEAST_SHARE, fitting), 1)

    def peak(self, plan: Plan) -> int:
        return int(BASE + SLACK * (self.at_once(plan) * plan.memory + self.cache_for(plan)))

    def peak_up_to(self, memory: int) -> int:
        """The most that a process takes in any pass whose tasks need no more than `memory`."""
        return int(BASE + SLACK * min(self.threads * memory + self.cache, self.room))

    def holds(self, plan: Plan) -> bool:
        return plan.memory <= self.room and GPU_SLACK * plan.memory <= (self.gpu or math.inf)

    def check(self, plan: Plan) -> None:
        """Refuse a plan that cannot run."""
        block = f"one block of {plan.block} with its halo"
        if plan.memory > (self.room if self.is_strict else self.present or plan.memory):
            has = self.total if self.is_strict else self.present or 0
            raise OverBudget(block, math.ceil(BASE + SLACK * (plan.memory + 1)), has, _WAYS_OUT)
        if self.gpu is not None and GPU_SLACK * plan.memory > self.gpu:
            raise OverBudget(block, GPU_SLACK * plan.memory, self.gpu, _WAYS_OUT, "gpu_memory")


def require_room(size: int, what: str, way_out: str) -> None:
    """Refuse what would take the client over a budget that the user set, while no task is running."""
    if (asked := config.get("memory")) is not None and BASE + size > asked:
        raise OverBudget(what, BASE + size, asked, way_out)


def unplanned_placement() -> Placement:
    """The placement of tasks that no pass plans, such as those of a dask array."""
    pinned, total = config.get("block_memory") * local_threads(), config.get("memory")
    return Placement.current(pinned if total is None else min(pinned, int((total - BASE) / SLACK) // 2))
