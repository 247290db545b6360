"""How a local operator describes itself."""

from collections.abc import Callable
from dataclasses import dataclass

from volmorph.kernels.core.blocks import Block, DType
from volmorph.windows import Reach


@dataclass(frozen=True)
class Stencil:
    name: str
    function: Callable[..., Block]
    """From windows of the inputs to a new block of that shape, as if the window were the whole volume.
    It leaves its inputs as they are, and can be pickled."""
    dtype: DType
    reach: Reach
    periodic: tuple[int, ...] = ()
    """The axes along which the halo goes on from the other side of the volume."""
    scratch: int = 0
    """Bytes a voxel that `function` needs besides its inputs and its result."""
    place: str = "device"
    """Where it runs: on the `"device"` of the task, always on the `"host"`, or `"anywhere"` that its
    inputs happen to be, because it is not worth a trip to the GPU by itself."""

    @classmethod
    def pointwise(
        cls, name: str, function: Callable[..., Block], dtype: DType, ndim: int, scratch: int = 0
    ) -> "Stencil":
        """Light work on each voxel by itself. Its inputs may broadcast."""
        return cls(name, function, dtype, Reach.none(ndim), scratch=scratch, place="anywhere")
