"""`@operator`, which declares an operator once for Python, recipes, the command line, docs and tests."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Concatenate, TypeVar, get_args, get_origin, overload

from volmorph.calibration import Calibration, Holds
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import DType
from volmorph.ops.core import gives, roles
from volmorph.ops.core.array_types import ArrayOperator, P
from volmorph.ops.core.roles import Role
from volmorph.ops.core.wrapper import adapted, completing, traced_only

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=Role)
T = TypeVar("T")

Arguments = Mapping[str, Any]
CalibrationMap = Callable[[Calibration, Arguments], Calibration]

_RETURNS = """

Returns
-------
array
    NumPy, CuPy and torch input is computed at the call and gives the same kind. A dask array gives a lazy
    dask array, and a `Volume` or zarr array a lazy `Volume` with the same axes and spacing."""


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """All that the package knows about one operator. `operator` describes the fields that it sets."""

    name: str
    revision: int
    function: Callable[..., Any]
    """The function as it was written, which takes voxels and axis numbers only."""
    signature: inspect.Signature
    """The signature with plain types, as `help` shows it."""
    roles: Mapping[str, Role]
    """The role of each parameter, in the order of the signature."""
    result: gives.Result
    calibration: CalibrationMap | None
    examples: tuple[Arguments, ...]
    adapts_itself: bool
    keeps_windows: bool | Callable[[Arguments], bool]
    keeps_ids: bool

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        """The public function, which also takes tensors, units and the names of axes."""
        function = completing(self.function) if inspect.isgeneratorfunction(self.function) else self.function
        call = traced_only(self) if self.adapts_itself else adapted(self, function)
        vars(call).update(__signature__=self.signature, operator=self)
        return call

    @functools.cached_property
    def passes(self) -> Callable[..., Passes[Any]]:
        """For an operator that gives numbers or tables, `call` as a generator whose passes can be shared."""
        return adapted(self, self.function)

    @functools.cached_property
    def subject(self) -> str:
        """The parameter of the first volume, which decides the kind of array that is returned."""
        return next(iter(self.having(roles.Input)))

    @property
    def options(self) -> list[inspect.Parameter]:
        """The parameters besides the subject that a recipe or a command can give."""
        hidden = {self.subject, *self.having(roles.InMemory)}
        return [p for p in self.signature.parameters.values() if p.name not in hidden]

    @property
    def is_step(self) -> bool:
        """Whether a recipe can give all that it needs, and hold its result."""
        needed = {name for name, p in self.signature.parameters.items() if p.default is p.empty}
        return type(self.result) is not gives.Result and needed.isdisjoint(self.having(roles.InMemory))

    def having(self, kind: type[R]) -> dict[str, R]:
        """Return the parameters whose role is of this kind, each with its role."""
        return {name: role for name, role in self.roles.items() if isinstance(role, kind)}

    def result_for(self, arguments: Arguments) -> gives.Result:
        """Return the kind of result of one call, which a `roles.Switch` or a `roles.Table` may change."""
        for table in self.having(roles.Table).values():
            if table.decides is not None:
                return table.decides(arguments)
        switches = self.having(roles.Switch).items()
        return next((role.gives for name, role in switches if role.is_on(arguments.get(name))), self.result)

    def holds_for(self, arguments: Arguments, volumes: Sequence[Holds], dtype: DType) -> Holds:
        """Return what a result of one call holds, given what its `volumes` hold."""
        if self.keeps_ids and "labels" in volumes and "grey" not in volumes:
            return "labels" if dtype.kind in "iu" and arguments.get("structure") is None else None
        return self.result_for(arguments).holds

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __reduce__(self) -> Any:
        # Pickle finds a function by its name, and that name is the public function's.
        return operator_of, (self.call,)


DECLARED: dict[str, Operator] = {}
"""The operators of the modules that have been imported, by name. `ops.catalogue` imports them all."""


def operator_of(function: Callable[..., Any]) -> Operator:
    """Return the declaration of a public function."""
    declared: Operator = vars(function)["operator"]
    return declared


@overload
def operator(
    result: gives.Voxels, *examples: Arguments, **options: Any
) -> Callable[[Callable[Concatenate[Any, P], Any]], ArrayOperator[P]]: ...
@overload
def operator(
    result: gives.Numbers | gives.Tables, *examples: Arguments, **options: Any
) -> Callable[[Callable[P, Passes[T]]], Callable[P, T]]: ...
@overload
def operator(result: gives.Result, *examples: Arguments, **options: Any) -> Callable[[F], F]: ...
def operator(result: gives.Result, *examples: Arguments, **options: Any) -> Callable[[Any], Any]:
    """Declare a function as an operator. Its parameters declare their roles with `typing.Annotated`.

    A line ``{parameters}`` in the docstring becomes the section on the parameters. Each is described by an
    entry right below that line, or else by the last text in its `Annotated` type.

    Parameters
    ----------
    result : gives.Result
        What it returns. One that gives numbers or tables is a generator of `Passes`.
    *examples : dict
        The arguments of small calls, for the doctor and the tests; `ops.core.examples` adds the volumes.
        By default there is one call with no other arguments.
    name : str, optional
        Its name in recipes, commands and keys, which never changes. By default the function's.
    revision : int, optional
        Raise it when a result changes, which gives its outputs other keys. By default 1.
    calibration : callable, optional
        Gives the result's calibration from the input's and from all the arguments, in voxels and with
        their defaults. By default it is kept.
    adapts_itself : bool, optional
        Whether the function gets its arguments untouched, and handles tensors and calibrations itself.
    keeps_windows : bool or callable, optional
        Whether the result has the input's scale of values, as after smoothing, so that the display windows
        of its channels still apply. A function decides that from the arguments that were given.
    keeps_ids : bool, optional
        Whether each value of the result is picked from its inputs, as by a median, so that labels give
        labels. That does not hold with heights, which the parameter `structure` has.
    """
    return lambda function: _declare(function, result, examples or ({},), **options).call


def _declare(function: Callable[..., Any], *args: Any, **options: Any) -> Operator:
    declared = declaration_of(function, *args, **options)
    owner = _qualified_name(DECLARED.get(declared.name, declared).function)
    if owner != _qualified_name(function):
        raise ValueError(f"the name {declared.name!r} is taken by {owner}; pass name=")
    DECLARED[declared.name] = declared
    return declared


def declaration_of(
    function: Callable[..., Any],
    result: gives.Result,
    examples: tuple[Arguments, ...],
    *,
    name: str | None = None,
    revision: int = 1,
    calibration: CalibrationMap | None = None,
    adapts_itself: bool = False,
    keeps_windows: bool | Callable[[Arguments], bool] = False,
    keeps_ids: bool = False,
) -> Operator:
    """Declare a function as `operator` does, but without listing it among the operators."""
    signature, name = inspect.signature(function), name or function.__name__
    plain, found, descriptions = [], {}, {}
    for key, parameter in signature.parameters.items():
        hint, notes = parameter.annotation, []
        if get_origin(hint) is Annotated:
            hint, notes = hint.__origin__, hint.__metadata__[::-1]
        plain.append(parameter.replace(annotation=hint))
        found[key] = next((note for note in notes if isinstance(note, Role)), Role())
        descriptions[key] = next((note for note in notes if isinstance(note, str)), None)
    if not any(isinstance(role, roles.Input) for role in found.values()):
        raise TypeError(f"{name} takes no volume; annotate one of its parameters, as with takes.Grey")
    function.__doc__ = _documented(function, descriptions)
    signature = signature.replace(parameters=plain)
    if isinstance(result, gives.Numbers | gives.Tables):
        if not inspect.isgeneratorfunction(function):
            raise TypeError(f"{name} gives {result.noun}, so it must yield its passes; use `yield from`")
        signature = signature.replace(return_annotation=(get_args(signature.return_annotation) or [Any])[-1])
    return Operator(
        name,
        revision,
        function,
        signature,
        found,
        result,
        calibration,
        examples,
        adapts_itself,
        keeps_windows,
        keeps_ids,
    )


def _qualified_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _documented(function: Callable[..., Any], descriptions: Mapping[str, str | None]) -> str:
    """Return the docstring, with its line ``{parameters}`` and the entries below it expanded."""
    before, marker, rest = inspect.cleandoc(function.__doc__ or "").partition("{parameters}")
    if not marker:
        return before
    entries, gap, after = rest.partition("\n\n")
    own = dict(re.findall(r"\n(\w+) : (.*(?:\n .*)*)", entries))
    described = {name: own.get(name, shared) for name, shared in descriptions.items()}
    if missing := [name for name, text in described.items() if text is None]:
        raise TypeError(f"{function.__name__} does not describe {missing[0]}; add it below {marker}")
    section = "".join(f"\n{name} : {text}" for name, text in described.items())
    returns = "" if after.startswith("Returns\n") else _RETURNS
    return f"{before}Parameters\n----------{section}{returns}{gap}{after}"
