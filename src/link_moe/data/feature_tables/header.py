"""Finding a table's header and its column of ids."""

import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from link_moe.data.feature_tables.cells import Cells, Record
from link_moe.data.feature_tables.names import ends_in_id, id_rank, may_number_rows, names_ids
from link_moe.data.feature_tables.quantities import is_missing, is_quantity
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_TOTALS = ("total", "totals", "grand total", "sum")
_DISTINCT_IDS = 0.9  # below 1, so that a second row for an id is refused and no other column is taken


@dataclass(frozen=True)
class Table:
    """The rows are sorted by id. A column's label is its name in quotes, or else its number."""

    source: Cells
    places: np.ndarray
    id_label: str
    ids: np.ndarray
    columns: list[tuple[str, np.ndarray]]
    counters: list[str]  # the labels of columns that only number the rows


def find_table(source: Cells) -> Table:
    names, body = (source.names, source.records) if source.names is not None else _header_and_body(source)
    if not body:
        raise LinkMoeError(f"{source.origin}: found no row with a node's id and its features")
    grid = _grid(source, body, len(names))
    shift = source.names is not None  # a DataFrame's index is no column to its owner
    labels = [repr(name) if name else str(number - shift or "index") for number, name in enumerate(names, 1)]
    used = [index for index in range(len(names)) if grid[:, index].any()]
    key = _id_column(names, grid, used)
    _require_one_row_each(source, body, grid[:, key], labels[key])
    totals = [row for row, record in enumerate(body) if _is_total(source.place(record), grid, row, key)]
    order = np.argsort(grid[:, key])
    order = order[~np.isin(order, totals)]
    others = [index for index in range(len(names)) if index != key and (names[index] or index in used)]
    counters = [index for index in others if _is_counter(names[index], grid[:, index], index == used[0])]
    columns = [(labels[index], grid[order, index]) for index in others if index not in counters]
    places = np.array([record.place for record in body])[order]
    dropped = [labels[index] for index in counters if index or not shift]
    return Table(source, places, labels[key], grid[order, key], columns, dropped)


def _header_and_body(source: Cells) -> tuple[list[str], list[Record]]:
    records = source.records
    extents = Counter(record.extent for record in records[:_SAMPLE_ROWS] if not record.is_comment)
    width = max((extent for extent in extents if extent > 1), key=lambda each: (extents[each], each), default=0)
    if not width:
        raise LinkMoeError(f"{source.origin}: expected a column of node ids and at least one of features")
    start = _named_header(records[:_MOST_TITLE_ROWS], width)
    if start is None:
        start = next(index for index, row in enumerate(records) if row.extent >= width and not row.is_comment)
        if start and source.separator and _lacks_one_name(records[start - 1], width):
            start -= 1
        elif not _is_header(source, records[start], records[start + 1 : start + _SAMPLE_ROWS]):
            above = [record for record in records[:start] if record.extent > 1 or len(record.cells) >= width]
            body = [record for record in above + records[start:] if not record.is_comment]
            log.warning("%s: read as a node's row, as the table seems to have no header", source.place(body[0]))
            return [""] * max(record.extent for record in body[:_SAMPLE_ROWS]), body
    header = records[start]
    if titles := sum(not record.is_comment for record in records[:start]):
        log.info("%s: skipped %s above the header", source.origin, counted(titles, source.unit))
    body = [record for record in records[start + 1 :] if not record.is_comment and record.cells != header.cells]
    names = [header.cells[0].lstrip("#% \xa0") or header.cells[0], *header.cells[1:]]
    if all(len(record.cells) == len(names) + 1 and record.cells[0] == str(row) for row, record in enumerate(body, 1)):
        names.insert(0, "")  # R writes no name above its row numbers
    return names, body


def _lacks_one_name(record: Record, width: int) -> bool:
    """It is no title, but a header above rows that have a cell too many."""
    is_words = not any(map(is_quantity, record.cells))
    return len(record.cells) == record.extent == width - 1 > 1 and is_words and not record.is_comment


def _named_header(top: list[Record], width: int) -> int | None:
    """Where a row has a usual name for the ids: a full row before a short one, and either before a comment."""
    found, full_rows = [], 0
    for index, record in enumerate(top):
        is_full = record.extent >= width
        may_be_header = record.extent == width if record.is_comment else record.extent > 1
        may_be_node = full_rows > 2 or (full_rows > 0 and any(map(is_quantity, record.cells)))
        if may_be_header and not may_be_node and _names_a_column(record, top[index + 1 :]):
            found.append((record.is_comment, not is_full, index))
        full_rows += is_full and not record.is_comment
    return min(found)[2] if found else None


def _names_a_column(record: Record, below: list[Record]) -> bool:
    """`node` is no name, but a category, where it comes again further down."""
    others = [row.cells for row in below if row.cells != record.cells]
    named = [(index, cell) for index, cell in enumerate(record.cells) if names_ids(cell)]
    return any(all(cells[index : index + 1] != [cell] for cells in others) for index, cell in named)


def _is_header(source: Cells, first: Record, below: list[Record]) -> bool:
    """Whether a row without usual names is a header, by how its cells compare with those below."""
    word_above_numbers, like_the_rest = False, False
    for index, cell in enumerate(first.cells):
        column = [row.cells[index].casefold() for row in below if index < len(row.cells)]
        column = [each for each in column if not is_missing(each)]
        if cell and 2 * sum(map(is_quantity, column)) > len(column):
            word_above_numbers |= not (is_quantity(cell) or is_missing(cell))
            like_the_rest |= index > 0 and (is_quantity(cell) or is_missing(cell))
        else:
            like_the_rest |= cell.casefold() in column
    if (not first.cells[0] and any(row.cells[0] for row in below)) or (word_above_numbers and not like_the_rest):
        return True
    if word_above_numbers or not like_the_rest:
        log.warning("%s: read as the header; if it is a node, put a header above it", source.place(first))
        return True
    if _counts_up(first) and not any(map(_counts_up, below[:3])):
        raise LinkMoeError(f"{source.place(first)}: this may be a header or a node; a header must name one column id")
    return False


def _counts_up(record: Record) -> bool:
    """As the columns `0,1,2` or `2019,2020` do."""
    numbers = [int(cell) for cell in record.cells[1:] if cell.isdecimal() and len(cell) < 5]
    is_long = len(numbers) == len(record.cells) - 1 > (1 if numbers and numbers[0] > 1 else 2)
    return is_long and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _grid(source: Cells, body: list[Record], width: int) -> np.ndarray:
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


def _id_column(names: list[str], grid: np.ndarray, used: list[int]) -> int:
    surest = min(used, key=lambda index: id_rank(names[index]))
    if id_rank(names[surest]) < id_rank(""):
        return surest
    first, has_header = used[0], any(names)
    if has_header and may_number_rows(names[first]) and not all(cell.isdecimal() for cell in grid[:, first]):
        return first  # the index of a DataFrame
    is_counter = has_header and _is_counter(names[first], grid[:, first], True)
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


def _is_counter(name: str, cells: np.ndarray, is_first: bool) -> bool:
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
