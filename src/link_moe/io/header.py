"""Telling a table's rows from its title, its comments and its header."""

import logging
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.io.cells import COMMENT, MOST_TITLE_ROWS, Cells, Row, is_numbered, usual_width
from link_moe.io.names import COMMENT_SIGNS, folded, is_plain
from link_moe.io.times import is_date

log = logging.getLogger(__name__)

SPREADSHEET_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]
BITS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "": 0, "False": 0, "True": 1, "FALSE": 0, "TRUE": 1}
_VALUE = re.compile(r"[-+(]?[$£¥€]?[.,]?\d[\d.,]*(e[-+]?\d+)? ?[%)€]?|true|false|yes|no|na|nan", re.IGNORECASE)


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table."""

    usual: Callable[[Row], list[int]]  # which cells of a row are usual names for its columns
    asked: Collection[str] = ()  # names that its header holds
    ids: pd.Index = field(default_factory=lambda: pd.Index([]))  # nodes that its rows are about
    lists_nodes: bool = False  # a row is a node with its features, and not a pair
    separator: str | None = None

    def is_asked(self, row: Row) -> bool:
        return bool(self.asked) and {*map(folded, self.asked)} <= {*map(folded, row)}

    def rank(self, row: Row) -> int:
        """0 for a row without known names, and more the surer it is a header."""
        usual = [row[index] for index in self.usual(row)]
        return 3 if self.is_asked(row) else bool(usual) + any(map(is_plain, usual))


def names_and_body(cells: Cells, has_header: bool | None, expected: Expected) -> tuple[Row, Cells]:
    """Without a header there are no names."""
    start = None if has_header is False else _named_row(cells, expected)
    if start is None:
        body = _without_title(without_comments(cells, expected), expected)
        start = int(cells.places.searchsorted(body.places[0])) if len(body) else len(cells)
        if not len(body) or not (_is_header(body, expected) if has_header is None else has_header):
            _report_title(above := cells.take(slice(start)))
            return _comment_as_header(above, body) if has_header is None else [], body
    _report_title(cells.take(slice(start)))
    [row], body = cells.take([start]).head(), cells.take(slice(start + 1, None))
    names, body = _names(row, cells), without_comments(body.besides(row), expected, below_header=True)
    # A last column may lack its name, where the header has an empty cell for it.
    widths = body.sizes if expected.lists_nodes else body.widths
    unnamed = min(widths.max(initial=0), cells.sizes[start] if cells.separator else 2**31) - len(row)
    return ["", *names] if _has_row_names(body, names) else names + [""] * unnamed, body


def _names(row: Row, cells: Cells) -> Row:
    is_spaced = (cells.separator == " " or len(row) == 1) and re.match(COMMENT, row[0])
    return " ".join(row).split()[1:] if is_spaced else [row[0].lstrip(COMMENT_SIGNS) or row[0], *row[1:]]


def _named_row(cells: Cells, expected: Expected) -> int | None:
    """The row of asked or usual names: a full one before a short one, and either before a comment."""
    top, found, last_full = cells.head(), [], None
    width = usual_width(row for row in top if row[0][:1] not in ("#", "%")) or usual_width(top)
    for index, row in enumerate(top[:MOST_TITLE_ROWS]):
        names, is_comment = _names(row, cells), bool(re.match(COMMENT, row[0]))
        # A sentence that holds "from" and "to" is no header, and the rows below it do not have its width.
        is_prose = (is_comment or cells.separator == " ") and len(names) not in (width, width - 1, 2)
        if len(names) > 1 and not is_prose and expected.rank(names):
            usual, below = [names[each] for each in expected.usual(names)], [each for each in top if each != row]
            is_sure = expected.is_asked(names) or (all(map(is_plain, usual)) and last_full is None)
            is_among_rows = last_full == cells.places[index] - 1 and not {"source", "id"} & {*map(folded, usual)}
            if is_sure or not (is_among_rows or _are_ids(usual, below) or expected.ids.isin(names[:2]).any()):
                found.append((is_comment, len(names) < width, index))
        last_full = cells.places[index] if len(row) >= width and row[0][:1] not in ("#", "%") else last_full
    return min(found)[-1] if found else None


def _are_ids(names: Row, rows: list[Row]) -> bool:
    """`u,v` is a link where `u` comes again, and so is `node1,node2` beside `node3`."""
    others, families = {cell for row in rows if not re.match(COMMENT, row[0]) for cell in row}, {*map(_family, names)}
    return not others.isdisjoint(names) or (len(names) > len(families) == 1 and families <= {*map(_family, others)})


def _family(cell: str) -> str:
    return re.sub(r"\d+|(?<=[\W_])[a-zA-Z]$|(?<=[a-z])[A-Z]$", "0", cell)


def without_comments(cells: Cells, expected: Expected, below_header: bool = False) -> Cells:
    """A row that starts with # or % is a comment, unless that cell is an id such as `#tag`."""
    first = cells.column(0)
    if not (marked := first.str.startswith(("#", "%")) & ~first.isin(SPREADSHEET_ERRORS)).any():
        return cells
    second, is_prose = cells.column(1), first.str.match(COMMENT)
    ids = pd.concat([first[~marked], second[~marked]])
    is_sure = (cells.widths == 1) | (is_prose & (cells.separator == " " or expected.lists_nodes))
    is_tag = first.isin(expected.ids) | first.isin(second[~is_sure]) | first.isin(cells.quoted("[#%]"))
    if len(ids) and not expected.lists_nodes and ids.str.isdecimal().all():
        return cells.take(~marked | is_tag)
    is_row = (
        second.isin(ids) | second.isin(expected.ids) | (expected.lists_nodes or not len(ids) or not cells.separator)
    )
    is_tag |= ~is_sure & ~is_prose & is_row & ~first.str.lstrip(COMMENT_SIGNS).isin(ids)
    is_tag |= ~is_sure & ~is_prose & second[~is_prose].str.startswith("#").any()
    for row in np.flatnonzero(marked & ~is_sure & ~is_tag & (below_header | ~marked.cummin()))[:1]:
        raise LinkMoeError(f"{cells.place(row)}: may be a comment or a pair; delete the line, or quote its first id")
    return cells.take(~marked | is_tag)


