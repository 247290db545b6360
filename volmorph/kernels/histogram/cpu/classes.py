"""Sorting voxels into classes by thresholds: one vectorised pass over a cached batch for each threshold."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.digits import level_of, plus_digits, raise_sum, scale_at
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import load, store
from volmorph.kernels.core.digit_sums import DIGIT, FLOAT_DIGITS
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.histogram.cpu.histogram import optional

_BATCH = 2048
_SUM_BYTES = 8 * FLOAT_DIGITS


def classify(values: Block, starts: Block, out: Block) -> None:
    over_range(lambda a, b: _classify(read_only(values[a:b]), starts, out[a:b]), len(values), values.nbytes)


def class_sums(values: Block, valid: Block | None, starts: Block) -> Block:
    found = np.zeros((1, len(starts) + 1, 2 + FLOAT_DIGITS), np.int64)
    add = _sum_floats if values.dtype.kind == "f" else _sum_integers
    add(read_only(values), optional(valid), starts, np.empty(_BATCH, np.uint8), found[0])
    return found


@kernel
def _classify(values: Block, starts: Block, out: Block) -> None:
    for first in range(0, len(values), _BATCH):
        _classify_batch(values[first : first + _BATCH], starts, out[first : first + _BATCH])


@kernel
def _sum_floats(values: Block, valid: Block | None, starts: Block, classes: Block, found: Block) -> None:
    for first in range(0, len(values), _BATCH):
        batch = values[first : first + _BATCH]
        _classify_batch(batch, starts, classes)
        for at in range(len(batch)):
            if np.isfinite(batch[at]) and (valid is None or valid[first + at]):
                value, record = np.float64(batch[at]), found[classes[at]]
                level = level_of(np.float64(value).view(np.int64))
                if level > record[1]:
                    raise_sum(record, 2, FLOAT_DIGITS, level - record[1])
                    record[1] = level
                record[0] += 1
                store(record, 2, plus_digits(load(record, 2, _SUM_BYTES), value * scale_at(record[1])))


@kernel
def _sum_integers(values: Block, valid: Block | None, starts: Block, classes: Block, found: Block) -> None:
    for first in range(0, len(values), _BATCH):
        batch = values[first : first + _BATCH]
        _classify_batch(batch, starts, classes)
        for at in range(len(batch)):
            if valid is None or valid[first + at]:
                record = found[classes[at]]
                record[0] += 1
                record[3] += np.int64(batch[at] >> DIGIT)
                record[4] += np.int64(batch[at]) & (2**DIGIT - 1)


@inlined
def _classify_batch(batch: Block, starts: Block, out: Block) -> None:
    for at in range(len(batch)):
        out[at] = 0
    for start in starts:
        for at in range(len(batch)):
            out[at] += batch[at] >= start
