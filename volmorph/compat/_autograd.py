"""kornia's morphology on tensors that need a gradient, or that NumPy has no dtype for.

This module imports PyTorch, so it is itself imported only once a tensor has been given.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from volmorph.compat._arguments import on_host
from volmorph.compat._element import DILATION, EROSION, Element, OnBlocks
from volmorph.compat._geodesic import NAN, reconstruct
from volmorph.ops.core.elements import Mask
from volmorph.tensors import in_stream_of, needs_gradient, to_array, to_tensor


class OnTensors:
    """The `Stages` of an operator on tensors, which autograd can follow."""

    def __init__(self, element: Element, heights: Any, dtype: str) -> None:
        self.element, self.dtype = element, getattr(torch, dtype)
        # Sums of 16-bit floats are exact enough in float32 to be rounded twice.
        self.working = torch.promote_types(self.dtype, torch.float32)
        self.heights = self.host_heights = None
        if heights is not None:
            if not torch.is_tensor(heights):
                heights = torch.tensor(on_host(heights, "structuring_element").tolist(), dtype=torch.float64)
            self.heights = heights.to(self.dtype).to(self.working)
            self.host_heights = on_host(self.heights, "structuring_element")

    def extremum(self, x: Any, dilate: bool) -> Any:
        value = torch.tensor(float(self.element.value), dtype=x.dtype, device="cpu").item()
        x = x.to(self.working)
        if needs_gradient(x) or needs_gradient(self.heights):
            stage = _Stage(self.element, self.host_heights, value, dilate, needs_gradient(self.heights))
            return _Extremum.apply(x, self.heights, stage).to(self.dtype)
        with in_stream_of(x):
            block = to_array(x, "tensor")
            stages = OnBlocks(
                self.element.footprint(self.host_heights), self.element.mode, value, block.dtype
            )
            return to_tensor(stages.apply(DILATION if dilate else EROSION, block)).to(self.dtype)

    def subtract(self, a: Any, b: Any) -> Any:
        return a - b


@dataclass(frozen=True)
class _Stage:
    element: Element
    host_heights: Any
    value: float
    dilate: bool
    keeps_cells: bool


class _Extremum(torch.autograd.Function):  # type: ignore[misc]
    """A dilation or an erosion that keeps only the winner of each window for its derivatives.

    Those are PyTorch's own operations, so they have derivatives too, and follow
    `torch.use_deterministic_algorithms`.
    """

    @staticmethod
    def forward(context: Any, x: Any, heights: Any, stage: _Stage) -> Any:
        with in_stream_of(x):
            found, context.order = stage.element.winners(
                to_array(x, "tensor"), stage.host_heights, stage.value, stage.dilate, stage.keeps_cells
            )
            kept = [to_tensor(part.reshape(-1)) for part in (found.voxels, found.cells) if part is not None]
            result = to_tensor(found.values.reshape(x.shape))
        context.save_for_backward(*kept)
        context.save_for_forward(*kept)
        context.stage, context.device = stage, heights.device if stage.keeps_cells else None
        return result

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, Any, None]:
        voxels, *cells = context.saved_tensors
        flat, to_image, to_heights = gradient.reshape(-1), None, None
        if context.needs_input_grad[0]:
            # The last place takes what belongs to no voxel.
            to_image = flat.new_zeros(len(flat) + 1).index_add_(0, voxels, flat)[:-1].view(gradient.shape)
        if context.needs_input_grad[1]:
            shape, count = context.stage.element.shape, len(context.order)
            # Many partial sums round less than one, and spare a GPU's threads meeting at a few addresses.
            runs = (math.prod(gradient.shape[axis:]) for axis in reversed(range(gradient.ndim)))
            run = next((n for n in runs if n > count), max(len(flat), 1))
            sums = flat.new_zeros(len(flat) // run, count + 1)
            sums = sums.scatter_add_(1, cells[0].view(-1, run).long(), flat.view(-1, run)).sum(0)[:-1]
            sums, order = sums.to(context.device), torch.tensor(context.order, device=context.device)
            to_heights = sums.new_zeros(math.prod(shape)).index_copy(0, order, sums).view(shape)
            to_heights = to_heights if context.stage.dilate else -to_heights
        return to_image, to_heights, None

    @staticmethod
    def jvp(context: Any, of_image: Any, of_heights: Any, _: None) -> Any:
        voxels, *cells = context.saved_tensors
        result = torch.nn.functional.pad(of_image.reshape(-1), (0, 1)).index_select(0, voxels)
        if cells:
            steps = of_heights.reshape(-1)[context.order].to(result.device)
            steps = torch.nn.functional.pad(steps, (0, 1)).index_select(0, cells[0])
            result = result + steps if context.stage.dilate else result - steps
        return result.view(of_image.shape)


def reconstruct_tensors(seed: Any, mask: Any, cells: Mask, erode: bool, times: int | None) -> Any:
    """Each value of the result comes from the seed or the mask. Reconstructing their ranks tells where."""
    dtype = torch.promote_types(seed.dtype, mask.dtype)
    seed, mask = (x.to(torch.promote_types(dtype, torch.float32)) for x in (seed, mask))

    def without_gradient(seed: Any, mask: Any) -> Any:
        with in_stream_of(seed, mask):
            return to_tensor(reconstruct(to_array(seed, "seed"), to_array(mask, "mask"), cells, erode, times))

    if not (needs_gradient(seed) or needs_gradient(mask)):
        return without_gradient(seed, mask).to(dtype)
    size = math.prod(seed.shape[2:])
    both = torch.cat([seed.flatten(2), mask.flatten(2)], dim=2)
    values = both.detach()
    has_nan = bool(values.isnan().any())
    if has_nan and times is None:
        raise ValueError(NAN)
    keys, order = _distinct_keys(values)
    keys = without_gradient(keys[..., :size].view(seed.shape), keys[..., size:].view(seed.shape)).flatten(2)
    sources = keys & (2**32 - 1) if order is None else order.gather(2, keys)
    # Among equal values, a voxel prefers its own mask, and then its own seed.
    reached, own = values.gather(2, sources), torch.arange(size, device=seed.device)
    sources = torch.where(reached == values[..., :size], own, sources)
    sources = torch.where(reached == values[..., size:], own + size, sources)
    result = both.gather(2, sources).view(seed.shape)
    # NaN wins a minimum and a maximum alike, which no rank does.
    return (result.masked_fill(without_gradient(seed, mask).isnan(), np.nan) if has_nan else result).to(dtype)


def _distinct_keys(values: Any) -> tuple[Any, Any]:
    """Return int64 keys that sort as each image's values do, equal ones by position, and their positions.

    In the place of the positions it returns None if they are the keys' low 32 bits, which needs no sort.
    """
    places = torch.arange(values.shape[-1], device=values.device)
    if values.dtype == torch.float32 and len(places) <= 2**32:
        bits = values.view(torch.int32)
        return torch.where(bits < 0, -(bits & (2**31 - 1)), bits).long() * 2**32 + places, None
    order = values.argsort(dim=2, stable=True)
    return torch.empty_like(order).scatter_(2, order, places.expand_as(order)), order
