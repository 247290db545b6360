"""The refusal of NaN by the operators that compare each voxel with its neighbours."""

import numpy as np

from volmorph.kernels.core.blocks import Block, array_module
from volmorph.kernels.core.devices import to_host
from volmorph.windows import Shape


def refuse_nan(image: Block, mask: Block | None, corner: Shape) -> None:
    """Raise, with its place, if a block that starts at `corner` has NaN within its mask, which is of bool."""
    if image.dtype.kind != "f":
        return
    is_nan = array_module(image).isnan(image)
    if mask is not None:
        is_nan &= mask
    if is_nan.any():
        first = np.unravel_index(int(to_host(is_nan).argmax()), image.shape)
        raise ValueError(
            f"image holds NaN at {tuple(np.add(corner, first).tolist())}, which is neither higher nor lower "
            "than its neighbours; replace it by a number or an infinity, or leave it out with mask="
        )
