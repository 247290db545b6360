"""Keeps dask's own tasks on the GPU of their chunks.

Overlapping and rechunking copy and join chunks on threads whose current GPU is the first, wherever those lie.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import gpu, gpu_of, using_gpu


def kept_on_their_gpu(result: Any, sources: Sequence[Any]) -> Any:
    """The same dask array, in which each task after those of the sources runs where its inputs lie."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    if not any(on_gpu(source._meta) for source in sources) or gpu().count == 1:
        return result
    graph, theirs = result.dask, {name for source in sources for name in source.dask.layers}
    layers, needs = dict(graph.layers), graph.get_all_dependencies()
    for name in layers.keys() - theirs:
        tasks = {}
        for key, task in layers[name].items():
            inputs = tuple(needs[key])
            tasks[key] = Task(key, functools.partial(_run, key, task, inputs), *map(TaskRef, inputs))
        layers[name] = tasks
    return da.Array(HighLevelGraph(layers, graph.dependencies), result.name, result.chunks, meta=result._meta)


def _run(key: Hashable, task: Any, inputs: Sequence[Hashable], *values: Any) -> Any:
    import dask.core
    from dask.task_spec import DataNode

    known = {name: DataNode(name, value) for name, value in zip(inputs, values, strict=True)}
    with using_gpu(next((gpu_of(value) for value in values if on_gpu(value)), None)):
        return dask.core.get({**known, key: task}, [key])[0]
