"""A picture in two stages: what it needs of the voxels, and the figure that is made of that.

Whoever has a run can fetch a need in it, so a job can serve a picture from steps that it does not save.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from volmorph.graph.nodes.nodes import Node, bundle
from volmorph.graph.passes.deferred import Resolver
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.run import Run, running
from volmorph.graph.passes.work import Passes, together

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture


class Need(NamedTuple):
    """What a picture needs of the voxels: some nodes, and how to fetch a small value from them."""

    nodes: tuple[Node, ...]
    fetch: Callable[..., Passes[Any]]
    """A generator from a run and the nodes, with nothing deferred, to a value that fits in memory."""


class Drawing(Protocol):
    """A picture whose arguments have been checked. No voxel has been read."""

    def needs(self) -> dict[str, Need]:
        """Return what it needs of the voxels, by the name of the argument that each need comes from."""

    def draw(self, found: Mapping[str, Any], with_pyplot: bool) -> "Picture":
        """Make the figure from the values of the needs."""


def fetched(needs: Mapping[str, Need], known: Mapping[Any, Any] | None = None) -> dict[str, Any]:
    """Fetch all needs in one run, so that no global step is repeated. `known` is work that is done."""
    if not needs:
        return {}
    roots = [bundle(need.nodes) for need in needs.values()]

    def one(need: Need, root: Node, run: Run, resolver: Resolver) -> Passes[Any]:
        return (yield from need.fetch(run, *(yield from resolver.resolved(root)).inputs))

    with running(bundle(roots)) as run:
        run.once.update(known or {})
        resolver = Resolver(roots, run)
        passes = (one(need, root, run, resolver) for need, root in zip(needs.values(), roots, strict=True))
        return dict(zip(needs, complete(together(*passes), run), strict=True))


def drawn(drawing: Drawing, with_pyplot: bool) -> "Picture":
    """Fetch what a drawing needs, and return its figure."""
    return drawing.draw(fetched(drawing.needs()), with_pyplot)
