"""The kinds of picture, by the names of their functions, for recipes and commands."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from volmorph.pictures.distributions import Distribution, plot_distribution
from volmorph.pictures.drawing import Drawing
from volmorph.pictures.histograms import Histogram, plot_histogram
from volmorph.pictures.profiles import Profile, plot_profile
from volmorph.pictures.slices import Scene, show


class Kind(NamedTuple):
    """A kind of picture: its public function, and the `Drawing` behind that."""

    function: Callable[..., Any]
    drawing: Callable[..., Drawing]
    volumes: tuple[str, ...] = ()
    """The parameters that take a volume."""
    tables: tuple[str, ...] = ()
    """The parameters that take a table."""

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @property
    def subject(self) -> str:
        """The name of the first parameter, which a recipe calls `input`."""
        return next(iter(self.parameters))

    def prepared(self, **arguments: Any) -> Drawing:
        """Check the arguments of a call, without reading a voxel."""
        bound = inspect.signature(self.function).bind(**arguments)
        bound.apply_defaults()
        return self.drawing(**bound.arguments)


KINDS = {
    "show": Kind(show, Scene, ("volume", "overlay"), ("points",)),
    "plot_histogram": Kind(plot_histogram, Histogram, ("x", "mask")),
    "plot_distribution": Kind(plot_distribution, Distribution, tables=("table",)),
    "plot_profile": Kind(plot_profile, Profile, tables=("table",)),
}
