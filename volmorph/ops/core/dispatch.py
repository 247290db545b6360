"""Runs an operator in the way that its input's kind calls for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from volmorph import config
from volmorph.graph.dask_arrays.map_overlap import map_stencil
from volmorph.graph.dask_arrays.reduce import reduce_dask
from volmorph.graph.executors.workers import local_threads
from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.deferred import Deferred, Solve
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, DType, on_gpu
from volmorph.kernels.core.devices import gpu, gpu_of, to_device, to_host, using_gpu, wait_for
from volmorph.kernels.core.threads import BYTES_PER_THREAD, allow_threads
from volmorph.ops.core.arguments import is_lazy
from volmorph.volume import Volume, is_dask_array, node_of
from volmorph.windows import Reach, whole

T = TypeVar("T")


def run(stencil: Stencil, inputs: Sequence[Any], out: Any = None) -> Any:
    """Apply a stencil, at once to arrays in memory and lazily to others.

    The result is of the first input's kind, except that a lazy one is a dask array if any input is.
    """
    first = inputs[0]
    if not is_lazy(first):
        if on_gpu(first) or stencil.runs_on == "host" or config.get("device") != "cuda":
            everywhere = [whole(first.shape)] * 2 if stencil.located else ()
            return deliver(in_memory(stencil.function, inputs, *everywhere), out)
        # In blocks, because the GPU may have less memory than the host.
        nodes = [node_of(x.compute() if is_dask_array(x) else x) for x in inputs]
        return deliver(np.asarray(Volume(Applied.of(stencil, nodes))), out)
    if any(map(is_dask_array, inputs)):
        return deliver(map_stencil(stencil, [_as_dask(x, inputs) for x in inputs]), out)
    return deliver(Volume(Applied.of(stencil, [node_of(x) for x in inputs])), out)


def run_global(
    name: str,
    function: Callable[..., Block],
    solve: Solve,
    dtype: DType,
    inputs: Sequence[Any],
    out: Any = None,
) -> Any:
    """Do as `run` does, for an operator whose reach has no bound, so that no halo can serve it.

    `function` computes it on whole arrays, and `solve` on lazy volumes, by passes as in `Deferred`. The
    inputs have one shape. `solve` gets no empty volume.
    """
    if is_whole(inputs[0]):
        return deliver(in_memory(function, inputs), out)
    return deliver(like(inputs, global_node(name, function, solve, dtype, inputs)), out)


def global_node(
    name: str, function: Callable[..., Block], solve: Solve, dtype: DType, inputs: Sequence[Any]
) -> Node:
    """Return the lazy result of `run_global`, as a node."""
    nodes = [node_of(x) for x in inputs]
    if inputs[0].size == 0:
        return Applied.of(Stencil(name, function, dtype, Reach.none(inputs[0].ndim)), nodes)
    return Deferred.of(solve, dtype, nodes)


def is_whole(x: Any) -> bool:
    """Whether `x` is computed in one piece. NumPy arrays go to a GPU in blocks, as it may be smaller."""
    return not is_lazy(x) and (on_gpu(x) or config.get("device") != "cuda")


def like(inputs: Sequence[Any], node: Node) -> Any:
    """Return a node as the kind of array that `run` gives for these inputs, whose first is not `is_whole`."""
    if not is_lazy(inputs[0]):
        return np.asarray(Volume(node))
    if not any(map(is_dask_array, inputs)):
        return Volume(node)
    result, chunks = Volume(node).data, _as_dask(inputs[0], inputs).chunks
    return result.rechunk(result.chunks[: result.ndim - len(chunks)] + chunks)


def summarise(
    reduction: Reduction[T], inputs: Sequence[Any], sink: Callable[..., Any] = Reduce.of
) -> Passes[T]:
    """Reduce arrays of any kind. Only those that are taken in blocks need a pass, and its `sink`.

    Inputs after the first broadcast to it, and it must not be empty.
    """
    first = inputs[0]
    if any(map(is_dask_array, inputs)):
        return reduce_dask(reduction, [_as_dask(x, inputs) for x in inputs])
    if on_gpu(first):
        with gpu().device_of(first):
            return reduction.summarise(*map(load, inputs))
    if any(map(is_lazy, inputs)) or config.get("device") == "cuda":
        found: T = yield from sink(reduction, [node_of(x) for x in inputs])
        return found
    with allow_threads(local_threads()):
        return reduction.summarise(*inputs)


def in_memory(function: Callable[..., Any], inputs: Sequence[Any], *leading: Any) -> Any:
    """Call `function` once on whole arrays, on the device of the first, after any `leading` arguments."""
    first, arrays = inputs[0], [load(x) for x in inputs]
    if on_gpu(first):
        with gpu().device_of(first):
            return function(*leading, *(to_device(x, True) for x in arrays))
    with allow_threads(local_threads() if first.size * 8 >= BYTES_PER_THREAD else 1):
        return function(*leading, *(to_device(x, False) for x in arrays))


def load(x: Any) -> Block:
    """Compute a lazy array. One in memory is returned as it is."""
    block: Block = x.compute() if is_dask_array(x) else np.asarray(x) if isinstance(x, Volume) else x
    return block


def _as_dask(x: Any, others: Sequence[Any]) -> Any:
    """Return an input as a dask array. One in memory takes the chunks of the first dask array in `others`."""
    import dask.array as da

    if isinstance(x, Volume):
        return x.data
    if is_dask_array(x):
        return x
    model = next(other for other in others if is_dask_array(other))
    if on_gpu(x) and not on_gpu(model._meta):
        # The tasks may run on the CPU, or on any GPU of a cluster.
        x = np.array(to_host(x))
    same = {
        -1 - k: c
        for k, (c, n) in enumerate(zip(model.chunks[::-1], x.shape[::-1], strict=False))
        if sum(c) == n
    }
    chunks = tuple(same.get(axis - x.ndim, "auto") for axis in range(x.ndim))
    lazy = da.from_array(x, chunks, name=False, asarray=False)
    wait_for(x)  # dask has copied it on the caller's stream, which its tasks do not share.
    return lazy


def deliver(result: Any, out: Any) -> Any:
    """Return the result, or fill `out` with it. `out` may be an input, so it is written last."""
    if out is None:
        return result
    with using_gpu(gpu_of(out)):
        out[...] = to_device(load(result), on_gpu(out))
    return out
