"""Cutting a text file into lines, and lines into cells."""

import csv
import gzip
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from link_moe.data import limits
from link_moe.errors import LinkMoeError
from link_moe.files import reading

_COMMENT = re.compile(r"[#%]+(\s|$)|%%")
_DATE_AND_CLOCK = re.compile(r'(?<!\S)\d+[-/.]\d+[-/.]\d+ \d\d?:\d\d[^\s"]*( [AP]M)?(?!\S)')
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}
_MOST_LINES_IN_A_ROW = 100


class Row(NamedTuple):
    line: int
    cells: list[str]
    open_quote: bool = False
    starts_quoted: bool = False  # so that its first cell is an id, whatever it looks like

    @property
    def is_marked(self) -> bool:
        """It starts as a comment does, but so does the id `#tag`."""
        return self.cells[0].startswith(("#", "%")) and self.cells[0] not in SPREADSHEET_ERRORS

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    @property
    def is_numbered(self) -> bool:
        return len(self.cells) > 1 and self.cells[0].isdigit() and self.cells[1].isdigit()


def read_bytes(path: Path, most: int) -> bytes:
    """The file's content, gunzipped if its name ends in .gz."""
    with reading(path, "a file"):
        limits.require_at_most(most, path.stat().st_size, "bytes", path)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(most + 1)
    limits.require_at_most(most, len(data), "bytes once unpacked", path)
    return data


def decoded(path: Path, data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise LinkMoeError(
            f"{path}, line {line}: the file is not {encoding.upper()}; name its encoding with --encoding"
        ) from error
    except (LookupError, ValueError) as error:
        raise LinkMoeError(f"unknown --encoding {encoding!r}; usual ones are utf-8, utf-16 and cp1252") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise LinkMoeError(f"{path}, line {line}: holds a NUL byte; if the file is UTF-16, say so with --encoding")
    return text


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    text = decoded(path, read_bytes(path, limits.MOST_TEXT_BYTES), encoding)
    limits.require_at_most(limits.MOST_ROWS, max(text.count("\n"), text.count("\r")), "lines", path)
    return io.StringIO(text, newline=None).readlines()


def rows_of(path: Path, lines: list[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that hold anything, without the spaces around their cells or their empty last cells.

    The separator " " stands for any run of spaces and tabs, but for the space between a date and its time of day.
    """
    numbered = enumerate(islice(lines, first_line - 1, None), first_line)
    for number, line in numbered:
        text, open_quote = line, False
        if separator == " ":
            text = line.replace("\t", " ").strip()
            if ":" in text and '"' not in text:
                text = _DATE_AND_CLOCK.sub(r'"\g<0>"', text)
        if '"' in text:
            # The reader takes the spare line only if a quote is left open.
            reader = csv.reader([text, ""], delimiter=separator, skipinitialspace=True)
            try:
                parts, open_quote = next(reader), reader.line_num > 1
            except csv.Error as error:
                raise LinkMoeError(f"{path}, line {number}: {error}") from error
            if open_quote and separator != " " and (whole := _long_row(lines, number, separator)):
                (parts, more), open_quote = whole, False
                next(islice(numbered, more - 1, None))
        else:
            parts = [*filter(None, text.split(" "))] if separator == " " else text.split(separator)
        if cells := trimmed(parts):
            yield Row(number, cells, open_quote, line.lstrip().startswith('"'))


def _long_row(lines: list[str], number: int, separator: str) -> tuple[list[str], int] | None:
    """The cells of a row with line breaks in quotes, and how many more lines it takes. None for a stray quote."""
    stretch = lines[number - 1 : number + _MOST_LINES_IN_A_ROW]
    reader = csv.reader(stretch, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num - 1
    except csv.Error:
        return None


def trimmed(parts: list[str]) -> list[str]:
    cells = [*map(str.strip, parts)]
    while cells and not cells[-1]:
        cells.pop()
    return cells
