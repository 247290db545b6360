"""Sorting voxels into classes by thresholds: one vectorised pass over a cached batch for each threshold."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.histogram.cpu.histogram import optional

_BATCH = 2048


def classify(values: Block, starts: Block, out: Block) -> None:
    over_range(lambda a, b: _classify(read_only(values[a:b]), starts, out[a:b]), len(values), values.nbytes)


def add_class_sums(values: Block, valid: Block | None, starts: Block, counts: Block, sums: Block) -> None:
    # Summing each tile from zero keeps the rounding error from growing with the volume.
    partial = np.zeros_like(sums)
    _class_sums(read_only(values), optional(valid), starts, np.empty(_BATCH, np.uint8), counts, partial)
    sums += partial


@kernel
def _classify(values: Block, starts: Block, out: Block) -> None:
    for first in range(0, len(values), _BATCH):
        _classify_batch(values[first : first + _BATCH], starts, out[first : first + _BATCH])


@kernel
def _class_sums(
    values: Block, valid: Block | None, starts: Block, classes: Block, counts: Block, sums: Block
) -> None:
    for first in range(0, len(values), _BATCH):
        batch = values[first : first + _BATCH]
        _classify_batch(batch, starts, classes)
        for at in range(len(batch)):
            if np.isfinite(batch[at]) and (valid is None or valid[first + at]):
                counts[classes[at]] += 1
                sums[classes[at]] += batch[at]


@inlined
def _classify_batch(batch: Block, starts: Block, out: Block) -> None:
    for at in range(len(batch)):
        out[at] = 0
    for start in starts:
        for at in range(len(batch)):
            out[at] += batch[at] >= start
