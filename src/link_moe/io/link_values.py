"""The columns of a table of links that hold weights, or attributes such as a bond's order."""

import logging
import re

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.io import names as usual
from link_moe.io.columns import NO_LABEL, find_column
from link_moe.io.feature_columns import read_numbers
from link_moe.io.tables import Table
from link_moe.io.times import CellError

log = logging.getLogger(__name__)

_MOST_LEVELS, _LARGEST = 20, 1e30


def read_weights(
    table: Table, asked: str | int | None, unused: list[int], is_link: np.ndarray
) -> tuple[int | None, np.ndarray | None]:
    """The column and its values. One that only has a usual name is passed over if its values cannot be weights.

    An empty cell is 0, since any usual value would be taken from the held-out links too.
    """
    if asked == NO_LABEL or not len(table):
        return None, None
    bare = {
        re.sub("^(edge|link|combined)|s$", "", usual.letters(table.names[column])): column for column in unused[::-1]
    }
    named = [bare[name] for name in usual.LINK_WEIGHTS if name in bare]
    for column in named if asked is None else [find_column(table, asked, "weight")]:
        if column not in unused or column is None:
            raise LinkMoeError(f"{table.origin}: --weight needs a column of its own")
        cells = table.text(column).where(is_link, "")
        try:
            values = np.nan_to_num(read_numbers(cells, table.separator))
            for row in np.flatnonzero((values < 0) | (values >= _LARGEST))[:1]:
                raise CellError(cells[row], "is no weight, which is a finite number of at least 0")
        except CellError as error:
            cell, cause = error.args
            place = table.place(np.argmax(cells.str.strip() == cell.strip()))
            fault = f"{place}: {cell[:60]!r} in column {table.label(column)} {cause}"
            if asked is not None:
                raise LinkMoeError(fault) from None
            log.info("%s, so that column gives no weights", fault)
        else:
            return column, values
    return None, None


def read_attributes(
    table: Table, unused: list[int], levels: list[list[str]] | None
) -> tuple[list[int], list[list[str]], np.ndarray]:
    """The columns with a few levels, or those of earlier `levels`; each level; and a 1 where a row has it."""

    def cells(column: int) -> pd.Series:
        return table.text(column).str.strip().str.casefold().str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)

    if levels is None:
        found = {
            table.names[column]: sorted({*cells(column).unique()} - {""}) for column in unused if table.names[column]
        }
        levels = [[name, level] for name, each in found.items() if 1 < len(each) <= _MOST_LEVELS for level in each]
    columns = {}
    for name in dict.fromkeys(name for name, _ in levels):
        if not (places := usual.places_of(table.names, name)):
            raise LinkMoeError(f"{table.origin}: lacks the column {name!r}, which the run learned from")
        columns[name] = places[0]
    values = {name: cells(column) for name, column in columns.items()}
    marks = np.array([values[name] == level for name, level in levels], np.float32).reshape(len(levels), len(table))
    return list(columns.values()), levels, marks.T
