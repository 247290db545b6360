"""The error for work that does not fit its budget, and the search for a budget that it does fit."""

import math
from collections.abc import Callable
from typing import TypeVar

from volmorph import config
from volmorph.units import in_bytes

T = TypeVar("T")

_LEAST_STEP = 1.01
"""Each budget that is tried is at least this many times the last."""


class OverBudget(MemoryError):
    """`what` takes `needs` bytes, and the `setting` allows `has`."""

    def __init__(self, what: str, needs: int, has: int, way_out: str = "", setting: str = "memory") -> None:
        super().__init__(what, needs, has, way_out, setting)
        self.what, self.needs, self.has, self.way_out, self.setting = what, needs, has, way_out, setting
        self.for_all: Callable[[int], int] | None = None
        """If several processes share the budget: from the bytes of one to those of the whole run."""

    def __str__(self) -> str:
        needs, way_out = in_bytes(self.needs), f", or {self.way_out}" if self.way_out else ""
        if self.setting == "gpu_memory":
            return (
                f"{self.what} needs {needs} on the GPU, but may have {in_bytes(self.has)}; "
                f"give it that much (--gpu-memory), use device='cpu'{way_out}"
            )
        if self.for_all is not None:
            needs += f", and the run with all its processes to {in_bytes(self.for_all(self.needs))}"
        return (
            f"a memory budget of {in_bytes(self.has)} for each process is too small: {self.what} brings a "
            f"process to {needs}; give it that much (--memory){way_out}"
        )


def quoting_enough(plan: Callable[[], T]) -> T:
    """Call `plan`. If it is refused, the error quotes a budget under which it was seen to succeed.

    What the first refused pass needs would not do: a later pass may need more, and another budget gives
    other blocks and passes.
    """
    try:
        return plan()
    except OverBudget as error:
        refusal: OverBudget | None = error
    last: dict[str, OverBudget] = {}
    tried: dict[str, str] = {}
    while refusal is not None:
        if earlier := last.get(refusal.setting):
            refusal.needs = max(refusal.needs, math.ceil(_LEAST_STEP * refusal.has))
            refusal.has = earlier.has
        last[refusal.setting], tried[refusal.setting] = refusal, in_bytes(refusal.needs)
        with config.pinned(tried):
            refusal.needs = config.get(refusal.setting)  # as it is quoted, rounded up
            refusal = _refusal_of(plan)
    first, *others = last.values()
    for other in others:
        first.add_note(f"also, {other}")
    raise first


def _refusal_of(plan: Callable[[], object]) -> OverBudget | None:
    try:
        plan()
    except OverBudget as error:
        return error
    return None
