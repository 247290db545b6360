"""Every operator. Each declares itself when its module is imported, and this module imports them all."""

import importlib
import pkgutil

from volmorph import ops
from volmorph.ops.core import gives
from volmorph.ops.core.declaration import DECLARED, Operator

for _module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(_module.name)


def operators() -> dict[str, Operator]:
    """Return every operator by its name, in alphabetical order."""
    return dict(sorted(DECLARED.items()))


def steps(kind: type[gives.Result] = gives.Result) -> dict[str, Operator]:
    """Return the operators that a recipe can name, and that give this kind of result.

    `volmorph apply` runs those that give `Voxels`.
    """
    return {name: op for name, op in operators().items() if op.is_step and isinstance(op.result, kind)}
