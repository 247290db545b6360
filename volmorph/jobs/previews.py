"""The previews of one run of a recipe. They are checked before its job, and drawn after it from its outputs.

If a picture needs a global step that no output keeps, the job's own run fetches that as a `SideResult`.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from volmorph.graph.nodes.nodes import Node, Stored, bundle, in_order
from volmorph.graph.outputs.side_results import SideResult
from volmorph.graph.passes.work import Passes, Work
from volmorph.jobs import preview_arguments as arguments
from volmorph.jobs.document import Document
from volmorph.jobs.preview_arguments import Argument
from volmorph.jobs.preview_entries import Entry
from volmorph.jobs.recipe import Recipe
from volmorph.jobs.samples import Sample, is_for_each
from volmorph.jobs.saved_steps import SavedSteps
from volmorph.pictures.drawing import Need, fetched
from volmorph.storage.files.places import Place, place_of
from volmorph.volume import Volume, node_of

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture


class Previews:
    """The previews of one run, or of one sample."""

    def __init__(self, document: Document, recipe: Recipe, sample: Sample | None, overwrite: bool) -> None:
        """Check the previews. With a sample, those of all samples together are checked too."""
        self._own: list[_Preview] = []
        taken = list(_places(recipe))
        for name in document.previews:
            with document.at("preview", name):
                entry = Entry(document, name, sample.fill if sample else str, sample and sample.name)
                entry.require_free(taken, overwrite)
                taken.append((f"the preview {str(name)!r}", entry.place))
                preview = _Preview(entry, recipe)
            if sample is None or is_for_each(document.previews[name]["path"]):
                self._own.append(preview)

    def planned(self) -> dict[str, Any]:
        return {
            str(each.entry.name): {"path": str(each.entry.place), "op": each.entry.op} for each in self._own
        }

    def side_results(self, from_the_start: bool = False) -> list[SideResult]:
        """Return what the job should fetch for the previews that are out of date.

        It also takes their keys, which must be done before the job replaces an input.
        """
        for each in () if from_the_start else self._own:
            each.key = each.entry.key({key: value.identity for key, value in each.arguments.items()})
        stale = (each for each in self._own if not each.entry.is_current(each.key))
        return [side for each in stale for side in each.side_results.values()]

    def publish(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """Draw the previews that are out of date, given the job's thresholds, and return their report."""
        return {str(each.entry.name): each.publish(found) for each in self._own}


class _Preview:
    def __init__(self, entry: Entry, recipe: Recipe) -> None:
        self.entry, self._saved = entry, SavedSteps(recipe.built, recipe.outputs)
        self.key: str | None = None
        self.arguments = {key: self._argument(recipe, key, name) for key, name in entry.names.items()}
        if "points" in entry.names:
            arguments.require_same_grid(recipe, entry.names["points"], entry.names[entry.kind.subject])
        before = {key: each.before for key, each in self.arguments.items()}
        needs = {key: each.need for key, each in self.arguments.items() if each.need}
        if before[entry.kind.subject] is not None:
            needs |= entry.kind.prepared(**before, **entry.options).needs()
        self.side_results = {
            key: SideResult(bundle(need.nodes), need.fetch)
            for key, need in needs.items()
            if key != "thresholds" and self._would_be_lost(key, need, recipe)  # The job reports those.
        }

    def publish(self, found: Mapping[str, Any]) -> dict[str, Any]:
        return self.entry.publish(self.key, lambda: self._drawn(found))

    def _argument(self, recipe: Recipe, key: str, name: Any) -> Argument:
        said = "input" if key == self.entry.kind.subject else key
        if key in self.entry.kind.volumes:
            return arguments.volume_argument(recipe, said, name)
        if key in self.entry.kind.tables:
            return arguments.table_argument(recipe, said, name)
        return arguments.thresholds_argument(recipe, name)

    def _would_be_lost(self, key: str, need: Need, recipe: Recipe) -> bool:
        """Tell whether a need takes a table or a global step of the job, or a replaced input."""
        left = self._saved.left_to_compute(need.nodes)
        of_job = set(in_order(*(output.node for output in recipe.outputs.values())))
        written = {place_of(output.path) for output in recipe.outputs.values()}
        sources = (node.source.place for node in left if isinstance(node, Stored))
        return (
            (self.arguments[key].need is not None and of_job.issuperset(need.nodes))
            or any(not node.is_local for node in left & of_job)
            or any(not written.isdisjoint([place, *place.parents]) for place in sources if place)
        )

    def _drawn(self, found: Mapping[str, Any]) -> "Picture":
        new = self._saved.reading(
            [node for each in self.arguments.values() for node in arguments.nodes_of(each)]
        )
        have = {key: side.value for key, side in self.side_results.items() if side.value is not None}
        if (step := self.entry.names.get("thresholds", "")) in found:
            have["thresholds"] = found[step]

        def with_all(needs: Mapping[str, Need]) -> dict[str, Any]:
            missing = {key: need for key, need in needs.items() if key not in have}
            return {key: have[key] for key in needs.keys() & have} | fetched(missing, _as_done(found))

        values = {key: arguments.on_outputs(each, new) for key, each in self.arguments.items()}
        needs = {key: each.need for key, each in self.arguments.items() if each.need}
        values |= with_all({key: _on(need, new) for key, need in needs.items()})
        drawing = self.entry.kind.prepared(**values, **self.entry.options)
        return drawing.draw(with_all(drawing.needs()), with_pyplot=False)


def _on(need: Need, new: Mapping[Node, Node]) -> Need:
    return need._replace(nodes=tuple(new[node] for node in need.nodes))


def _as_done(found: Mapping[str, Any]) -> dict[Any, Any]:
    """Return the steps that have each found one number, as finished work that a run need not repeat."""

    def given(value: float) -> Passes[float]:
        yield from ()
        return value

    return {
        ("found", step): Work(given(value)) for step, value in found.items() if type(value) in (int, float)
    }


def _places(recipe: Recipe) -> Iterator[tuple[str, Place]]:
    """Yield the places that no preview may take or lie in: the outputs, and any input that is a PNG."""
    for name, output in recipe.outputs.items():
        yield f"the output {name!r}", place_of(output.path)
    for name, x in recipe.built.items():
        node = node_of(x) if isinstance(x, Volume) else None
        if isinstance(node, Stored) and (place := node.source.place) and place.name.lower().endswith(".png"):
            yield f"the input {name!r}", place
