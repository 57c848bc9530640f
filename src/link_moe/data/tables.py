"""Reading pairs from Parquet files and Excel workbooks."""

import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from link_moe import files
from link_moe.data import limits
from link_moe.data.columns import choose_columns
from link_moe.data.delimited import pairs_in
from link_moe.data.id_pairs import IdPairs, as_text
from link_moe.data.layout import find_layout, has_header
from link_moe.data.reading import Reading
from link_moe.data.rows import Row, trimmed

log = logging.getLogger(__name__)


def read_parquet(path: Path, reading: Reading, *, quiet: bool) -> IdPairs:
    from pyarrow import parquet

    with files.reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        limits.require_at_most(limits.MOST_ROWS, file.metadata.num_rows, "rows", path)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        columns = choose_columns(names, reading, str(path))
        wanted = [names[index] for index in columns.used]
        used = file.read(wanted).select(wanted).to_pandas(ignore_metadata=True)
    pairs = IdPairs.from_columns(used, columns, str(path), first_place=1)
    if not quiet:
        columns.report(str(path), len(pairs), [])
    return replace(pairs, given=None)


def read_excel(path: Path, reading: Reading, *, quiet: bool) -> IdPairs:
    rows = sheet_rows(path, reading)
    layout = find_layout(str(path), "row", {"\t": rows}, reading)
    return pairs_in((row for row in rows if row.line >= layout.first_line), layout, str(path), "row", quiet)


def sheet_rows(path: Path, reading: Reading | None = None) -> list[Row]:
    """The first visible sheet that holds anything, as text, without the empty columns to its left.

    With `reading`, a sheet that has a header of links comes before the others.
    """
    from openpyxl import load_workbook

    with files.reading(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.require_at_most(limits.MOST_MARKUP_BYTES, size, "bytes once unpacked", path)
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and any(_rows(sheet))]
            if not sheets:
                return []
            chosen = next((sheet for sheet in sheets if reading and has_header(_rows(sheet), reading)), sheets[0])
            if len(sheets) > 1:
                log.info("%s: read only the sheet %r, of %d", path, chosen.title, len(sheets))
            rows = list(_rows(chosen))
    margin = min(next(index for index, text in enumerate(row.cells) if text) for row in rows)
    return [row._replace(cells=row.cells[margin:]) for row in rows]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state a size that would cut the sheet short
    for number, row in enumerate(sheet.iter_rows(), 1):
        if cells := trimmed([_cell_text(cell) for cell in row]):
            yield Row(number, cells, starts_quoted=True)


def _cell_text(cell: Any) -> str:
    if cell.value is None or cell.data_type == "e":  # a failed formula's #N/A names no node
        return ""
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    return str(cell.value).removesuffix(" 00:00:00") if isinstance(cell.value, datetime) else as_text(cell.value)
