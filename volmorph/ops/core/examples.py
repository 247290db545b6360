"""Turns an operator's declared examples into calls, by adding volumes that are made from one sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.ops.core import gives, roles
from volmorph.ops.core.declaration import Arguments, Operator
from volmorph.windows import Shape

_MIDDLE = 2**15
_FROM_SAMPLE: dict[gives.Voxels, Callable[[Any], Any]] = {
    gives.GREY: lambda x: x,
    gives.MASK: lambda x: x > _MIDDLE,
    gives.LABELS: lambda x: (x >> 12) * (x > 1.3 * _MIDDLE),
    gives.LENGTH: lambda x: x / 2**12,
}


def sample(shape: Shape) -> NDArray[np.uint16]:
    """Return bright and dark blobs of uint16, with enough noise to leave specks and holes in any mask."""
    waves = sum(np.sin(0.6 * index + axis) for axis, index in enumerate(np.indices(shape, sparse=True)))
    noise = np.random.default_rng(0).integers(-12000, 12000, shape)
    return np.asarray(_MIDDLE + 20000 / len(shape) * waves + noise, np.uint16)


def arguments_of(operator: Operator, example: Arguments, x: NDArray[np.uint16]) -> dict[str, Any]:
    """Return the keyword arguments of one example, with NumPy arrays for its volumes.

    The example may give a volume as a function of the sample `x`. The subject, any other required volume and
    any that it gives as ``...`` hold what their roles declare. Each is shifted, so that no two are equal.
    """
    arguments = dict(example)
    for shift, (name, role) in enumerate(operator.having(roles.Input).items()):
        parameter = operator.signature.parameters[name]
        if name in example or name == operator.subject or parameter.default is parameter.empty:
            make = example.get(name, ...)
            arguments[name] = (_FROM_SAMPLE[role.holds] if make is ... else make)(np.roll(x, 2 * shift, -1))
    return arguments
