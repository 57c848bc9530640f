"""Cutting a text file into lines, and lines into cells."""

import csv
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from link_moe.errors import LinkMoeError
from link_moe.files import reading

_COMMENT = re.compile(r"[#%]+(\s|$)|%%")


class Row(NamedTuple):
    line: int
    cells: list[str]
    open_quote: bool

    @property
    def is_marked(self) -> bool:
        """It starts as a comment does, but so does the id `#tag`."""
        return self.cells[0].startswith(("#", "%"))

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    @property
    def is_numbered(self) -> bool:
        return len(self.cells) > 1 and self.cells[0].isdigit() and self.cells[1].isdigit()


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    with reading(path, "text"):
        data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LinkMoeError(
            f"{path}, line {line}: the file is not {encoding.upper()}; name its encoding with --encoding"
        ) from error
    return io.StringIO(text, newline=None).readlines()


def rows_of(path: Path, lines: list[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that hold anything, without the spaces around their cells or their empty last cells.

    The separator " " stands for any run of spaces and tabs.
    """
    for number, line in enumerate(lines[first_line - 1 :], first_line):
        text = line.replace("\t", " ").strip() if separator == " " else line
        # A row is one line. The reader takes the spare one only if a quote is left open.
        reader = csv.reader([text, ""], delimiter=separator, skipinitialspace=True)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise LinkMoeError(f"{path}, line {number}: {error}") from error
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(number, cells, open_quote=reader.line_num > 1)
