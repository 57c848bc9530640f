"""Reading pairs of node ids from delimited text, as people save it."""

import csv
import gzip
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from link_moe.data.id_pairs import IdPairs, end_columns
from link_moe.errors import LinkMoeError, counted
from link_moe.files import reading

log = logging.getLogger(__name__)

_SEPARATORS = "\t;,| "  # by rising chance of standing inside an id
_OTHER_FORMATS = {".gexf", ".gml", ".graphml", ".json", ".mtx", ".npy", ".npz", ".parquet", ".xls", ".xlsx"}
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_COMMENT = re.compile(r"[#%]+(\s|$)|%%")

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class _Layout:
    separator: str
    first_line: int
    columns: tuple[int, int] = (0, 1)
    header: list[str] | None = None


def read_pairs(path: Path) -> IdPairs:
    """The source and target of every row, exactly as written but for the spaces around them."""
    if _OTHER_FORMATS.intersection(suffix.lower() for suffix in path.suffixes):
        raise LinkMoeError(f"{path}: only delimited text is read; save the pairs as CSV")
    lines = read_lines(path)
    layout = _named_layout(path, lines) or _unnamed_layout(path, lines)
    source, target = layout.columns
    ids: list[tuple[str, str]] = []
    numbers: list[int] = []
    for number, cells in _rows(path, lines, layout.separator, layout.first_line, strict=True):
        if cells == layout.header or _is_comment(lines[number - 1], cells, layout.separator):
            continue
        if len(cells) <= max(source, target) or not (cells[source] and cells[target]):
            found = "one" if any(cells[column] for column in layout.columns if column < len(cells)) else "none"
            raise LinkMoeError(f"{path}, line {number}: expected two node ids, found {found}")
        if layout.header and len(cells) > len(layout.header):
            raise LinkMoeError(
                f"{path}, line {number}: {len(cells)} cells under a header of {len(layout.header)}; "
                "put quotes around an id that holds the separator"
            )
        ids.append((cells[source], cells[target]))
        numbers.append(number)
    return IdPairs(str(path), np.array(ids, dtype=object).reshape(-1, 2), np.array(numbers))


def read_lines(path: Path) -> list[str]:
    with reading(path, "text"):
        data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LinkMoeError(f"{path}, line {line}: the file is not UTF-8; save it as UTF-8") from error
    return io.StringIO(text, newline=None).readlines()


def _rows(path: Path, lines: list[str], separator: str, first_line: int = 1, strict: bool = False) -> Iterator[Row]:
    """The rows that hold anything, without their empty last cells."""
    rest = islice(lines, first_line - 1, None)
    if separator == " ":
        rest = (line.replace("\t", " ").strip() for line in rest)  # type: ignore[assignment]
    for number, line in enumerate(rest, first_line):
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        except csv.Error as error:
            raise LinkMoeError(f"{path}, line {number}: {error}") from error
        if strict and line.count('"') % 2 and not _COMMENT.match(line) and _opens_quote(line, separator):
            raise LinkMoeError(f"{path}, line {number}: a quote is not closed on its line")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _opens_quote(line: str, separator: str) -> bool:
    """A quote inside a cell, as in 5" disk, is text. One that opens a cell would swallow the next line."""
    reader = csv.reader([line, "\n"], delimiter=separator, skipinitialspace=True)
    next(reader)
    return reader.line_num > 1


def _is_comment(line: str, cells: list[str], separator: str) -> bool:
    """Among the data, `#tag,other` and `# of items,other` are ids."""
    return bool(_COMMENT.match(line)) and (separator == " " or len(cells) == 1)


