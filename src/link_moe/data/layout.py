"""Working out a delimited file's separator, its header, and where its pairs start."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile

from link_moe.data.columns import Columns, asked_names, choose_columns, columns_named, is_plain_header, usual_ends
from link_moe.data.reading import Reading
from link_moe.data.rows import Row
from link_moe.data.times import is_date
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    columns: Columns
    header: list[str] | None = None


def find_layout(origin: str, unit: str, cuts: Mapping[str, Iterable[Row]], reading: Reading) -> Layout:
    """`cuts` holds the rows that each possible separator gives, and `unit` is the word for one: line or row."""
    samples = {separator: list(islice(rows, _SAMPLE_ROWS)) for separator, rows in cuts.items()}
    asked, least = asked_names(reading), 2 + (reading.time is not None) + (reading.relation is not None)

    def has_asked_names(names: list[str], index: int, sample: list[Row]) -> bool:
        return len(names) >= least and all(columns_named(names, name) for name in asked)

    for is_header in [has_asked_names] * bool(asked) + [_has_usual_names]:
        for separator, sample in samples.items():
            if found := _find_header(separator, sample, is_header):
                index, names = found
                if not all(row.is_marked for row in sample[:index]):
                    log.info("%s: skipped %s above the header", origin, counted(index, unit))
                line = sample[index].line
                return Layout(separator, line + 1, choose_columns(names, reading, f"{origin}, {unit} {line}"), names)
    most_even = max(_usual_width(sample)[1] for sample in samples.values())
    separator = max(samples, key=lambda each: _merit(samples[each], most_even))
    return _without_known_names(origin, unit, separator, samples[separator], reading)


def has_header(rows: Iterable[Row], reading: Reading) -> bool:
    """One of the first rows holds the names asked for, or usual ones."""
    asked = asked_names(reading)
    tops = (row.cells for row in islice(rows, _MOST_TITLE_ROWS))
    return any(all(columns_named(names, name) for name in asked) if asked else usual_ends(names) for names in tops)


def _merit(sample: list[Row], most_even: int) -> tuple[int, int, int]:
    """The right separator gives the most numbers, or else the most even rows, or else ids that recur at both ends."""
    recurring = _column(sample, 0) & _column(sample, 1)
    numbered = sum(row.is_numbered for row in sample)
    # A few rows of numbers prove nothing: commas cut `1,1,1-trichloroethane` into one.
    return numbered * (2 * numbered >= most_even), _usual_width(sample)[1], len(recurring)


def _column(rows: list[Row], index: int) -> set[str]:
    return {row.cells[index] for row in rows if len(row.cells) > index}


def _find_header(
    separator: str, sample: list[Row], is_header: Callable[[list[str], int, list[Row]], bool]
) -> tuple[int, list[str]] | None:
    """Its index and its names. Whatever stands above it is a title."""
    for index, row in enumerate(sample[:_MOST_TITLE_ROWS]):
        names = row.cells[1:] if separator == " " and row.is_comment else row.cells
        # A sentence that holds "from" and "to" is no header, and the rows below it do not have its width.
        may_be_prose = row.is_comment or separator == " "
        if may_be_prose and len(names) != (_usual_width(sample[index + 1 :])[0] or 2):
            continue
        if is_header(names, index, sample):
            return index, names
    return None


def _has_usual_names(names: list[str], index: int, sample: list[Row]) -> bool:
    if not (usual := usual_ends(names)):
        return False
    ends = [names[columns[0]] for columns in usual]
    widths = [len(above.cells) for above in sample[:index] if not above.is_marked]
    if widths.count(len(names)) > 1 and set(widths) == {len(names)}:
        return False  # `head,tail` after several pairs is one more
    if is_plain_header(*ends):
        return True
    # `u,v` is a link where `u` comes again, and so is `node1,node2` beside `node3`, or `gene_a,gene_b` beside `gene_c`.
    others = {cell for row in sample if row.cells != sample[index].cells and not row.is_comment for cell in row.cells}
    first, second = map(_family, ends)
    in_family = first == second and first in map(_family, others)
    return not in_family and others.isdisjoint(ends) and (not widths or widths[-1] != len(names))


def _family(name: str) -> str:
    return re.sub(r"\d+|(?<=[\W_])[a-zA-Z]$|(?<=[a-z])[A-Z]$", "0", name)


def _without_known_names(origin: str, unit: str, separator: str, sample: list[Row], reading: Reading) -> Layout:
    title = _words_above_numbers(sample) or _comments_and_lone_cells(sample)
    body = sample[len(title) :]
    for row in title:
        if row.open_quote and not row.is_marked:
            raise LinkMoeError(f"{origin}, {unit} {row.line}: a quote is not closed on its line")
    if not body and not all(row.is_marked for row in title):
        return Layout(separator, title[-1].line, Columns(["", ""]))  # no row is a pair, and reading this one says so
    if not body and not any(row.is_comment or len(row.cells) == 1 for row in title):
        title, body = [], sample  # every source is a tag
    if not body:
        return Layout(separator, title[-1].line + 1 if title else 1, Columns(["", ""]))
    if _heads_values(body):
        title, body = [*title, body[0]], body[1:]
    header = None
    if title and not title[-1].is_marked and len(title[-1].cells) == _usual_width(body)[0]:
        header = title[-1].cells
    if skipped := len(title) - bool(header):
        log.info("%s: skipped %s above the %s", origin, counted(skipped, unit), "header" if header else "first pair")
    first_line = title[-1].line + 1 if title else 1
    if header:
        return Layout(
            separator, first_line, choose_columns(header, reading, f"{origin}, {unit} {title[-1].line}"), header
        )
    unnamed = [""] * max(2, *(len(row.cells) for row in body if row is body[0] or not row.is_comment))
    leading = not _may_have_other_ends(body) and not (title and _has_row_names(title[-1], body))
    columns = choose_columns(unnamed, reading, f"{origin}, {unit} {body[0].line}", leading=leading)
    if not reading.typed and _may_be_header(body, columns):  # triples are checked against the relations
        log.warning(
            "%s: %s %d is read as a pair; if it is a header, give its names to --source and --target",
            origin, unit, body[0].line,
        )  # fmt: skip
    return Layout(separator, first_line, columns)


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or is_date(cell)


def _heads_values(body: list[Row]) -> bool:
    """The first row holds only words that never come again, one of them above a column of numbers or dates."""
    first, rest = body[0].cells, [row for row in body[1:] if not row.is_comment and row.cells != body[0].cells]
    if any(map(_is_value, first)) or any(cell in first for row in rest for cell in row.cells if cell):
        return False
    below = [_column(rest, index) - {""} for index in range(len(first))]
    is_as_wide = len(first) == _usual_width(rest)[0] and not body[0].is_marked
    return is_as_wide and any(cells and all(map(_is_value, cells)) for cells in below[0 if len(rest) > 2 else 2 :])


def _may_be_header(body: list[Row], columns: Columns) -> bool:
    later = {cell for row in body[1:] for cell in row.cells}
    ends = set().union(*(_column(body[:1], end) for end in columns.used if end != columns.time))
    is_all_numbers = all(map(str.isdigit, set().union(*(_column(body[:2], end) for end in columns.ends))))
    return bool(later) and later.isdisjoint(ends) and not is_all_numbers


def _may_have_other_ends(body: list[Row]) -> bool:
    """A later column holds the names of nodes too, or one of the first two holds dates."""
    ends = _column(body, 0) | _column(body, 1)
    later = {cell for index in range(2, _usual_width(body)[0]) for cell in _column(body, index)}
    has_dates = any(all(map(is_date, _column(body, index))) for index in (0, 1))
    return has_dates or any(not _NUMBER.fullmatch(cell) for cell in (later & ends) - {""})


def _has_row_names(above: Row, body: list[Row]) -> bool:
    """R writes the rows' numbers first, and no name above them."""
    counts_up = all(row.cells[0] == str(number) for number, row in enumerate(body, 1))
    return counts_up and not above.is_marked and len(above.cells) + 1 == _usual_width(body)[0]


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
        names_ends = len(row.cells) == 2 and is_plain_header(*row.cells)  # and leaves further columns unnamed
        return len(row.cells) == 1 or names_ends or row.is_comment or (row.is_marked and not ids_are_tags)

    return list(takewhile(is_title, sample))


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and not row.is_comment)
    return widths.most_common(1)[0] if widths else (0, 0)
