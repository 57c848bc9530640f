"""Rows of text cells, so that a table means the same whether it was text, a workbook, Parquet or a DataFrame."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from link_moe.data.feature_tables.names import names_ids
from link_moe.data.id_pairs import as_text
from link_moe.data.rows import read_lines
from link_moe.data.tables import sheet_rows
from link_moe.errors import LinkMoeError
from link_moe.files import reading

MOST_CELLS = 20_000_000
MOST_COLUMNS = 10_000

_SEPARATORS = "\t;,| "  # by rising chance of standing inside a cell
_SAMPLE_ROWS = 200
_COMMENT = re.compile(r"[#%]+\s|%%")


class Record(NamedTuple):
    place: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        """`#tag,3` is a node, and `#,id` a header."""
        first = self.cells[0]
        return first.startswith(("#", "%")) and (bool(_COMMENT.match(first)) or not any(self.cells[1:]))

    @property
    def extent(self) -> int:
        """The number of cells up to the last that holds anything."""
        return next(count for count in range(len(self.cells), 0, -1) if self.cells[count - 1])


@dataclass(frozen=True)
class Cells:
    origin: str
    records: list[Record]  # none is empty
    unit: str = "row"
    separator: str | None = None
    names: list[str] | None = None  # where the format keeps them apart from the rows

    def place(self, record: Record) -> str:
        return f"{self.origin}, {self.unit} {record.place}"


def read_cells(source: Path | pd.DataFrame, encoding: str, likely_separator: str | None = None) -> Cells:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "features")
    suffix = source.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _from_parquet(source)
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(source)
    if suffix in (".xls", ".ods", ".json", ".jsonl", ".pt", ".pkl", ".zip"):
        raise LinkMoeError(f"{source}: features cannot be {suffix}; save them as CSV, .xlsx, Parquet, .npy or .npz")
    return _from_text(source, read_lines(source, encoding), likely_separator)


def _require_size(origin: object, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise LinkMoeError(
            f"{origin}: {rows:,} rows of {columns:,} columns are past the limit of {MOST_CELLS:,} cells "
            f"and {MOST_COLUMNS:,} columns; give a .npy or .npz matrix"
        )


def _from_text(path: Path, lines: list[str], likely_separator: str | None) -> Cells:
    samples = {each: _sample(path, lines, each) for each in _SEPARATORS}
    separator = max(samples, key=lambda each: (_merit(samples[each], each), each == likely_separator))
    _require_size(path, sum(not line.isspace() for line in lines), _usual_width(samples[separator])[0])
    return Cells(str(path), list(_records(path, lines, separator)), "line", separator)


def _sample(path: Path, lines: list[str], separator: str) -> list[Record]:
    sample = []
    with suppress(LinkMoeError):  # a wrong separator may trip over quotes
        for record in islice(_records(path, lines, separator), _SAMPLE_ROWS):
            sample.append(record)
    return sample


def _merit(sample: list[Record], separator: str) -> tuple[bool, int]:
    """The right separator gives a header that names the ids, or else the most rows of one width."""
    width, even_rows = _usual_width(sample)
    if separator == " ":  # which prose and padding hold too
        return False, 0 if any(record.cells[0].endswith((",", ";")) for record in sample[-3:]) else even_rows
    headers = (record for record in sample[:3] if len(record.cells) > 1 and not record.is_comment)
    return width > 0 and any(names_ids(cell) for record in headers for cell in record.cells), even_rows


def _usual_width(sample: list[Record]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(record.cells) for record in sample if len(record.cells) > 1 and not record.is_comment)
    return widths.most_common(1)[0] if widths else (0, 0)


def _records(path: Path, lines: list[str], separator: str) -> Iterator[Record]:
    """The separator " " stands for any run of spaces and tabs."""
    if separator == " ":
        lines = [re.sub(r"^([#%]+) +", "\\1\xa0", line.replace("\t", " ").strip()) + "\n" for line in lines]
    # The spare line lets a quote that is left open on the last one span lines too.
    reader = csv.reader([*lines, ""], delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:  # a stray quote would swallow the rows below it
                next(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            if any(cells := [cell.strip() for cell in cells]):
                yield Record(start + 1, cells)
            start = reader.line_num
    except csv.Error as error:
        raise LinkMoeError(f"{path}, line {start + 1}: a quote is left open or a cell is too long ({error})") from error


def _from_workbook(path: Path) -> Cells:
    records = [Record(row.line, row.cells) for row in sheet_rows(path)]
    _require_size(path, len(records), _usual_width(records)[0])
    return Cells(str(path), records)


def _from_parquet(path: Path) -> Cells:
    from pyarrow import parquet

    with reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        _require_size(path, file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas()
    return _from_frame(frame, str(path))


def _from_frame(frame: pd.DataFrame, origin: str) -> Cells:
    """The index comes first, as in the file that `to_csv` would write."""
    _require_size(origin, *frame.shape)
    names, columns = [_as_text(frame.index.name)], [frame.index.tolist()]
    for name, column in frame.items():
        values = column.tolist()
        if size := _vector_size(values):
            _require_size(origin, len(frame), len(names) + size)
            names += [f"{name}[{position}]" for position in range(size)]
            columns += np.array([value if np.ndim(value) else [np.nan] * size for value in values]).T.tolist()
        else:
            names.append(str(name))
            columns.append(values)
    rows = ([_as_text(value) for value in row] for row in zip(*columns, strict=True))
    return Cells(origin, [Record(number, row) for number, row in enumerate(rows) if any(row)], names=names)


def _vector_size(values: list[Any]) -> int:
    """The length of the embeddings that a column holds, or 0."""
    vectors = [value for value in values if isinstance(value, list | tuple | np.ndarray)]
    sizes = set(map(len, vectors))
    are_reals = all(isinstance(number, float | np.floating) for vector in vectors for number in vector)
    return sizes.pop() if len(sizes) == 1 and are_reals else 0


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return "; ".join(sorted(map(str, value)))
    return "" if pd.isna(value) else as_text(value)
