"""Every operator. Each family registers its own when it is imported."""

from volmorph.ops import (  # noqa: F401
    binary,
    by_distance,
    classes,
    distance,
    erase,
    filters,
    grey,
    label,
    logic,
    masks,
    objects,
    reconstruction,
    thickness,
)
from volmorph.ops.registry import OPERATORS

__all__ = ["OPERATORS"]
