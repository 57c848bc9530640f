"""Telling what each column of a table holds, and reading its values."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from link_moe.data.feature_tables import quantities
from link_moe.data.feature_tables.quantities import TRUTHS, CellError
from link_moe.data.feature_tables.table import Table
from link_moe.errors import LinkMoeError

_MOST_STRAY_WORDS = 3
_BIT = re.compile(r"[01][.,]0")
_IS_KIND = {"number": quantities.is_number, "date": quantities.is_date, "boolean": lambda cell: cell.lower() in TRUTHS}


@dataclass(frozen=True)
class Notation:
    """How a column was written. None stands for what its cells did not show."""

    kind: str  # number, date, boolean or words
    separator: str | None = None
    mark: str | None = None
    units: list[str] = field(default_factory=list)
    is_plain: bool = False  # fractions as a program writes them
    is_binary: bool = False
    day_first: bool | None = None


@dataclass(frozen=True)
class Column:
    """Row i holds `distinct[codes[i]]`, and the code -1 stands for a missing cell."""

    table: Table
    position: int
    distinct: np.ndarray
    codes: np.ndarray
    kind: str = "words"
    earlier: Notation | None = None  # in the table whose recipe this one follows

    def spread(self, values: np.ndarray, missing: object = np.nan) -> np.ndarray:
        """From a value for each distinct cell to one for each row."""
        return np.append(values, np.array([missing], dtype=values.dtype))[self.codes]

    def without_missing(self, among_quantities: bool) -> "Column":
        absent = np.array([quantities.is_missing(cell, among_quantities) for cell in self.distinct], dtype=bool)
        renumbered = np.where(absent, -1, np.cumsum(~absent) - 1)
        return replace(self, distinct=self.distinct[~absent], codes=renumbered[self.codes])

    @property
    def label(self) -> str:
        return self.table.label(self.position)

    @cached_property
    def plain(self) -> np.ndarray | None:
        """The numbers, where all are written as a program writes them."""
        numbers = pd.to_numeric(self.distinct, errors="coerce")
        return numbers if np.isfinite(numbers.astype(np.float64)).all() else None

    @cached_property
    def evident_mark(self) -> str | None:
        return quantities.evident_mark(self.distinct) if self.kind == "number" else None

    def holds(self, mark: str) -> bool:
        return any(mark in cell for cell in self.distinct)


def read_column(table: Table, position: int, earlier: Notation | None) -> Column:
    codes, distinct = pd.factorize(table.grid[:, position])
    cells = [cell.strip() for cell in distinct]
    if earlier and earlier.is_binary:
        cells = [_as_bit(cell) for cell in cells]
    whole = Column(table, position, np.array(cells, dtype=object), codes, earlier=earlier)
    column = whole.without_missing(among_quantities=True)
    with _naming_the_cell(column):
        kind = _checked_kind(column, earlier.kind) if earlier else _kind(column)
    return whole.without_missing(among_quantities=False) if kind == "words" else replace(column, kind=kind)


def table_mark(columns: list[Column]) -> str | None:
    """The one decimal mark that the columns show, unless they only repeat what an earlier table showed."""
    telling = [column for column in columns if column.evident_mark]
    is_news = any(not column.earlier or column.earlier.mark != column.evident_mark for column in telling)
    marks = {column.evident_mark for column in telling}
    return marks.pop() if len(marks) == 1 and is_news else None


def read_values(column: Column, mark_of_table: str | None) -> tuple[np.ndarray, Notation]:
    """For each row a number or NaN, or else words in one letter case or an empty text."""
    notation = column.earlier or Notation(column.kind, column.table.source.separator)
    if column.kind == "words":
        folded = [" ".join(unicodedata.normalize("NFKC", cell).casefold().split()) for cell in column.distinct]
        return column.spread(np.array([cell.rstrip(".") or cell for cell in folded], dtype=object), ""), notation
    with _naming_the_cell(column):
        if column.kind == "boolean":
            values = np.array([TRUTHS[cell.lower()] for cell in column.distinct], dtype=np.float64)
        elif column.kind == "date":
            values, day_first = quantities.read_dates(column.distinct, notation.day_first)
            notation = replace(notation, day_first=day_first)
        else:
            values, notation = _numbers(column, notation, mark_of_table)
        for cell in column.distinct[~np.isfinite(values)][:1]:
            raise CellError(cell, "is not a finite number")
    is_binary = column.kind != "date" and bool(np.isin(values, (0, 1)).all())
    return column.spread(values), replace(notation, is_binary=is_binary)


def _as_bit(cell: str) -> str:
    return str(int(TRUTHS[cell.lower()])) if cell.lower() in TRUTHS else cell[0] if _BIT.fullmatch(cell) else cell


def _kind(column: Column) -> str:
    present = column.distinct
    if all(map(_IS_KIND["boolean"], present)) and not all(cell.isdecimal() for cell in present):
        return "boolean"
    if column.plain is not None:
        return "number"
    counts = np.bincount(column.codes[column.codes >= 0])
    for kind in ("number", "date"):
        fits = np.array([_IS_KIND[kind](cell) for cell in present])
        share, strays = counts[fits].sum() / counts.sum(), present[~fits]
        if share >= 0.9 or (share >= 0.5 and len(strays) <= _MOST_STRAY_WORDS):
            if len(strays):
                fix = "empty the cell, or start the column's values with a letter if they are categories"
                raise CellError(strays[0], f"stands among {kind}s; {fix}")
            return kind
    return "words"


def _checked_kind(column: Column, kind: str) -> str:
    if kind != "words" and not (kind == "number" and column.plain is not None):
        for cell in column.distinct:
            if not _IS_KIND[kind](cell):
                raise CellError(cell, f"is not a {kind}, as the column's cells were in the run's table")
    return kind


def _numbers(column: Column, notation: Notation, mark_of_table: str | None) -> tuple[np.ndarray, Notation]:
    plain, separator = column.plain, column.table.source.separator
    are_whole = plain is not None and plain.dtype.kind in "iu"
    if not column.earlier and plain is not None and not are_whole:
        notation = replace(notation, is_plain=mark_of_table == "." or (mark_of_table is None and separator != ";"))
    mark = column.evident_mark or (None if mark_of_table else _earlier_mark(column))
    mark = mark or quantities.likely_mark(column.distinct, mark_of_table, separator)
    if plain is not None and (are_whole or (notation.is_plain and mark == ".")) and "%" not in notation.units:
        if notation.is_plain and plain.dtype.kind != "f":  # pandas rounds a long integer otherwise beside a fraction
            plain = pd.to_numeric(np.append(column.distinct, "0.5"))[:-1]
        values, units = plain.astype(np.float64), [""]
    else:
        values, units = quantities.read_numbers(column.distinct, mark, notation.units)
    return values, replace(
        notation, units=units, mark=mark if column.holds(".") or column.holds(",") else mark_of_table
    )


def _earlier_mark(column: Column) -> str | None:
    """For cells such as `1.205`. Saving a table in another format changes its decimal mark too."""
    earlier, separator = column.earlier, column.table.source.separator
    if earlier is None:
        return None
    if separator != earlier.separator:
        if separator in (None, ",") and column.plain is not None:
            return "."
        if separator == ";" and earlier.is_plain and not column.holds("."):
            return ","
    return earlier.mark


@contextmanager
def _naming_the_cell(column: Column) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        table, (cell, cause) = column.table, error.args
        place = f"{table.source.unit} {table.places[column.spread(column.distinct == cell, False)].min()}"
        raise LinkMoeError(f"{table.source.origin}, {place}: {cell[:60]!r} in column {column.label} {cause}") from None
