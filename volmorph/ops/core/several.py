"""A parameter that takes several volumes: a list, a dict, or one array with an axis of channels.

The wrapper and recipes `spread` them into arguments of their own, such as ``intensity[gfp]``, so that each is
treated like any other volume. The operator gets them `gathered`, as a dict by name.
"""

import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from volmorph.ops.core import roles
from volmorph.ops.core.arguments import whole_number
from volmorph.volume import Volume, as_array
from volmorph.windows import Shape, with_entry

_CHANNELS = ("c", "s")


@dataclass(frozen=True)
class Several(roles.Input):
    """One volume or several, each of the subject's shape. In a recipe, a list or a mapping of names.

    An operator that gives tables may have one such parameter.
    """

    channel_axis: str = "channel_axis"
    """The parameter that says which axis of such a volume holds its channels."""


def spread(name: str, value: Any) -> dict[str, Any]:
    """Return an argument for each volume of a dict. Anything else stays one argument."""
    if not isinstance(value, Mapping):
        return {name: value}
    for key in value:
        if not isinstance(key, str | numbers.Integral) or key == "" or not str(key).isprintable():
            raise TypeError(f"{name} has the key {key!r}; name each volume with a word or a whole number")
    if len(found := {f"{name}[{key}]": volume for key, volume in value.items()}) < len(value):
        raise ValueError(f"two keys of {name} read alike, among {list(value)}; give each volume its own name")
    return found


def parameter_of(argument: str) -> str:
    """Return the parameter that an argument belongs to: "intensity" for ``intensity[gfp]``."""
    return argument.partition("[")[0]


def gathered(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `spread`."""
    found: dict[str, Any] = {}
    for argument, value in arguments.items():
        name, bracket, key = argument.partition("[")
        if bracket:
            found.setdefault(name, {})[key[:-1]] = value
        else:
            found[name] = value
    return found


def spread_out(arguments: Mapping[str, Any], name: str, role: Several, subject: str) -> dict[str, Any]:
    """Return the arguments of a call, with one for each volume and channel in the place of `name`."""
    others = dict(arguments)
    if (value := others.pop(name, None)) is None:
        return others
    shape, axis = _shape(arguments[subject], subject), arguments.get(role.channel_axis)
    if isinstance(value, list | tuple) and any(
        getattr(item, "ndim", -1) >= len(shape) or isinstance(item, str | os.PathLike) for item in value
    ):
        value = dict(enumerate(value))
    members, has_channels = list[tuple[str, Any]](), False
    for argument, volume in spread(name, value).items():
        if (channels := _channels(volume, argument, shape, axis, role.channel_axis)) is None:
            members.append((argument, volume))
            continue
        stem, has_channels = f"{name}[" if argument == name else f"{argument[:-1]}_", True
        members += [(f"{stem}{number}]", channel) for number, channel in enumerate(channels)]
    if axis is not None and not has_channels:
        shapes = " or ".join(str(_shape(volume, argument)) for argument, volume in members)
        raise ValueError(
            f"{role.channel_axis}={axis!r} does not fit: apart from that axis, {name} must have the shape "
            f"{shape} of {subject}, but it has {shapes}; name the axis of the channels, or leave it out"
        )
    if len(dict(members)) < len(members):
        raise ValueError(f"a channel of {name} has the name of another of its volumes; rename that one")
    return others | dict(members)


def _shape(x: Any, name: str) -> Shape:
    return tuple((x if hasattr(x, "shape") else as_array(x, name)).shape)


def _channels(x: Any, name: str, shape: Shape, given: Any, option: str) -> list[Any] | None:
    """Return the channels of a volume as arrays of `shape`, or None if it has none of that shape.

    `shape` may have the axis of the channels, with length 1. `given` is that axis, if the user named it in
    the argument `option`.
    """
    own = _shape(x, name)
    if len(own) - len(shape) not in (0, 1) or (given is None and own == shape):
        return None
    x = x if hasattr(x, "__dlpack__") else as_array(x, name)  # a tensor stays one
    names = x.axes if isinstance(x, Volume) else ()
    if given is None:
        axis = next((k for k, each in enumerate(names) if each in _CHANNELS), None)
        if axis is None and len(own) == len(shape):
            return None
    else:
        axis = names.index(given) if given in names else whole_number(given, option)
        if not -len(own) <= axis < len(own):
            return None
    axis = (-1 if axis is None else axis) % len(own)
    before = (slice(None),) * axis
    if own[:axis] + own[axis + 1 :] == shape and own[axis]:
        return [x[(*before, k)] for k in range(own[axis])]
    if with_entry(own, axis, 1) == shape and own[axis]:
        return [x[(*before, slice(k, k + 1))] for k in range(own[axis])]
    return None
