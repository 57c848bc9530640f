"""Laying out a table's rows, and finding its column of ids."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from link_moe.data.feature_tables.cells import Cells, Record
from link_moe.data.feature_tables.header import header_and_body
from link_moe.data.feature_tables.names import ends_in_id, id_rank, may_number_rows, names_ids
from link_moe.data.feature_tables.quantities import is_quantity
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_MOST_LABELS = 8
_TOTALS = ("total", "totals", "grand total", "sum")
_DISTINCT_IDS = 0.9  # below 1, so that a second row for an id is refused and no other column is taken


@dataclass(frozen=True)
class Table:
    """The rows are sorted by id. A column goes by its position among `names`."""

    source: Cells
    places: np.ndarray
    names: list[str]
    grid: np.ndarray
    key: int  # the column of ids
    features: list[int]
    counters: list[int]  # the columns that only number the rows

    @classmethod
    def of(
        cls, source: Cells, names: list[str], body: list[Record], grid: np.ndarray, key: int, features: list[int]
    ) -> "Table":
        _require_one_row_each(source, body, grid[:, key], label_of(source, names, key))
        totals = [row for row, record in enumerate(body) if _is_total(source.place(record), grid, row, key)]
        order = np.argsort(grid[:, key])
        order = order[~np.isin(order, totals)]
        return cls(source, np.array([record.place for record in body])[order], names, grid[order], key, features, [])

    @property
    def ids(self) -> np.ndarray:
        return self.grid[:, self.key]

    def label(self, position: int) -> str:
        return label_of(self.source, self.names, position)


def find_table(source: Cells) -> Table:
    names, body = (source.names, source.records) if source.names is not None else header_and_body(source)
    grid = grid_of(source, body, len(names))
    used = used_columns(grid)
    key = id_column(names, grid, used)
    others = [index for index in range(len(names)) if index != key and (names[index] or index in used)]
    counters = [index for index in others if numbers_rows(names[index], grid[:, index], index == used[0])]
    table = Table.of(source, names, body, grid, key, [index for index in others if index not in counters])
    return replace(table, counters=[index for index in counters if index or source.names is None])


def label_of(source: Cells, names: list[str], position: int) -> str:
    """A column's name in quotes, or else its number. A DataFrame's index is no column to its owner."""
    return repr(names[position]) if names[position] else str(position + (source.names is None) or "index")


def listed(labels: list[str]) -> str:
    more = f" and {len(labels) - _MOST_LABELS:,} more" if len(labels) > _MOST_LABELS else ""
    return ", ".join(labels[:_MOST_LABELS]) + more


def used_columns(grid: np.ndarray) -> list[int]:
    return [index for index in range(grid.shape[1]) if grid[:, index].any()]


def grid_of(source: Cells, body: list[Record], width: int) -> np.ndarray:
    if not body:
        raise LinkMoeError(f"{source.origin}: found no row with a node's id and its features")
    grid = np.full((len(body), width), "", dtype=object)
    short = []
    for row, record in enumerate(body):
        count = len(record.cells)
        # Between spaces, nothing shows which cell is the one left out.
        if record.extent > width or (count < width and (source.separator == " " or (count == 1 and source.separator))):
            hint = "; put quotes around a cell that holds the separator" if count > width and source.separator else ""
            raise LinkMoeError(f"{source.place(record)}: expected {width} cells, found {record.extent}{hint}")
        if count < width and source.separator:
            short.append(record)
        grid[row, :count] = record.cells[:width]
    if short and grid[:, -1].any():
        rows = counted(len(short), "row")
        log.warning("%s: the last cells are left out (%s in all), and read as missing", source.place(short[0]), rows)
    return grid


def id_column(names: list[str], grid: np.ndarray, used: list[int]) -> int:
    surest = min(used, key=lambda index: id_rank(names[index]))
    if id_rank(names[surest]) < id_rank(""):
        return surest
    first, has_header = used[0], any(names)
    if has_header and may_number_rows(names[first]) and not all(cell.isdecimal() for cell in grid[:, first]):
        return first  # the index of a DataFrame
    is_counter = has_header and numbers_rows(names[first], grid[:, first], True)
    front = used[1] if is_counter and len(used) > 1 else first
    named = [index for index in used if names_ids(names[index]) and (index == front or not ends_in_id(names[index]))]
    named += [index for index in used if is_counter and ends_in_id(names[index])]
    for index in named:
        if index == front or _may_be_ids(grid[:, index]):
            return index
    if not (is_counter and len(used) > 2 and _may_be_ids(grid[:, front])):
        return first
    # Whole numbers beside an index that is more than a count are a feature, such as an age.
    return front if _is_count(grid[:, first]) or not all(map(is_quantity, grid[:, front])) else first


def numbers_rows(name: str, cells: np.ndarray, is_first: bool) -> bool:
    is_named_so = may_number_rows(name) and (is_first or bool(name))
    return is_named_so and all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def _is_count(cells: np.ndarray) -> bool:
    return any(set(cells) == set(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _may_be_ids(cells: np.ndarray) -> bool:
    filled = cells[cells != ""]  # an id left out is refused later, and is no reason to take another column
    distinct = set(filled)
    are_measures = all(map(is_quantity, distinct)) and not all(cell.isdecimal() for cell in distinct)
    return 2 * len(filled) > len(cells) and len(distinct) >= _DISTINCT_IDS * len(filled) and not are_measures


def _is_total(place: str, grid: np.ndarray, row: int, key: int) -> bool:
    """A spreadsheet's row of sums, and not a node of that name."""
    name = grid[row, key]
    if name.lower().rstrip(":") not in _TOTALS:
        return False
    columns = (pd.to_numeric(cells, errors="coerce") for cells in grid.T)
    adds_up = any(column[row] and np.isclose(2 * column[row], np.nansum(column)) for column in columns)
    log.warning("%s: %r is %s", place, name, "skipped as a row of sums" if adds_up else "read as a node")
    return adds_up


def _require_one_row_each(source: Cells, body: list[Record], ids: np.ndarray, label: str) -> None:
    for row in np.flatnonzero(ids == "")[:1]:
        raise LinkMoeError(f"{source.place(body[row])}: the node's id is missing from column {label}")
    for row in np.flatnonzero(pd.Index(ids, dtype=object).duplicated())[:1]:
        earlier = body[np.argmax(ids == ids[row])]
        raise LinkMoeError(
            f"{source.place(body[row])}: a second row for node {ids[row]!r}, after {source.unit} {earlier.place} "
            f"(the ids are read from column {label})"
        )
