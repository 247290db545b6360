"""Every operator. Each family registers its own when it is imported."""

from volmorph.ops.core.registry import OPERATORS
from volmorph.ops.distance import derived, thickness, transforms  # noqa: F401
from volmorph.ops.erase import operators as _erase  # noqa: F401
from volmorph.ops.filters import gaussian_median  # noqa: F401
from volmorph.ops.labels import label, object_filters  # noqa: F401
from volmorph.ops.masks import cylinder, logic  # noqa: F401
from volmorph.ops.morphology import binary, grey  # noqa: F401
from volmorph.ops.reconstruction import operators as _reconstruction  # noqa: F401
from volmorph.ops.thresholds import classes  # noqa: F401

__all__ = ["OPERATORS"]