def _without_title(cells: Cells, expected: Expected) -> Cells:
    """A title has one cell, or is words that never come again, in a row that is plainly not one of the table's."""
    top = cells.head()
    width, count = usual_width(top), 0
    while width and count < min(len(top) - 1, MOST_TITLE_ROWS):
        row, (second, *rest) = top[count], top[count + 1 :]
        is_odd = len(row) != width and (is_numbered(second) or (cells.separator == " " and len(row) > width))
        is_odd |= not any(map(is_value, second)) and _heads_values(second, rest) and second != row
        is_words = not is_value(row[0]) and not _are_ids(row[:2], top[count + 1 :]) and row[0] not in expected.ids
        is_title = row[0] not in expected.ids if len(row) == 1 else is_odd and is_words
        if not is_title or (len(row) > 1 and _has_row_names(cells.take(slice(count + 1, None)), row)):
            break
        count += 1
    return cells.take(slice(count, None))


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell)) or is_date(cell)


def _heads_values(row: Row, below: list[Row]) -> bool:
    """It has a word above a column of numbers or dates, and no value above one."""
    columns = ([each[index] for each in below if any(each[index : index + 1])] for index in range(len(row)))
    above = [cell for cell, column in zip(row, columns, strict=True) if 2 * sum(map(is_value, column)) > len(column)]
    return any(len(cell) > 0 and cell not in "-?" for cell in above) and not any(map(is_value, above))


def _is_header(cells: Cells, expected: Expected) -> bool:
    """For a first row without usual names, by how it compares with the rows below."""
    [first], rest = cells.head(1), cells.take(slice(1, None))
    rest = rest if any(map(is_value, first)) else rest.besides(first)
    below, own = rest.head(), first[: 1 if expected.lists_nodes else 2]
    if not below or len(first) < 2 or first[0] in expected.ids or (own[-1] in expected.ids and first[0]):
        return False
    if (not first[0] and all(row[0] for row in below)) or _has_row_names(rest, first):
        return True
    counts_up = len(first) > 2 and all(map(str.isdecimal, first[1:])) and {*np.diff([*map(float, first[1:])])} == {1}
    is_corner = not is_value(first[0]) and _family(first[0]) != _family(below[0][0])
    if is_corner and (counts_up or (len(first) > 3 and all(row[0].isdecimal() for row in below))):
        return True
    if expected.lists_nodes:  # no link names its first cell, so it is a header unless it is like the other rows
        is_alike = any(cell and rest.column(index).eq(cell).any() for index, cell in enumerate(first))
        return _heads_values(first, below) or not (is_alike or any(map(is_value, first)))
    if _are_bits(below) and not _are_bits([first]):
        return True
    sample = [cell for row in below for cell in row[:2]]
    if any(map(is_value, own)) and (any(map(is_value, sample)) or own != ["0", "1"]):  # pandas's names
        return False
    counts, shapes = pd.concat([rest.column(0), rest.column(1)]).value_counts(), {*map(_shape, sample)}
    if counts.index.isin(own).any():
        return False
    is_unlike = len(shapes) < min(4, len(below)) and shapes.isdisjoint(map(_shape, own))
    if _heads_values(first, below) or (is_unlike and not len(expected.ids)):
        return True
    is_code = re.search(r"\d", "".join(own)) and shapes.issuperset(map(_shape, own))
    is_code = is_code and (_family(own[0]) != _family(own[1]) or _are_ids(own, below))
    is_apart = [all(counts.get(cell, 0) < 2 and cell not in expected.ids for cell in row[:2]) for row in below]
    if is_code or np.mean(is_apart) >= 0.5:  # a link apart from all others is nothing odd then
        return False
    raise LinkMoeError(f"{cells.place(0)}: may be a header or a link; say which with --header true or --header false")


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", lambda word: "A" if word[0][0].isupper() else "a", cell))


def _are_bits(rows: list[Row]) -> bool:
    """As the rows of a matrix are, after their names."""
    return max(map(len, rows)) > 3 and all(cell in BITS for row in rows for cell in row[1:])


def _has_row_names(body: Cells, names: Row) -> bool:
    """R writes no name above the first column, which then numbers the rows or names those of a matrix."""
    if not len(body) or (body.widths != len(names) + 1).any():
        return False
    first = body.column(0)
    are_numbers = first.eq((first.index + 1).astype("str")).all() or first.isin(body.quoted(r"\d+(?=\")")).all()
    return are_numbers or _are_bits(body.head()) or {*first} == {*names}


def _comment_as_header(above: Cells, body: Cells) -> Row:
    """A last comment with as many fields as the rows. Between spaces or commas, prose may have as many by chance."""
    for row in above.take(slice(-1, None)).head():
        names, is_spaced = _names(row, above), re.match(COMMENT, row[0])
        is_prose = is_spaced and (above.separator == " " or (above.separator == "," and " " in "".join(names)))
        if row[0][:1] in "#%" and len(row) == usual_width(body.head()) and not (is_prose or any(map(is_value, row))):
            return names
    return []


def _report_title(above: Cells) -> None:
    if count := (~above.column(0).str.startswith(("#", "%"))).sum():
        log.info("%s: skipped %s above the table", above.origin, counted(count, above.unit))
