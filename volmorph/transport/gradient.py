"""Sinkhorn on tensors. This is imported only when one is given."""

from typing import Any

import torch

from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.transport.gibbs import STRIP
from volmorph.ops.core.arguments import check_input
from volmorph.ops.core.dispatch import load
from volmorph.tensors import in_stream_of, is_tensor, to_array, to_tensor
from volmorph.transport.costs import GridCost
from volmorph.transport.problem import Settings, Transport, solve_arrays
from volmorph.windows import ceil_div


def solve_tensors(a: Any, b: Any, cost: Any, settings: Settings) -> Transport:
    devices = {name: x.device for name, x in (("a", a), ("b", b), ("cost", cost)) if is_tensor(x)}
    if len(set(devices.values())) > 1:
        places = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise ValueError(f"{places}; move them to one device")
    return Transport(*_Sinkhorn.apply(a, b, cost, settings, next(iter(devices.values())).type == "cuda"))


def _array(x: Any, name: str, use_gpu: bool) -> Any:
    if is_tensor(x):
        return to_array(x, name)
    # The results go where the tensors are.
    return to_device(load(check_input(x, name)[0]), False).copy() if on_gpu(x) and not use_gpu else x


class _Sinkhorn(torch.autograd.Function):  # type: ignore[misc]
    """Differentiates the objective by the envelope theorem.

    The objective is a minimum over plans and a maximum over potentials, so the change of neither counts.
    """

    @staticmethod
    def forward(context: Any, a: Any, b: Any, cost: Any, settings: Settings, use_gpu: bool) -> Any:
        with in_stream_of(a, b, cost):
            arrays = [_array(x, name, use_gpu) for name, x in (("a", a), ("b", b), ("cost", cost))]
            found, factors = solve_arrays(arrays[0], arrays[1], arrays[2], settings)
            result = Transport(*(None if x is None else to_tensor(x) for x in vars(found).values()))
            of_plans = (cost, *map(to_tensor, factors[:2])) if context.needs_input_grad[2] else ()
        context.save_for_backward(result.f, result.g, *of_plans)
        context.shapes = [x.shape if is_tensor(x) else None for x in (a, b)]
        context.rank = len(cost.shape) if isinstance(cost, GridCost) else 1
        context.epsilon, context.least = settings.epsilon, factors.least
        # The other results stay in the graph, so that a loss made of them is refused, and not ignored.
        context.set_materialize_grads(False)
        context.mark_non_differentiable(result.error)
        return tuple(vars(result).values())

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        asked = Transport(*gradients)
        for name in ("cost", "f", "g", "plan"):
            if getattr(asked, name) is not None:
                raise RuntimeError(
                    f"sinkhorn gives no gradient for its result's {name}; make the loss of .objective, whose "
                    f"gradients are the potentials, or use .{name}.detach()"
                )
        if torch.is_grad_enabled():
            raise RuntimeError("sinkhorn gives no second derivative; do without create_graph=True")
        found, weights = [None] * 5, asked.objective
        if weights is None:
            return tuple(found)
        saved, spread = context.saved_tensors, weights.reshape(*weights.shape, *[1] * context.rank)
        for side in (0, 1):
            if context.needs_input_grad[side]:
                # An empty bin that no route reaches has an infinite potential.
                found[side] = torch.where(spread == 0, 0, spread * saved[side]).sum_to_size(
                    context.shapes[side]
                )
        if context.needs_input_grad[2]:
            cost, rows, columns = saved[2:]
            exponents = (context.least - cost.double()) / context.epsilon
            found[2] = _weighted_plans(weights.reshape(-1).double(), rows, columns, exponents)
        return tuple(found)


def _weighted_plans(weights: Any, rows: Any, columns: Any, exponents: Any) -> Any:
    """Sum the plans of all pairs, each times its weight, a few at a time."""
    total, together = torch.zeros_like(exponents), ceil_div(STRIP, exponents.numel())
    for first in range(0, len(weights), together):
        some = slice(first, first + together)
        plans = (exponents + columns[some, None]).add_(rows[some, :, None]).exp_()
        total += plans.mul_(weights[some, None, None]).sum(0)
    return total
