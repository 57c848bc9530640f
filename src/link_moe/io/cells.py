"""Rows of text cells, as delimited text or a workbook holds them, before any is known to be a header."""

import csv
import io
import logging
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from link_moe.errors import LinkMoeError
from link_moe.files import reading
from link_moe.io import limits
from link_moe.io.formats import File

log = logging.getLogger(__name__)

SAMPLE_ROWS, MOST_TITLE_ROWS = 200, 30
COMMENT = r"[#%]+(?:\s|$)|%%"
SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
Row = list[str]

_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # by rising chance of standing inside a cell
_TOP = 2000
_ROWS = pa.list_(pa.large_string())
# Between spaces, a date with its time of day is one cell, and so are the attributes in NetworkX's edge lists.
_HOLDS_SPACES = re.compile(r'(?<= )(\d+[-/.]\d+[-/.]\d+ \d\d?:\d\d[^\s"]*( [AP]M)?(?!\S)|\{[^"{}\r\n]*\}(?!\S))')
_TOP_COMMENTS = re.compile(r"(?:[#%]+ [^\r\n]*\s*)*")
_PADDED_NUMBER = re.compile(r'(?:"[^"]*"|\\.|[-0 ])*')


@dataclass(frozen=True)
class Cells:
    """Row i is `values[starts[i] : starts[i] + widths[i]]`. No row is empty."""

    origin: str
    places: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    sizes: np.ndarray  # the widths with the empty cells at the end
    values: pa.Array
    separator: str | None = None
    text: str = ""  # all of it where it has quotes, and else its top

    @classmethod
    def of(cls, origin: str, pieces: Iterable[tuple[np.ndarray, pa.Array]], trim: bool = True) -> "Cells":
        """From some rows at a time with their places."""
        parts = []
        for places, rows in chain(pieces, [(np.empty(0, int), pa.array([], _ROWS))]):
            values, sizes = rows.flatten(), np.diff(ends := rows.offsets.to_numpy())
            values = compute.utf8_trim_whitespace(values) if trim else values
            filled = np.flatnonzero(compute.binary_length(values))
            widths = np.append(-1, filled)[filled.searchsorted(ends[1:])] + 1 - ends[:-1]
            parts.append((places.astype(np.int32), widths.astype(np.int32), sizes, values))
        places, widths, sizes = (np.concatenate([part[index] for part in parts]) for index in range(3))
        values = pa.concat_arrays([part[3] for part in parts])
        parts.clear()
        cells = cls(origin, places, np.cumsum(sizes) - sizes, widths, sizes, values)
        return cells.take(widths > 0) if (widths <= 0).any() else cells

    def __len__(self) -> int:
        return len(self.places)

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def place(self, row: Any) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"

    def take(self, rows: Any) -> "Cells":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("places", "starts", "widths", "sizes")})

    def column(self, index: int) -> pd.Series:
        """Empty where a row is shorter."""
        return self.at(pa.array(self.starts + index, mask=self.widths <= index))

    def at(self, indices: Any) -> pd.Series:
        return pd.Series(self.values.take(indices).fill_null(""), dtype="str")

    def head(self, count: int = SAMPLE_ROWS) -> list[Row]:
        spans = zip(self.starts[:count], self.widths[:count], strict=True)
        return [self.values[start : start + width].to_pylist() for start, width in spans]

    def besides(self, row: Row) -> "Cells":
        """A header comes again where files were joined."""
        same = self.widths == len(row)
        for index, cell in enumerate(row):
            same[same] = self.take(same).column(index) == cell
        return self.take(~same) if same.any() else self

    def quoted(self, start: str) -> list[str]:
        """The cells in quotes that start with this pattern. Quotes say that a cell is an id, whatever it looks like."""
        return [cell.replace('""', '"') for cell in re.findall(f'"({start}(?:[^"]|"")*)"', self.text)]


def cut(origin: str, text: str, separator: str, exact: bool = False) -> Cells:
    """The separator " " stands for any run of spaces and tabs. Cells lose the spaces around them, unless `exact`."""
    text = text if exact else _prepared(text, separator)
    pieces = _by_csv(origin, text, separator, exact) if '"' in text else _by_arrow(text, separator)
    cells = Cells.of(origin, pieces, trim=not exact)
    values = compute.replace_substring(cells.values, "\0", separator) if len(separator) > 1 else cells.values
    return replace(cells, values=values, separator=separator, text=text if '"' in text else text[:_TOP])


def _prepared(text: str, separator: str) -> str:
    if top := _TOP_COMMENTS.match(text):  # prose need not close its quotes on one line
        text = top[0].replace('"', "'") + text[top.end() :]
    text = text.replace("\t", " ") if separator == " " else text
    return _HOLDS_SPACES.sub(r'"\g<0>"', text) if separator == " " and ":" in text else text


