"""Binary morphology on masks packed 64 voxels to a word, on either back end."""

import itertools
from dataclasses import dataclass

import numpy as np

from volmorph.kernels.core.arrangement import Arrangement, arrangement_for
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.packing import pack_rows, unpack_rows
from volmorph.kernels.distance.metric import Metric
from volmorph.kernels.morphology import balls
from volmorph.kernels.morphology.backend import kernels_for

_ONES = 2**64 - 1
_CHECK_EVERY = 8
"""Looking for a fixed point makes a GPU wait, so it is not done after every step."""


@dataclass(frozen=True)
class Bits:
    """A packed block: voxel `x` of a row is bit `x % 64` of word `x // 64`.

    The bits after the end of a row are arbitrary; `fold` sets them before it reads them.
    """

    words: Block
    arrangement: Arrangement

    @classmethod
    def pack(cls, block: Block, active: tuple[bool, ...]) -> "Bits":
        """Pack the non-zero voxels of a block that is not empty, for footprints along `active` axes."""
        arrangement = arrangement_for(block.shape, active)
        return cls(pack_rows(arrangement.apply(block)), arrangement)

    def unpack(self) -> Block:
        return self.arrangement.undo(unpack_rows(self.words, self.arrangement.shape[-1]))

    def __and__(self, other: "Bits") -> "Bits":
        return Bits(self.words & other.words, self.arrangement)

    def __invert__(self) -> "Bits":
        return Bits(~self.words, self.arrangement)

    def where(self, chosen: "Bits", otherwise: "Bits") -> "Bits":
        return Bits(((chosen.words ^ otherwise.words) & self.words) ^ otherwise.words, self.arrangement)

    def same_as(self, other: "Bits") -> bool:
        return bool((self._with_tail(False) == other._with_tail(False)).all())

    def fold(self, footprint: Footprint, outside: bool | None, dilate: bool) -> "Bits":
        """Whether any (`dilate`) or all of the voxels under the footprint are set.

        With `outside=None`, voxels beyond the edge take no part.
        """
        if footprint.is_empty:
            words = self.words.copy()
            words.fill(0 if dilate else _ONES)
            return Bits(words, self.arrangement)
        outside = not dilate if outside is None else outside
        if metric := balls.ball_metric(
            self.arrangement.footprint(footprint), balls.LEAST_CHORDS[on_gpu(self.words)]
        ):
            return (
                ~(~self)._by_distance(metric, not outside) if dilate else self._by_distance(metric, outside)
            )
        border = Border(Mode.CONSTANT, _ONES if outside else 0)
        footprint = self.arrangement.footprint(footprint)
        words = kernels_for(self.words).flat_extremum(
            self._with_tail(outside), footprint, border, dilate, packed=True
        )
        return Bits(words, self.arrangement)

    def _by_distance(self, metric: Metric, outside: bool) -> "Bits":
        kept = balls.eroded(metric, unpack_rows(self.words, self.arrangement.shape[-1]), outside)
        return Bits(pack_rows(kept), self.arrangement)

    def _with_tail(self, value: bool) -> Block:
        """Set the bits after the end of each row to `value`, in place, and return the words."""
        full, used = divmod(self.arrangement.shape[-1], 64)
        if used:
            tail = np.uint64(_ONES >> used << used)
            if value:
                self.words[..., full] |= tail
            else:
                self.words[..., full] &= ~tail
        if self.words.shape[-1] > full + bool(used):
            self.words[..., full + bool(used) :] = np.uint64(_ONES if value else 0)
        return self.words


def repeat(
    bits: Bits, footprint: Footprint, outside: bool | None, dilate: bool, times: int, mask: Bits | None
) -> Bits:
    """Repeat `fold` so many `times`, or until stable if `times < 1`. Only voxels in `mask` may change."""
    if times > 1 and mask is None and footprint.is_box:
        return bits.fold(Footprint.box(footprint.reach * times), outside, dilate)
    remembered = bits
    for step in itertools.count(1):
        previous, bits = bits, bits.fold(footprint, outside, dilate)
        if mask is not None:
            bits = mask.where(bits, previous)
        if step == times:
            break
        if step % _CHECK_EVERY:
            continue
        if bits.same_as(previous):
            break
        # Brent's cycle detection: compare with the state at the last power of two.
        if times < 1 and bits.same_as(remembered):
            raise ValueError(
                f"iterations={times} never settles: the result oscillates, because the structure does "
                "not contain its own origin. Give a positive number of iterations."
            )
        if step & (step - 1) == 0:
            remembered = bits
    return bits
