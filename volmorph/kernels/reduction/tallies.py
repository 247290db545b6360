"""A *tally* holds sums that are the same in any order of their terms, in the digits of `core/digit_sums.py`.

It is an int64 array with a word along the first axis for each digit. For floats, two words come before
those: the level, and whether a term was NaN or -inf. A NaN or +inf takes the level to `BEYOND`.

The tally of a block has up to `MOST_TERMS` in each sum. A merged tally may have any number, and so has a
second word for each digit, for its carries. They stay apart until the end, as the level may still rise.
"""

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.digit_sums import digit_count, in_two_limbs, raised

LEVEL, BELOW, MARKS = 0, 1, 2
BEYOND = 64


def mark_count(terms: DType) -> int:
    return MARKS if terms.kind == "f" else 0


def word_count(terms: DType, is_merged: bool = False) -> int:
    return mark_count(terms) + digit_count(terms) * (1 + is_merged)


def merged(tallies: Block, terms: DType) -> Block:
    """Add up tallies on the host, along the middle of three axes. The carries follow the digits."""
    marks, digits = mark_count(terms), digit_count(terms)
    _, count, sums = tallies.shape
    limbs = tallies[marks:].reshape(-1, digits, count * sums)
    if marks:
        levels = tallies[LEVEL]
        limbs = raised(limbs, (levels.max(axis=0) - levels).ravel())
    total = in_two_limbs(in_two_limbs(limbs).reshape(2, digits, count, sums).sum(axis=2))
    return np.concatenate([tallies[:marks].max(axis=1), total.reshape(-1, sums)])


def with_carries(tally: Block, terms: DType) -> Block:
    """Return a merged tally with its carries added in, which takes one digit more, ready for `quotients`."""
    marks, digits = mark_count(terms), digit_count(terms)
    result = np.zeros((marks + digits + 1, tally.shape[1]), np.int64)
    result[:marks], result[marks + 1 :] = tally[:marks], tally[marks : marks + digits]
    result[marks:-1] += tally[marks + digits :]
    return result
