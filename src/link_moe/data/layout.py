"""Working out a delimited file's separator, its header, and where its pairs start."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from link_moe.data.id_pairs import end_columns
from link_moe.data.rows import Row, rows_of
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_SEPARATORS = "\t;,| "  # by rising chance of standing inside an id
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    columns: tuple[int, int] = (0, 1)
    header: list[str] | None = None


def find_layout(path: Path, lines: list[str]) -> Layout:
    samples = {each: list(islice(rows_of(path, lines, each), _SAMPLE_ROWS)) for each in _SEPARATORS}
    for separator, sample in samples.items():
        if layout := _under_usual_names(path, separator, sample):
            return layout
    separator = max(samples, key=lambda each: _merit(samples[each]))
    return _without_usual_names(path, separator, samples[separator])


def _merit(sample: list[Row]) -> tuple[int, int, int]:
    """The right separator gives the most numbers, or else the most even rows, or else ids that recur at both ends."""
    recurring = _column(sample, 0) & _column(sample, 1)
    return sum(row.is_numbered for row in sample), _usual_width(sample)[1], len(recurring)


def _column(rows: list[Row], index: int) -> set[str]:
    return {row.cells[index] for row in rows if len(row.cells) > index}


def _under_usual_names(path: Path, separator: str, sample: list[Row]) -> Layout | None:
    """Whatever stands above such a header is a title."""
    for index, row in enumerate(sample[:_MOST_TITLE_ROWS]):
        names = row.cells[1:] if separator == " " and row.is_comment else row.cells
        # A sentence that holds "from" and "to" is no header, and the rows below it do not have its width.
        width = _usual_width(sample[index + 1 :])[0]
        may_be_prose = row.is_comment or separator == " "
        if may_be_prose and len(names) != (width or 2):
            continue
        unmarked = [len(above.cells) for above in sample[:index] if not above.is_marked]
        if unmarked.count(len(names)) > 1 and set(unmarked) == {len(names)}:
            return None  # `head,tail` after several pairs is one more
        columns = end_columns(names, f"{path}, line {row.line}")
        if columns and not _is_link(row, [names[column] for column in columns], sample):
            if unmarked:
                log.info("%s: skipped %s above the header", path, counted(index, "line"))
            return Layout(separator, row.line + 1, columns, names)
    return None


def _is_link(row: Row, names: list[str], sample: list[Row]) -> bool:
    """`node1,node2` is a link in a file that also names `node3`."""
    first, second = (re.sub(r"\d+", "0", name) for name in names)
    others = {re.sub(r"\d+", "0", cell) for other in sample if other.cells != row.cells for cell in other.cells}
    return first == second and first in others


def _without_usual_names(path: Path, separator: str, sample: list[Row]) -> Layout:
    title = _words_above_numbers(sample) or _comments_and_lone_cells(sample)
    body = sample[len(title) :]
    if not body and not all(row.is_marked for row in title):
        return Layout(separator, title[-1].line)  # no row is a pair, and reading this one will say so
    if not body and not any(row.is_comment or len(row.cells) == 1 for row in title):
        return Layout(separator, 1)  # every source is a tag
    if _may_have_other_ends(body):
        raise LinkMoeError(f"{path}, line {body[0].line}: name two of these columns source and target")
    if not title:
        later_ids = {cell for row in body[1:] for cell in row.cells}
        if later_ids and not body[0].is_numbered and later_ids.isdisjoint(body[0].cells[:2]):
            log.warning("%s: line %d is read as a pair; a header needs the names source and target", path, body[0].line)
        return Layout(separator, 1)
    last = title[-1]
    is_header = not last.is_marked and len(last.cells) == _usual_width(body)[0]
    if is_header and len(last.cells) > 2:
        raise LinkMoeError(f"{path}, line {last.line}: name two of these columns source and target")
    log.info("%s: skipped %s above the first pair", path, counted(len(title), "line"))
    return Layout(separator, last.line + 1, header=last.cells if is_header else None)


def _may_have_other_ends(body: list[Row]) -> bool:
    """A later column holds the names of nodes too, or the first row holds words where the rest hold numbers."""
    for index in range(2, _usual_width(body)[0]):
        words = {cell for cell in _column(body, index) if not _NUMBER.fullmatch(cell)}
        below = _column(body[1:], index)
        if words & (_column(body, 0) | _column(body, 1)) or (words and below and not words & below):
            return True
    return False


def _words_above_numbers(sample: list[Row]) -> list[Row]:
    """The rows above the first pair of numbers, if every pair from there on is numbers and none above is part so."""
    above = list(takewhile(lambda row: not row.is_numbered, sample))
    below = [row for row in sample[len(above) :] if len(row.cells) > 1 and not row.is_comment]
    unmarked = [row for row in above if not row.is_marked]
    half_numbered = any(cell.isdigit() for row in unmarked if len(row.cells) == 2 for cell in row.cells)
    if len(below) > len(unmarked) and all(row.is_numbered for row in below) and not half_numbered:
        return above
    return []


def _comments_and_lone_cells(sample: list[Row]) -> list[Row]:
    ids_are_tags = any(row.cells[1].startswith("#") for row in sample if len(row.cells) > 1 and not row.is_comment)

    def is_title(row: Row) -> bool:
        return len(row.cells) == 1 or row.is_comment or (row.is_marked and not ids_are_tags)

    return list(takewhile(is_title, sample))


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and not row.is_comment)
    return widths.most_common(1)[0] if widths else (0, 0)
