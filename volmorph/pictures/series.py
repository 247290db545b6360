"""The rows of one or several tables, grouped into the series of a chart, with each column in one unit."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.pictures.tables import TableView, stem
from volmorph.pictures.wording import FONT_SIZE, inches_of, unit_text, with_unit
from volmorph.storage.formats.tables import SAMPLE_COLUMN
from volmorph.units import is_length, ratio
from volmorph.windows import ceil_div

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture

MOST_SERIES = 1000
_MOST_NAMED = 16
_INDEX = re.compile(r"^index_(?![0-9])")
"""What comes before the name of an axis."""


class Column(NamedTuple):
    """A column that a chart wants of each table."""

    option: str
    choices: Sequence[str]
    """Its possible names, the best first."""

    def label(self, tables: Mapping[str, TableView]) -> str:
        first = next(iter(tables.values()))
        name = first.require(self.option, *self.choices)
        return with_unit(stem(name).replace("_", " "), first.unit(name))

    def unit(self, tables: Mapping[str, TableView]) -> str | None:
        first = next(iter(tables.values()))
        return first.unit(first.require(self.option, *self.choices))

    def values(self, table: TableView, unit: str | None) -> NDArray[np.float64]:
        name = table.require(self.option, *self.choices)
        (own, _, power), (wanted, _, same) = (
            (each or "").partition("^") for each in (table.unit(name), unit)
        )
        if (own, power) == (wanted, same):
            return table.numbers(name)
        if not (is_length(own) and is_length(wanted) and power == same):
            raise ValueError(
                f"{table.name} has {name} in {unit_text(table.unit(name)) or 'no unit'}, but the first "
                f"table in {unit_text(unit) or 'no unit'}; give all volumes their spacing"
            )
        return table.numbers(name) * float(ratio(own, wanted) ** int(power or 1))


def series_of(
    tables: Mapping[str, TableView], columns: Sequence[Column], by: Any, splits_batches: bool
) -> dict[str, list[NDArray[np.float64]]]:
    """Return the columns of each series by its name, in the order in which the series first appear."""
    found: dict[str, list[NDArray[np.float64]]] = {}
    for own_name, table in tables.items():
        values = [column.values(table, column.unit(tables)) for column in columns]
        used = {table.find(*column.choices) for column in columns}
        keys = {key: table.texts(key) for key in _keys(table, by, splits_batches) if key not in used}
        if len({len(each) for each in (*values, *keys.values())}) > 1:
            raise ValueError(f"the columns of {table.name} differ in length")
        if not keys or not len(values[0]):
            found[own_name] = values
            continue
        rows = np.stack(list(keys.values()), axis=1)
        _, firsts, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        if len(firsts) > MOST_SERIES:
            raise ValueError(
                f"{', '.join(keys)} would split {table.name} into {len(firsts):,} series, and the limit is "
                f"{MOST_SERIES:,}; choose another column with by"
            )
        for group in np.argsort(firsts):
            cells = zip(keys, rows[firsts[group]], strict=True)
            parts = (
                cell if key == SAMPLE_COLUMN else f"{_INDEX.sub('', key).replace('_', ' ')} = {cell}"
                for key, cell in cells
            )
            found[", ".join(filter(None, (own_name, *parts)))] = [v[groups.ravel() == group] for v in values]
    return found


def _keys(table: TableView, by: Any, splits_batches: bool) -> list[str]:
    if by is None:
        return [
            name
            for name in table.columns
            if name == SAMPLE_COLUMN or (splits_batches and name.startswith("index_"))
        ]
    names = by if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"by must be the name of a column or a list of names, not {by!r}")
    return [table.require("by", name) for name in names]


def name_series(picture: "Picture", entries: Sequence[tuple[Any, str]]) -> None:
    """Put the legend where it hides no data. Of many series, it names a few from the first to the last."""
    from volmorph.pictures.figures import add_legend

    width, height = picture.get_size_inches()
    title = f"{_MOST_NAMED // 2} of the {len(entries)} curves" if len(entries) > _MOST_NAMED else None
    if title:
        entries = [entries[k] for k in np.linspace(0, len(entries) - 1, _MOST_NAMED // 2).round().astype(int)]
    count = max(1, min(len(entries), int(width / (0.7 + max(inches_of(name) for _, name in entries)))))
    picture.set_size_inches(width, height + 0.2 * (ceil_div(len(entries), count) + bool(title)))
    add_legend(
        picture, entries, loc="outside lower center", ncols=count, title=title, title_fontsize=FONT_SIZE
    )
