"""The kinds of result that an operator can declare, as in ``@operator(gives.MASK, ...)``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from volmorph.calibration import Holds


@dataclass(frozen=True, eq=False)
class Result:
    """What an operator returns. A recipe can hold only the subclasses."""

    noun: str
    """How the documentation names it."""
    holds: Holds = None
    """What its volumes are marked as holding. Pyramids and pictures average grey values, and never labels."""


class Voxels(Result):
    """An array of the same kind as the operator's first volume."""


class Numbers(Result):
    """One number or a list of them, which a later step of a recipe can take as a threshold."""


@dataclass(frozen=True, eq=False)
class Tables(Result):
    """One table or several. A recipe saves one of several as the output ``STEP.TABLE``."""

    parts: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """For each table's name, a function from the result to a DataFrame or to a dict of its columns."""
    in_parts: Callable[..., Any] | None = None
    """A generator that a job calls in the operator's place, with the same arguments. It may give its tables
    as `InParts`, so that they are never whole in memory."""


GREY = Voxels("grey values", "grey")
MASK = Voxels("a mask")
LABELS = Voxels("labels", "labels")
LENGTH = Voxels("distances", "grey")
LABELS_AND_COUNT = Result("labels and their count", "labels")
NUMBER = Numbers("a number")
NUMBERS = Numbers("numbers")


def table(
    columns: Callable[[Any], Any] = lambda result: result, in_parts: Callable[..., Any] | None = None
) -> Tables:
    """Declare a result of one table, which has no name. By default the result is a DataFrame already."""
    return Tables("a table", parts={"": columns}, in_parts=in_parts)


def tables(**parts: Callable[[Any], Any]) -> Tables:
    """Declare a result of several tables. Each keyword names one, and takes it from the result."""
    return Tables(f"the tables {', '.join(parts)}", parts=parts)
