"""What the names in a preview stand for: volumes, tables and found thresholds, before and after the job."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from volmorph.graph.nodes.nodes import Node, bundle, in_order
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.jobs.recipe import Recipe
from volmorph.jobs.steps import Pending, suggest, table_output
from volmorph.jobs.text import Text
from volmorph.ops.core import gives
from volmorph.pictures.drawing import Need
from volmorph.storage.files.places import place_of, size_and_time
from volmorph.storage.formats.tables import Columns, InParts
from volmorph.volume import Volume, calibration_of, node_of


@dataclass(frozen=True)
class Argument:
    """A volume, a table or thresholds that a preview names."""

    identity: Any
    """What stands for it in a key."""
    before: Any
    """A value with which the picture can be checked, or None if there is none."""
    after: Any = None
    """Its value once the job is done, unless it has a `need`. A volume is then read from the outputs."""
    need: Need | None = field(default=None, kw_only=True)


class _TrackedColumns(dict[str, Any]):
    """The columns of a table without rows, which note those that are read. Only those are then fetched."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def volume_argument(recipe: Recipe, key: str, name: Any) -> Argument:
    x = recipe.volume(key, name)
    return Argument((node_of(x), calibration_of(x).to_stored_json()), x, x)


def table_argument(recipe: Recipe, key: str, name: Any) -> Argument:
    found = recipe.table(key, name) if isinstance(name, Text) else None
    if isinstance(found, str):
        return Argument((found, size_and_time(place_of(found))), found, found)
    if not isinstance(found, Pending):
        raise ValueError(f"{key} must name a step that gives a table, or a .csv or .parquet file")
    table = table_output("", str(name), found, found.part)
    try:
        columns = _TrackedColumns(found.awaited_as(key).columns or {})
    except ValueError:  # Some operators tell their columns only when they run.
        columns = None
    if name in recipe.outputs:
        return Argument(table.node, columns, recipe.outputs[name].path)

    def fetch(run: Run, *nodes: Node) -> Passes[Any]:
        whole: InParts = yield from table.make(run, *nodes)
        pick = functools.partial(_picked, None if columns is None else columns.read)
        return None if run.is_dry else InParts(lambda _: whole.map(pick), whole.units).whole()

    return Argument(table.node, columns, need=Need(table.node.inputs, fetch))


def require_same_grid(recipe: Recipe, points: Text, name: Text) -> None:
    """Refuse a step's points over a volume of another grid, since a table counts from its own first voxel."""
    if not isinstance(step := recipe.table("points", points), Pending):
        return
    x, source = recipe.volume("input", name), Volume(step.nodes[0], next(iter(step.call.volumes.values())))
    (own, own_ways), (drawn, drawn_ways) = (
        ([tuple(column[k] for k in calibration_of(each).spatial) for column in (each.shape, each.directions)])
        for each in (source, x)
    )
    # Points of a volume may be drawn over its projection.
    if (len(own) == len(drawn) and 1 not in drawn and own != drawn) or (
        own == drawn and own_ways != drawn_ways
    ):
        how = f"of the shape {own}, but {name} has {drawn}" if own != drawn else f"that is {name} flipped"
        raise ValueError(
            f"points: {points} comes from a volume {how}, so they would be misplaced; let input name a step "
            "with the same crop, flip and resampling"
        )


def thresholds_argument(recipe: Recipe, name: Text) -> Argument:
    """Look up a step that finds thresholds, or one such as `binarize` that finds its own."""
    choices = {str(each): step for each, step in recipe.built.items() if _finds(each, step)}
    if name not in choices:
        raise ValueError(
            f"thresholds: {name} is no number, and no step that finds a threshold; {suggest(name, choices)}"
            f"there are {', '.join(choices) or 'none'}"
        )
    if isinstance(step := choices[name], Pending):
        awaited = step.awaited_as("thresholds")
        identity = bundle(step.nodes).made_by("thresholds", step=awaited.lineage(step.nodes))
        return Argument(identity, 0, need=Need(step.nodes, lambda run, *nodes: awaited.found(run, nodes)))

    def fetch(run: Run, _: Node) -> Passes[Any]:
        yield from ()
        return run.found.get(name)

    # A copy is never taken for a saved step, whose output would not tell the threshold.
    return Argument(node_of(step), 0, need=Need((replace(node_of(step)),), fetch))


def on_outputs(argument: Argument, new: Mapping[Node, Node]) -> Any:
    """Return an argument's value after the job. `new` has what stands for each node then."""
    x = argument.after
    return Volume(new[node_of(x)], calibration_of(x)) if isinstance(x, Volume) else x


def nodes_of(argument: Argument) -> Sequence[Node]:
    if argument.need is not None:
        return argument.need.nodes
    return [node_of(argument.after)] if isinstance(argument.after, Volume) else []


def _finds(name: str, step: Volume | Pending) -> bool:
    if isinstance(step, Pending):
        return isinstance(step.result, gives.Numbers)
    return any(name in getattr(node, "finds", ()) for node in in_order(node_of(step)))


def _picked(names: Collection[str] | None, columns: Columns) -> Columns:
    return {name: column for name, column in columns.items() if names is None or name in names}
