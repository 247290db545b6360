"""The number and the sum of the voxels in each class, held so that the order of adding does not matter."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.digit_sums import DIGIT, Integers, in_two_limbs, last_exponent, raised


class ClassSums(NamedTuple):
    counts: Integers
    levels: Integers
    sums: Integers
    """The sums, whose axes are the limb, the digit and the class, as in `core/digit_sums.py`."""

    @classmethod
    def of_records(cls, records: Integers) -> "ClassSums":
        """Pool what a back end's `class_sums` gives."""
        words = records.T
        return _pooled(words[0], words[1], in_two_limbs(words[None, 2:]))

    def means(self, dtype: DType) -> NDArray[np.float64]:
        """The mean of each class, rounded once; NaN for an empty one."""
        means = np.full(len(self.counts), np.nan)
        for k in np.flatnonzero(self.counts):
            digits = np.ndenumerate(self.sums[:, ::-1, k])
            total = sum(int(word) << DIGIT * (limb + place) for (limb, place), word in digits)
            unit = Fraction(2) ** (last_exponent(int(self.levels[k])) if dtype.kind == "f" else 0)
            means[k] = float(total * unit / int(self.counts[k]))
        return means


def combine(parts: Sequence[ClassSums]) -> ClassSums:
    return _pooled(*(np.stack(column, axis=-1) for column in zip(*parts, strict=True)))


def _pooled(counts: Integers, levels: Integers, sums: Integers) -> ClassSums:
    """Add up the parts, which lie along a last axis."""
    highest = levels.max(axis=-1)
    aligned = raised(sums.reshape(*sums.shape[:2], -1), (highest[:, None] - levels).reshape(-1))
    return ClassSums(counts.sum(axis=-1), highest, in_two_limbs(aligned.reshape(sums.shape).sum(axis=-1)))
