"""Paints boxes or a patch on a batch of any kind of array: in place, in a copy, or lazily."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, on_gpu
from volmorph.kernels.core.devices import gpu, to_host
from volmorph.kernels.erase.boxes import Boxes
from volmorph.ops.core.arguments import check_input, is_lazy
from volmorph.ops.core.dispatch import deliver, run
from volmorph.ops.erase.arguments import Patch
from volmorph.volume import Volume, marked, node_of
from volmorph.windows import Window

Paint = Boxes | Patch


def check_batch(arrays: Sequence[Any], outs: Sequence[Any] | None) -> tuple[list[Any], DType]:
    """Check the images of a batch and any arrays to fill, and return the images and their one dtype."""
    checked = [check_input(x, "x") for x in arrays]
    for what, found in (
        ("dtypes", {str(dtype) for _, dtype in checked}),
        ("ranks", {str(x.ndim) for x, _ in checked}),
        ("places", {"lazy" if is_lazy(x) else str(x.device) if on_gpu(x) else "host" for x, _ in checked}),
    ):
        if len(found) > 1:
            raise ValueError(
                f"the images of x have several {what}, {' and '.join(sorted(found))}; give them one"
            )
    for (x, dtype), out in zip(checked, outs or (), strict=False):
        if not (isinstance(out, np.ndarray) or on_gpu(out)):
            raise TypeError("out must be an array in memory; to write a store, use volmorph.save")
        if out.shape != x.shape or out.dtype.newbyteorder("=") != dtype:
            raise ValueError(f"out is {out.dtype} of shape {out.shape}; give it x's {dtype} and {x.shape}")
        repeats = out.size and any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True))
        if repeats or not getattr(out.flags, "writeable", True):
            raise ValueError("out is read-only or broadcast; pass a copy")
    return [x for x, _ in checked], checked[0][1]


def painted(paint: Paint, arrays: Sequence[Any], outs: Sequence[Any] | None) -> list[Any]:
    """Return the painted arrays. Those in memory stay on their device, as moving costs more than painting."""
    if is_lazy(arrays[0]):
        results = [_lazily(paint.alone(k), x) for k, x in enumerate(arrays)]
    else:
        with gpu().device_of(arrays[0]) if on_gpu(arrays[0]) else contextlib.nullcontext():
            if outs is not None and all(map(_is_same_view, arrays, outs)):
                paint.paint(*outs)
                return list(outs)
            # Of several, an output might be an input that is still to be read.
            if outs is not None and len(outs) == 1 and on_gpu(outs[0]) == on_gpu(arrays[0]):
                paint.paint(deliver(arrays[0], outs[0]))
                return list(outs)
            results = [x.astype(x.dtype.newbyteorder("="), order="K") for x in arrays]
            paint.paint(*results)
    return results if outs is None else [deliver(*pair) for pair in zip(results, outs, strict=True)]


def _is_same_view(a: Block, b: Block) -> bool:
    def memory(x: Block) -> tuple[Any, ...]:
        return on_gpu(x), gpu().address(x) if on_gpu(x) else x.ctypes.data, x.strides, x.dtype

    return a is b or memory(a) == memory(b)


def _lazily(paint: Paint, x: Any) -> Any:
    if on_gpu(paint.values):
        paint = replace(paint, values=np.array(to_host(paint.values)))
    function, dtype = functools.partial(_painted_copy, paint), x.dtype.newbyteorder("=")
    result = run(replace(Stencil.pointwise("erase", function, dtype, x.ndim), located=True), [x])
    return marked(Volume(node_of(result), x._calibration), x.holds) if isinstance(x, Volume) else result


def _painted_copy(paint: Paint, window: Window, inner: Window, block: Block) -> Block:
    if (part := paint.within(window)) is None:
        return block
    result = block.copy()
    part.paint(result)
    return result
