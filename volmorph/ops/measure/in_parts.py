"""Turns the result of a reduction by key, which lies in memory or in scratch, into a table."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from volmorph.graph.passes.tables.keyed import Spilled
from volmorph.storage.formats.tables import Columns, InParts

T = TypeVar("T")
R = TypeVar("R")


def table_of(found: T | Spilled[T], columns: Callable[[T], Columns], units: Mapping[str, str]) -> InParts:
    """Make the table whose `columns` follow from the sums. Those of a spilled one are made on the workers."""
    if isinstance(found, Spilled):
        return InParts(lambda function: found.parts(functools.partial(_composed, function, columns)), units)
    return replace(InParts.of(columns(found)), units=units)


def _composed(function: Callable[[Columns], R], columns: Callable[[T], Columns], sums: T) -> R:
    return function(columns(sums))
