"""Replacing ids through a table, and finding the ids that a block holds."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.batch import distinct
from volmorph.kernels.core.blocks import Block, array_module, contiguous, empty_like, on_gpu
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.label_volumes.backend import as_bits, kernels_for


class MissingId(ValueError):
    """A voxel holds an id for which the table has no value."""


@dataclass(frozen=True, eq=False)
class Lookup:
    """A value for each of some ids. Both arrays lie on the host."""

    ids: NDArray[Any]
    """Of the labels' dtype, sorted by their bits. The first is 0."""
    values: NDArray[Any]
    other: np.generic | Literal["keep", "error"]
    """What becomes of other ids. To be kept, they must be of the values' dtype."""

    @classmethod
    def of(cls, ids: NDArray[Any], values: NDArray[Any], other: Any) -> "Lookup":
        """Make the table from distinct ids in any order. The background stays 0 unless it is among them."""
        if ids.all():
            ids, values = np.insert(ids, 0, 0), np.insert(values, 0, 0)
        order = as_bits(ids).argsort(kind="stable")
        return cls(ids[order], values[order], other)

    def __call__(self, block: Block) -> Block:
        out = empty_like(block, self.values.dtype)
        if not block.size:
            return out
        arguments = as_bits(contiguous(block)), as_bits(self.ids), as_bits(self.values)
        if not isinstance(self.other, str):
            kernels_for(block).look_up(*arguments, int(as_bits(np.array(self.other))), as_bits(out))
        elif self.other == "keep":
            kernels_for(block).look_up(*arguments, None, as_bits(out))
        elif lost := kernels_for(block).look_up_all(*arguments, as_bits(out)):
            raise MissingId(np.array(lost, arguments[0].dtype).view(block.dtype).item())
        return out


def distinct_ids(block: Block) -> NDArray[Any]:
    """The ids other than 0 in a block that is not empty, sorted and on the host."""
    width, height, *_ = *(n for n in reversed(block.shape) if n > 1), 1, 1
    found = kernels_for(block).new_ids(as_bits(contiguous(block)), width, width * height).view(block.dtype)
    if not len(found):
        return np.empty(0, block.dtype)
    # NumPy's `unique` hashes, which is slower than sorting where there are many ids.
    return (
        np.array(to_host(array_module(found).unique(found))) if on_gpu(found) else distinct([np.sort(found)])
    )