def _named_layout(path: Path, lines: list[str]) -> _Layout | None:
    """The layout under a header with usual names. Whatever stands above the header is a title."""
    found = []
    for separator in _SEPARATORS:
        sample = list(islice(_rows(path, lines, separator), _SAMPLE_ROWS))
        width = _usual_width(sample)[0]
        for index, (number, cells) in enumerate(sample[:_MOST_TITLE_ROWS]):
            if cells[0] in ("#", "%") and separator == " ":
                cells = cells[1:]
            # A sentence that holds "from" and "to" is no header: it has more words than the rows have cells.
            prose = separator == " " and len(cells) > width
            columns = None if prose else end_columns(cells, f"{path}, line {number}")
            if columns and not _is_link_among(sample[:index], sample[index + 1 :], cells, columns):
                if not lines[number - 1].startswith(("#", "%")) or len(cells) >= width >= 2:
                    found.append(_Layout(separator, number + 1, columns, cells))
                    break
    return max(found, key=lambda layout: (layout.separator != " ", -layout.first_line), default=None)


def _is_link_among(above: list[Row], below: list[Row], cells: list[str], columns: tuple[int, int]) -> bool:
    """`node1,node2` is a link, not a header, in a file whose other rows name those nodes or the like."""
    others = [cell for _, row in above + below if row != cells for cell in row]
    patterns = {re.sub(r"\d+", "0", cells[column]) for column in columns}
    return len(patterns) == 1 and any(re.sub(r"\d+", "0", cell) in patterns for cell in others)


def _unnamed_layout(path: Path, lines: list[str]) -> _Layout:
    """Without usual names, the separator is the one that cuts the rows most evenly."""
    samples = {separator: list(islice(_rows(path, lines, separator), _SAMPLE_ROWS)) for separator in _SEPARATORS}
    numbered = {separator: sum(map(_is_numbered, sample)) for separator, sample in samples.items()}
    separator = max(_SEPARATORS, key=lambda each: (numbered[each], _usual_width(samples[each])[1]))
    sample = samples[separator]
    title = _title_rows(lines, sample)
    body, header = sample[len(title) :], None
    if title and not body:
        if any(not lines[number - 1].startswith(("#", "%")) for number, _ in title):
            raise LinkMoeError(f"{path}, line {title[-1][0]}: expected two node ids, found one")
        return _Layout(separator, title[-1][0] + 1)
    if title and not lines[title[-1][0] - 1].startswith(("#", "%")) and len(title[-1][1]) == _usual_width(body)[0]:
        header = title[-1][1]
        if len(header) > 2:
            raise LinkMoeError(f"{path}, line {title[-1][0]}: name two of these columns source and target")
    if title:
        log.info("%s: skipped %s above the first pair", path, counted(len(title), "line"))
    elif len(body) > 1 and not _is_numbered(body[0]) and not {*body[0][1][:2]} & {c for _, r in body[1:] for c in r}:
        log.warning("%s: line %d is read as a pair; a header needs the names source and target", path, body[0][0])
    return _Layout(separator, title[-1][0] + 1 if title else 1, header=header)


def _title_rows(lines: list[str], sample: list[Row]) -> list[Row]:
    """The leading rows that are not data: comments, lone cells, and words above columns of numbers."""
    numbered = [_is_numbered(row) for row in sample]
    first = numbered.index(True) if any(numbered) else len(sample)
    words_above = all(not cell.isdigit() for _, cells in sample[:first] if len(cells) == 2 for cell in cells)
    rest = [flag for flag, (number, _) in zip(numbered, sample, strict=True) if not _COMMENT.match(lines[number - 1])]
    if first < len(sample) and words_above and sum(rest) > max(first, 0.9 * (len(rest) - first)):
        return sample[:first]
    tagged = any(cell.startswith(("#", "%")) for _, cells in sample for cell in cells[1:2])
    for index, (number, cells) in enumerate(sample):
        line = lines[number - 1]
        if len(cells) > 1 and not _COMMENT.match(line) and (tagged or not line.startswith(("#", "%"))):
            return sample[:index]
    return sample


def _is_numbered(row: Row) -> bool:
    return len(row[1]) > 1 and row[1][0].isdigit() and row[1][1].isdigit()


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1 and cells[0][:1] not in ("#", "%"))
    return widths.most_common(1)[0] if widths else (0, 0)
