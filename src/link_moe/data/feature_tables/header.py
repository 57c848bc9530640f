"""Finding a table's header."""

import logging
from collections import Counter

from link_moe.data.feature_tables.cells import Cells, Record
from link_moe.data.feature_tables.names import COMMENT_SIGNS, names_ids
from link_moe.data.feature_tables.quantities import is_missing, is_quantity
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

MOST_TITLE_ROWS = 30

_SAMPLE_ROWS = 200


def header_and_body(source: Cells) -> tuple[list[str], list[Record]]:
    """Without a header the names are empty."""
    records = source.records
    extents = Counter(record.extent for record in records[:_SAMPLE_ROWS] if not record.is_comment)
    width = max((extent for extent in extents if extent > 1), key=lambda each: (extents[each], each), default=0)
    if not width:
        raise LinkMoeError(f"{source.origin}: expected a column of node ids and at least one of features")
    start = _named_header(records[:MOST_TITLE_ROWS], width)
    if start is None:
        start = next(index for index, row in enumerate(records) if row.extent >= width and not row.is_comment)
        if start and source.separator and _lacks_one_name(records[start - 1], width):
            start -= 1
        elif not _is_header(source, records[start], records[start + 1 : start + _SAMPLE_ROWS]):
            above = [record for record in records[:start] if record.extent > 1 or len(record.cells) >= width]
            return without_header(source, [record for record in above + records[start:] if not record.is_comment])
    return with_header(source, start)


def without_header(source: Cells, body: list[Record]) -> tuple[list[str], list[Record]]:
    log.warning("%s: read as a node's row, as the table seems to have no header", source.place(body[0]))
    return [""] * max(record.extent for record in body[:_SAMPLE_ROWS]), body


def with_header(source: Cells, start: int, was_numbered: bool = False) -> tuple[list[str], list[Record]]:
    """If an earlier table `was_numbered`, its row numbers may come again in any order."""
    records, header = source.records, source.records[start]
    if titles := sum(not record.is_comment for record in records[:start]):
        log.info("%s: skipped %s above the header", source.origin, counted(titles, source.unit))
    body = [record for record in records[start + 1 :] if not record.is_comment and record.cells != header.cells]
    names = [header.cells[0].lstrip(COMMENT_SIGNS) or header.cells[0], *header.cells[1:]]
    numbered = (row.cells[0].isdecimal() if was_numbered else row.cells[0] == str(n) for n, row in enumerate(body, 1))
    if all(len(record.cells) == len(names) + 1 for record in body) and all(numbered):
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
