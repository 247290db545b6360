"""Where a task computes: on the CPU, or on which GPU and within what memory."""

import functools
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from volmorph import config
from volmorph.graph.memory.idle import IdleWatch
from volmorph.graph.memory.limiter import gpu_budget, share_of_gpu
from volmorph.graph.nodes.nodes import InMemory, Node, in_order
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.devices import common_gpu, current_gpu, gpu, uses_gpu, using_gpu
from volmorph.warning import warn

if TYPE_CHECKING:
    from volmorph.kernels.core.cuda.runtime import Runtime

T = TypeVar("T")

_THIS_PROCESS = secrets.token_hex(8)
_WATCH = IdleWatch()


@dataclass(frozen=True)
class Placement:
    """The caller's choices. They travel with each task, whose thread knows nothing of the caller's."""

    device: str
    """The client's setting. If that is "auto", each worker goes by its own."""
    gpu_memory: int | None
    """The client's setting."""
    pinned: int
    """The bytes of host memory that the tasks of one process may have pinned."""
    chosen: tuple[str, int] | None
    """The caller's process, and its current GPU."""

    @classmethod
    def current(cls, pinned: int) -> "Placement":
        device = config.get("device")
        number = None if device == "cpu" else current_gpu()
        return cls(
            device, config.get("gpu_memory"), pinned, None if number is None else (_THIS_PROCESS, number)
        )

    @property
    def callers_gpu(self) -> int | None:
        """It holds only in the caller's process. A worker of a cluster has a GPU of its own."""
        return self.chosen[1] if self.chosen and self.chosen[0] == _THIS_PROCESS else None

    def run(
        self, work: Callable[[bool], T], where: Collection[str | None], demand: int, number: int | None = None
    ) -> T:
        """Call `work` with whether it is on a GPU. If that is full, call it again alone, then on the CPU.

        So `work` must have no effect unless it returns, and return nothing that lies on the GPU. Its stencils
        run `where`, and hold `demand` bytes. `number` is the GPU on which some of its inputs lie.
        """
        if not uses_gpu(self._device_for(where)):
            return work(False)
        runtime = gpu()
        with _WATCH.busy(functools.partial(_release, runtime)):
            runtime.pinned_pool.allow(self.pinned)
            done: list[T] = []
            for is_alone in (False, True):
                try:
                    with using_gpu(self.callers_gpu if number is None else number):
                        done.append(self._on_gpu(work, demand, is_alone))
                except Exception as error:
                    if not runtime.is_out_of_memory(error):
                        raise
                # Going back to the thread's own GPU makes a context there, which may find no room either.
                if done:
                    return done[0]
            result = work(False)
        warn(
            "the GPU has no room for a block, so such blocks are computed on the CPU, with the same results; "
            "free some of its memory, raise gpu_memory or lower block_memory"
        )
        return result

    def _on_gpu(self, work: Callable[[bool], T], demand: int, is_alone: bool) -> T:
        runtime, budget = gpu(), gpu_budget(self.gpu_memory)
        with share_of_gpu(budget if is_alone else demand, budget):
            if is_alone:
                runtime.make_room()
            with runtime.own_pool(budget), runtime.own_stream():
                return work(True)

    def _device_for(self, where: Collection[str | None]) -> str:
        """The device for stencils that run there. Those that run anywhere go to a GPU only under "cuda"."""
        device: str = config.get("device") if self.device == "auto" else self.device
        return device if "device" in where or (device == "cuda" and "anywhere" in where) else "cpu"


def arrays_on_gpu(node: Node) -> list[Block]:
    """The arrays in a chain that lie on a GPU."""
    return [step.array for step in in_order(node) if isinstance(step, InMemory) and on_gpu(step.array)]


def gpu_holding(arrays: Sequence[Block]) -> int | None:
    """The one GPU of the arrays in a chain, or `ValueError` if they are on several."""
    return common_gpu({f"array {k + 1} of the volume, of shape {x.shape},": x for k, x in enumerate(arrays)})


def _release(runtime: "Runtime") -> None:
    runtime.release_pools()
    runtime.pinned_pool.release()