def _by_arrow(text: str, separator: str) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Several times faster than the csv module, but blind to quotes."""
    text, start, line = text.replace("\r\n", "\n").replace("\r", "\n"), 0, 1
    while start < len(text):
        end = text.find("\n", start + 2**20) % (len(text) + 1)
        lines = compute.split_pattern(pa.array([text[start:end]], pa.large_string()), "\n").flatten()
        words = compute.ascii_split_whitespace(compute.ascii_trim_whitespace(lines)) if separator == " " else None
        yield np.arange(line, line := line + len(lines)), words or compute.split_pattern(lines, separator)
        start = end + 1


def _by_csv(origin: str, text: str, separator: str, exact: bool) -> Iterator[tuple[np.ndarray, pa.Array]]:
    reader, lines, spans_lines = _reader(text, separator, exact), 0, False
    try:
        while rows := list(islice(reader, 10_000)):
            spans = np.ones(len(rows), int)
            if reader.line_num > lines + len(rows):
                spans, spans_lines = spans + [len(re.findall("\r\n|\r|\n", ",".join(row))) for row in rows], True
                if separator == "\t" and any(re.search("\n.*\t", cell) for row in rows for cell in row) and not exact:
                    raise csv.Error("whole rows stand between two quotes")
            yield lines + np.cumsum(spans) - spans + 1, pa.array(rows, _ROWS)
            lines = reader.line_num
        reader, lines = _reader(text if spans_lines else "", separator, exact, strict=True), 0
        for _ in reader:  # a stray quote would have swallowed the rows below it
            lines = reader.line_num
    except csv.Error as error:
        place = f"line {lines + 1}" if reader.dialect.strict else f"above line {reader.line_num}"
        raise LinkMoeError(f"{origin}, {place}: a quote is not closed, or a cell is too long ({error})") from error


def _reader(text: str, separator: str, exact: bool, strict: bool = False) -> Any:
    if len(separator) > 1:  # the csv module takes one character, and no text holds this one
        text, separator = text.replace(separator, "\0"), "\0"
    # With spare lines, a quote that is left open on the last one spans lines too.
    lines = io.TextIOWrapper(io.BytesIO(f"{text}\n\n".encode(errors="replace")), "utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=not exact, strict=strict)


def sample_of(text: str, separator: str) -> list[Row]:
    """The first rows, as far as this separator can cut them."""
    rows: list[Row] = []
    with suppress(csv.Error):
        reader = _reader(_prepared(text[: 2**21], separator), separator, exact=False)
        rows += islice(filter(any, ([*map(str.strip, row)] for row in reader)), SAMPLE_ROWS)
    return rows


def separator_of(text: str, is_header: Callable[[Row], int], likely: str | None = None) -> str:
    """The one that gives a known header, or else pairs of numbers, or else cuts most rows, or else ids that recur."""

    def merit(separator: str) -> tuple:
        rows = [row for row in sample_of(text, separator) if not re.match(COMMENT, row[0])]
        width, body = usual_width(rows), rows[len(rows) // 3 :]  # below any title
        named = any(is_header(row) for row in rows[:MOST_TITLE_ROWS] if 1 < len(row) <= width)
        whole = [row for row in body if len(row) > 1 and not any(map(_is_torn, row))]
        if separator == " ":  # which prose and padding hold too
            whole = [row for row in whole if len(row) == width and row[0][-1:] not in ",;"]
            named &= 2 * len(whole) > len(body)
        numbered = 2 * sum(is_numbered(row) for row in body) > len(body)
        recurs = not {row[0] for row in whole}.isdisjoint(row[1] for row in whole)
        even = sum(len(row) == width > 1 for row in rows)
        return named, numbered, len(whole), separator == "\t" and even > 0, recurs, separator != " " and even, even

    return max(_SEPARATORS, key=lambda each: (merit(each), each == likely))


def _is_torn(cell: str) -> bool:
    return cell.count("{") != cell.count("}") or cell.count('"') == 1


def usual_width(rows: Iterable[Row]) -> int:
    """The commonest number of cells above one, the larger on a tie."""
    counts = Counter(len(row) for row in rows if len(row) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def is_numbered(row: Row) -> bool:
    return len(row) > 1 and row[0].isdecimal() and row[1].isdecimal()


def sheet_cells(file: File, rank: Callable[[Row], int]) -> Cells:
    """The visible sheet with the surest header, or else the first with anything, less the empty columns to its left."""
    from openpyxl import load_workbook

    with reading(file.origin, "an Excel workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        content = io.BytesIO(file.read(limits.MOST_MARKUP_BYTES))
        size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        limits.require_at_most(limits.MOST_MARKUP_BYTES, size, "bytes once unpacked", file.origin)
        with closing(load_workbook(content, read_only=True, data_only=True)) as book:
            sheets = [each for each in book.worksheets if each.sheet_state == "visible" and any(map(any, _rows(each)))]
            best = max(sheets, key=lambda each: max(map(rank, islice(_rows(each), MOST_TITLE_ROWS))), default=None)
            rows = [] if best is None else list(_rows(best))
            if best is not None and len(sheets) > 1:
                log.info("%s: read only the sheet %r, of %d", file.origin, best.title, len(sheets))
    margin = min((next(index for index, cell in enumerate(row) if cell) for row in rows if any(row)), default=0)
    return Cells.of(file.origin, [(np.arange(len(rows)) + 1, pa.array([row[margin:] for row in rows], _ROWS))])


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state a size that would cut the sheet short
    return ([_as_shown(cell).strip() for cell in row] for row in sheet.iter_rows())


def _as_shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # a failed formula's #N/A names no node
        return ""
    if isinstance(value, bool | datetime):
        return str(value).upper().removesuffix(" 00:00:00")
    text, shown = as_text(value), re.sub(r"^#+|_.|\[.*?\]|;.*", "", cell.number_format)
    if cell.data_type != "n" or not text.isdecimal() or "00" not in shown or not _PADDED_NUMBER.fullmatch(shown):
        return text
    # A format such as 00000 or "P"-000 makes a code of a number. Surplus digits go to the first place.
    parts = re.findall(r'"[^"]*"|\\.|.', shown)
    padded, places = text.zfill(parts.count("0")), parts.count("0")
    digits = iter([padded[: len(padded) - places + 1], *padded[len(padded) - places + 1 :]])
    return "".join(next(digits) if part == "0" else part.strip('"').removeprefix("\\") for part in parts)


def as_text(value: Any) -> str:
    """pandas turns a column of integers into floats once it has held a missing value."""
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
