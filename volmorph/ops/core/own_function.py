"""What the operators that call a user's function share: several inputs, axes, units, and the key."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from volmorph.calibration import Calibration
from volmorph.graph.dask_arrays.gpu_chunks import kept_on_their_gpu
from volmorph.kernels.core.devices import common_gpu, gpu_of, using_gpu
from volmorph.ops.core import roles
from volmorph.ops.core.arguments import check_input, per_axis, whole_number
from volmorph.ops.core.physical_units import lengths_in_voxels
from volmorph.tensors import call_with_tensors, is_tensor, plain
from volmorph.units import is_length, quantity
from volmorph.volume import is_dask_array
from volmorph.windows import Shape, Window


class Function(roles.InMemory):
    """The role of a user's function.

    A digest cannot tell whether such a function has changed. So its operator notes the lineage itself, with
    the `key` that the user gives in the function's place.
    """


Key = Annotated[
    str | None,
    """str, optional
    Your name for all that `func` does, its parameters and its model included, such as ``"nuclei-v3"``. With
    it, `save` resumes after a kill and skips an output that is up to date. Change it when `func` changes.""",
]
Position = Annotated[
    bool,
    """bool
    Whether `func` also gets the keyword `position`: the index of its window in the result, with a slice for
    each of `axes` and a number for each axis of the batch.""",
]


@dataclass(frozen=True)
class OwnFunction:
    """A user's function, and how it is called on one entry of a batch."""

    func: Callable[..., Any]
    key: str | None
    along: Shape
    """The axes of the result that it sees, in order."""
    takes_position: bool

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | None):
            raise TypeError(f'key must be text such as "nuclei-v3", not {self.key!r}')
        if self.key == "":
            raise ValueError('key is empty; give a name such as "nuclei-v3", or leave it out')

    @property
    def tagged_by(self) -> Any:
        """What stands for the function in keys and tags. Without a key it holds `...`, so there are none."""
        return self.key or ..., self.along, self.takes_position

    def __call__(self, window: Window, *arguments: Any) -> Any:
        if not self.takes_position:
            return self.func(*arguments)
        position = tuple(span if axis in self.along else span.start for axis, span in enumerate(window))
        return self.func(*arguments, position=position)


def require_function(func: Any, order: str) -> None:
    if not callable(func):
        raise TypeError(f"func must be a function, not {type(func).__name__}; the order is ({order})")


def are_several(x: Any) -> bool:
    """Whether `x` is a tuple or a list of arrays, and not one of numbers."""
    return isinstance(x, tuple | list) and bool(x) and all(len(getattr(each, "shape", ())) for each in x)


def on_inputs(function: Callable[[list[Any]], Any], x: Any, is_several: bool) -> Any:
    """Call a function of the checked inputs on their GPU. If the first is a tensor, so is the result."""

    def call(**named: Any) -> Any:
        first, number = next(iter(named.values())), common_gpu(named)
        with using_gpu(gpu_of(first._meta) if number is None and is_dask_array(first) else number):
            result = function([check_input(each, name)[0] for name, each in named.items()])
            lazy = list(filter(is_dask_array, named.values()))
            return kept_on_their_gpu(result, lazy) if lazy and is_dask_array(result) else result

    named = {f"x[{k}]": each for k, each in enumerate(x)} if is_several else {"x": x}
    return call_with_tensors(call, named) if any(map(is_tensor, named.values())) else call(**named)


def require_one_shape(inputs: Sequence[Any], besides: str = "") -> None:
    for k, each in enumerate(inputs):
        if each.shape != inputs[0].shape:
            raise ValueError(
                f"x[{k}] has shape {each.shape} and x[0] has {inputs[0].shape}{besides}; "
                "all inputs must have one shape"
            )


def whole_voxels(name: str, value: Any, axis: int, calibration: Calibration, least: int) -> int:
    """Return a number of voxels, or a length with a unit rounded up to voxels, as at least `least`.

    A length does not reach along time or channels.
    """
    if not isinstance(value, str):
        return whole_number(plain(value, name), name, least)
    if (size := quantity(value, name)) is None:
        raise TypeError(f'{name} must be a whole number, or a length such as "5um", not {value!r}')
    if calibration.axes[axis].is_batch and is_length(size.unit):
        return least
    return max(math.ceil(lengths_in_voxels(name, value, value, [calibration.axes[axis]])[0]), least)


def by_axis(name: str, value: Any, along: Shape, ndim: int, otherwise: int) -> list[Any]:
    """Return a value for each of `ndim` axes: those given for `along`, and `otherwise` for the rest."""
    given = dict(zip(along, per_axis(plain(value, name), len(along), name), strict=True))
    return [given.get(axis, otherwise) for axis in range(ndim)]
