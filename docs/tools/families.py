"""The pages of the reference. The page of a public name follows from where it is defined."""

import importlib
import inspect
import operator
from dataclasses import dataclass
from typing import Any

import volmorph

MODULES = ("volmorph", "volmorph.config", "volmorph.transport", "volmorph.compat.kornia")


@dataclass(frozen=True)
class Family:
    """One page of the reference."""

    page: str
    title: str
    sources: str
    """The modules and packages of volmorph that define its names, with spaces between them."""
    explained_in: str
    """The pages of the manual that explain it, likewise."""

    def names(self) -> list[str]:
        """Its public names in full, such as ``volmorph.transport.sinkhorn``."""
        prefixes = tuple(f"volmorph.{source}." for source in self.sources.split())
        return [name for name in public_names() if f"{find(name).__module__}.".startswith(prefixes)]


FAMILIES = (
    Family(
        "volumes", "Opening and saving", "volume saving saving_labels channels", "volumes formats storage"
    ),
    Family("pictures", "Pictures", "pictures", "pictures"),
    Family("filters", "Filters", "ops.filters", "methods/filters"),
    Family("resampling", "Resampling", "ops.resampling", "methods/resampling"),
    Family("thresholds", "Thresholds and masks", "ops.thresholds ops.masks", "methods/thresholds"),
    Family("morphology", "Morphology", "ops.morphology ops.core.elements", "methods/morphology"),
    Family("extrema", "Reconstruction and extrema", "ops.reconstruction ops.extrema", "methods/morphology"),
    Family("distances", "Distances", "ops.distance", "methods/distances"),
    Family("objects", "Connected objects", "ops.labels", "methods/objects"),
    Family(
        "segmentation",
        "Splitting, and your own functions",
        "ops.segmentation ops.core.map_windows",
        "methods/splitting howto/own_functions",
    ),
    Family("label_volumes", "Editing labels", "ops.label_volumes", "methods/label_volumes"),
    Family("measure", "Measuring", "ops.measure", "methods/measure methods/contacts"),
    Family("networks", "Paths and skeletons", "ops.paths ops.skeleton", "methods/networks"),
    Family("erase", "Erasing", "ops.erase", "methods/erase"),
    Family("jobs", "Recipes and settings", "jobs config kernels.core.devices", "recipes volumes"),
    Family("kornia", "kornia's morphology", "compat.kornia", "howto/pytorch"),
    Family("transport", "Optimal transport", "transport", "methods/transport"),
)


def public_names() -> list[str]:
    """The full name of every public function and class."""
    names = [
        f"{module}.{name}"
        for module in MODULES
        for name in sorted(importlib.import_module(module).__all__, key=str.lower)
    ]
    return [name for name in names if not inspect.ismodule(find(name))]


def find(name: str) -> Any:
    """The object with this full name."""
    return operator.attrgetter(name.removeprefix("volmorph."))(volmorph)
