"""Solves across blocks by nested dissection, in tasks that hand each other parcels.

Neighbouring blocks form a *brick*, and bricks form ever larger boxes, tier by tier. On the way up, a task
merges the values of a box's members into one for the box, and leaves a *memo*. On the way down, it splits
what is known of the box among its members, by that memo. The client holds only the parcels' addresses.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.executors.waves import in_waves
from volmorph.graph.executors.workers import Workers
from volmorph.graph.resume.parcels import Depot, Parcel
from volmorph.windows import Shape, Window, ceil_div, corner_of, whole, with_entry

WORK = "work/"
"""The start of the names of all files that only the solver reads."""
_MOST_MEMBERS = 256
_TASKS_A_THREAD = 16
"""So many are sent at a time."""

Rank = Callable[[Shape, int], Any]
"""From the shape of the boxes and an axis to a key. Boxes double along the axis whose key is least."""


class Box(NamedTuple):
    window: Window
    members: list[int]
    """Their places in the tier below."""
    memo: Parcel | None = None
    """A box with one member is not merged, and has none."""


class Tier(NamedTuple):
    cell: Shape
    """The shape of the grid that its boxes lie on. Cells without members are left out."""
    boxes: list[Box]


class Hierarchy(NamedTuple):
    tiers: list[Tier]
    root: Parcel


@dataclass(frozen=True)
class Dissection:
    shape: Shape
    block: Shape
    workers: Workers
    depot: Depot
    """For summaries, and for what is made of them."""
    answers: Depot
    most: int
    """The bytes from scratch that a task merges, unless even two members are more."""

    def each(
        self,
        function: Callable[..., Sequence[Any]],
        jobs: Sequence[tuple[Any, ...]],
        are_answers: bool = False,
    ) -> list[list[Parcel]]:
        """Call a function with each job's arguments, and pack the values that it returns.

        A parcel among them is unpacked, as is a list of parcels. A job that needs no file is done right here,
        and writes none.
        """
        into = (self.answers, "") if are_answers else (self.depot, WORK)
        far = [k for k, job in enumerate(jobs) if any(map(_is_in_scratch, job))]
        task = functools.partial(_job, function, self.depot, *into)
        wave = _TASKS_A_THREAD * self.workers.count_now()
        found = in_waves(task, (jobs[k] for k in far), self.workers, wave)
        done = dict(zip(far, found, strict=True))
        near = functools.partial(_job, function, self.depot, replace(self.depot, folder=None), "")
        return [done[k] if k in done else near(job) for k, job in enumerate(jobs)]

    def grouped(self, corners: NDArray[np.int64], parcels: Sequence[Parcel], cell: Shape, rank: Rank) -> Tier:
        """The next tier: the largest boxes that a task has room for, and fewer than their members."""
        if len(parcels) == 1 or not _is_in_scratch(list(parcels)):
            return Tier(self.shape, [Box(whole(self.shape), list(range(len(parcels))))])
        sizes, owners = np.array([parcel.size for parcel in parcels]), np.arange(len(parcels))
        while cut := [axis for axis, n in enumerate(self.shape) if cell[axis] < n]:
            axis = min(reversed(cut), key=functools.partial(rank, cell))
            larger = with_entry(cell, axis, 2 * cell[axis])
            places = np.ravel_multi_index(
                tuple((corners // larger).T), tuple(map(ceil_div, self.shape, larger))
            )
            _, joint, counts = np.unique(places, return_inverse=True, return_counts=True)
            is_too_much = counts.max() > _MOST_MEMBERS or np.bincount(joint, sizes).max() > self.most
            if is_too_much and owners.max() + 1 < len(owners):
                break
            cell, owners = larger, joint
        boxes = []
        for members in np.split(owners.argsort(kind="stable"), np.bincount(owners).cumsum()[:-1]):
            spans = zip(corners[members[0]].tolist(), cell, self.shape, strict=True)
            window = tuple(slice(at // n * n, min((at // n + 1) * n, total)) for at, n, total in spans)
            boxes.append(Box(window, members.tolist()))
        return Tier(cell, boxes)

    def up(
        self, merge: Callable[..., tuple[Any, Any]], tier: Tier, parcels: Sequence[Parcel], rank: Rank
    ) -> Hierarchy:
        """Merge the values of a tier's boxes into one, by ``value, memo = merge(window, values)``."""
        tiers = []
        while len(parcels) > 1:
            corners = np.array([corner_of(box.window) for box in tier.boxes])
            tier = self.grouped(corners, parcels, tier.cell, rank)
            tier, parcels = self._merged(merge, tier, [box.window for box in tier.boxes], parcels)
            tiers.append(tier)
        return Hierarchy(tiers, parcels[0])

    def up_again(
        self, merge: Callable[..., tuple[Any, Any]], tree: Hierarchy, parcels: Sequence[Parcel]
    ) -> Hierarchy:
        """Merge other values through the same boxes, by ``value, new_memo = merge(memo, values)``."""
        tiers = []
        for earlier in tree.tiers:
            tier, parcels = self._merged(merge, earlier, [box.memo for box in earlier.boxes], parcels)
            tiers.append(tier)
        return Hierarchy(tiers, parcels[0])

    def down(self, split: Callable[[Any, Any], Sequence[Any]], tree: Hierarchy, top: Parcel) -> list[Parcel]:
        """From a value for the root to one for each leaf, by ``values = split(memo, value)``."""
        parcels = [top]
        for tier in reversed(tree.tiers):
            known, below = list(zip(tier.boxes, parcels, strict=True)), dict[int, Parcel]()
            parts = iter(self.each(split, [(box.memo, parcel) for box, parcel in known if box.memo]))
            for box, parcel in known:
                below.update(zip(box.members, next(parts) if box.memo else [parcel], strict=True))
            parcels = [below[k] for k in range(len(below))]
        return parcels

    def _merged(
        self,
        merge: Callable[..., tuple[Any, Any]],
        tier: Tier,
        firsts: Sequence[Any],
        parcels: Sequence[Parcel],
    ) -> tuple[Tier, list[Parcel]]:
        jobs = [
            (first, [parcels[k] for k in box.members]) for first, box in zip(firsts, tier.boxes, strict=True)
        ]
        merged = iter(self.each(merge, [job for job in jobs if len(job[1]) > 1]))
        boxes, values = [], []
        for box in tier.boxes:
            value, memo = next(merged) if len(box.members) > 1 else (parcels[box.members[0]], None)
            boxes.append(box._replace(memo=memo))
            values.append(value)
        return Tier(tier.cell, boxes), values


def _is_in_scratch(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(parcel.file for parcel in argument)
    return isinstance(argument, Parcel) and argument.file is not None


def _job(
    function: Callable[..., Sequence[Any]], depot: Depot, into: Depot, prefix: str, job: tuple[Any, ...]
) -> list[Parcel]:
    def opened(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(depot.unpack, argument))
        return depot.unpack(argument) if isinstance(argument, Parcel) else argument

    return into.pack(function(*map(opened, job)), prefix)
