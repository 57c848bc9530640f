"""Writing a table of results, in the format that the file's suffix names."""

import gzip
import math
import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.files import writing

_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767
_NOT_IN_A_CELL = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_EXCEL_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # Excel shows `_x0041_` as `A`


def write_table(table: pd.DataFrame, out: str | None) -> None:
    """CSV on standard output, or a file: .xlsx, .parquet, .tsv, and CSV under any other name. Text may be .gz."""
    if out is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(_as_text(table, ","))
        sys.stdout.buffer.flush()
        return
    path = Path(out)
    name = path.name.lower()
    if name.endswith((".xls", ".xlsx.gz", ".parquet.gz")):
        raise LinkMoeError(f"{out}: that format is not written; end the name in .csv, .tsv, .csv.gz, .xlsx or .parquet")
    if name.endswith(".xlsx"):
        _require_fit_for_excel(table, out)
    with writing(path) as file:
        if name.endswith(".xlsx"):
            _write_excel(table, file)
        elif name.endswith(".parquet"):
            file.write(table.to_parquet(index=False))
        else:
            text = _as_text(table, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
            file.write(gzip.compress(text, mtime=0) if name.endswith(".gz") else text)


def _as_text(table: pd.DataFrame, separator: str) -> bytes:
    return table.to_csv(index=False, sep=separator, lineterminator="\n").encode()


def _require_fit_for_excel(table: pd.DataFrame, out: str) -> None:
    if len(table) >= _EXCEL_ROWS:
        raise LinkMoeError(
            f"{out}: {len(table):,} rows are more than the {_EXCEL_ROWS - 1:,} that Excel holds; write a .csv"
        )
    for name, column in table.select_dtypes(exclude="number").items():
        for row, text in enumerate(map(str, column), 2):
            if len(text.encode("utf-16-le", "surrogatepass")) > 2 * _EXCEL_CHARACTERS:
                fault = f"more than {_EXCEL_CHARACTERS:,} characters"
            elif found := _NOT_IN_A_CELL.search(text):
                fault = f"the character {found[0]!r}"
            else:
                continue
            raise LinkMoeError(f"{out}, row {row}, column {name!r}: an Excel cell cannot hold {fault}; write a .csv")


def _write_excel(table: pd.DataFrame, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("links")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if pd.isna(value) is True:
            return None
        if pd.api.types.is_number(value) and math.isfinite(value):
            return value
        text = WriteOnlyCell(sheet, _EXCEL_ESCAPE.sub("_x005F_", str(value)))
        text.data_type = "s"  # openpyxl takes `=cmd()` for a formula and `#N/A` for an error
        text.quotePrefix = True  # and so would Excel, once the cell is edited
        return text

    sheet.append([cell(str(name)) for name in table.columns])
    for row in table.itertuples(index=False):
        sheet.append([cell(value) for value in row])
    book.save(file)
